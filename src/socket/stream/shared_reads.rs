//! Reads a lane that relatives may be reading too, by the rules of [`Reads`]. Without relatives every
//! claim succeeds.

use rsrust_lane::Corrupt;
use rsrust_lanes::Cursor;
use rsrust_lanes::timers::STEP_PATIENCE;
use rsrust_os::{Errno, Os};
use rsrust_status::Reason;

use super::Stream;
use crate::family::{Progress, Reads, Shared, TcpWord, Word};

/// No receiver's place looks like this.
const SEIZED: u64 = u64::MAX;

impl<O: Os> Stream<O> {
    #[inline(always)]
    fn reads(&self) -> Option<&Reads> {
        self.shared.as_ref()?.reads.as_ref()
    }

    fn reads_mut(&mut self) -> Option<&mut Reads> {
        self.shared.as_mut()?.reads.as_mut()
    }

    #[inline(always)]
    pub fn shares_reads(&self) -> bool {
        self.reads().is_some()
    }

    #[inline(always)]
    pub fn progress(&self) -> Progress {
        self.reads().map_or(Progress::Current, |reads| reads.progress)
    }

    pub fn set_receiving(&mut self, is_receiving: bool) {
        if let Some(reads) = self.reads_mut() {
            reads.is_receiving = is_receiving;
        }
    }

    /// For the owner of a lane that is about to be published.
    pub(super) fn begin_reads(&mut self) {
        let (Some(shared), Some(_)) = (&mut self.shared, self.slot.row()) else { return };
        let cursor = Cursor::of(&self.common.stream);
        let reads = Reads::new(shared.next_generation());
        let (ring, tcp) = (cursor.to_word() ^ reads.mask, TcpWord::at(cursor.tcp.read));
        shared.store(Word::RecordEnd, self.common.stream.record_end());
        shared.store_all(Word::RingRead, &[ring, tcp.0]);
        shared.reads = Some(Reads { ring, tcp, progress: Progress::Current, ..reads });
    }

    /// For a relative that has taken a lane over.
    pub(super) fn join_reads(&mut self) {
        // The kernel has the high bits of the count.
        self.common.stream.recount::<O>();
        if let Some(shared) = &mut self.shared {
            shared.reads = shared.held.map(Reads::new);
        }
        self.follow_reads();
    }

    /// Moves our reader to where the relatives have got.
    pub fn follow_reads(&mut self) {
        loop {
            let Some(shared) = &mut self.shared else { return };
            let Some(old) = shared.reads else { return };
            let [ring, tcp] = shared.load_all(Word::RingRead);
            let (tcp, record_end) = (TcpWord(tcp), shared.load(Word::RecordEnd));
            if tcp == TcpWord::ENDED {
                if shared.load(Word::Relayer) == 0 {
                    shared.end_lane();
                    shared.held = Some(shared.seen().generation());
                }
                return self.catch_up();
            } else if shared.load(Word::RingRead) != ring {
                continue;
            }
            let is_new = tcp != old.tcp || old.progress != Progress::HeldUp;
            if tcp.taker().is_some_and(|taker| self.settle_for(taker, tcp, is_new)) {
                continue;
            }
            let progress = if tcp.taker().is_some() { Progress::HeldUp } else { Progress::Current };
            if let Some(reads) = self.reads_mut() {
                *reads = Reads { ring, tcp, progress, ..old };
            }
            let state = &mut self.common.stream;
            state.follow_tcp(tcp.count_near(state.tcp().read), record_end);
            if self.slot.follow_reader(ring ^ old.mask, state) == Err(Corrupt) {
                self.reset(Reason::Protocol, Errno::CONNRESET);
            }
            return;
        }
    }

    /// Finishes the take of a relative that has asked the kernel already, or never will. One that is
    /// running gets a moment to do that itself. Returns whether the word has changed.
    fn settle_for(&mut self, taker: i32, word: TcpWord, may_wait: bool) -> bool {
        let Some(shared) = &self.shared else { return false };
        let has_changed = || shared.load(Word::TcpRead) != word.0;
        if may_wait && O::wait_until(STEP_PATIENCE, has_changed) {
            return true;
        }
        // Asked first: a process that has ended takes nothing after the count is known.
        let has_ended = O::has_ended(taker);
        let Some(read) = self.state().read_by_kernel::<O>() else { return has_changed() };
        let start = word.count_near(read);
        if read >= start && self.state().is_reset::<O>(|| shared.latest_facts()) && !has_changed() {
            // A reset hides whether the kernel has counted a FIN, so the count may be one short.
            self.reset(Reason::Shared, Errno::CONNRESET);
            return true;
        } else if read > start || has_ended {
            shared.replace(Word::TcpRead, word.0, TcpWord::at(read.max(start)).0);
        }
        has_changed()
    }

    /// Whether what we have seen of the stream since we last followed the relatives can be believed.
    #[inline]
    pub fn reads_are_current(&mut self) -> bool {
        self.advance(|shared, reads| {
            shared.load(Word::RingRead) == reads.ring && shared.load(Word::TcpRead) == reads.tcp.0
        })
    }

    /// Takes the ring's bytes up to the cursor.
    #[inline(always)]
    pub fn claim_ring(&mut self, cursor: &Cursor) -> bool {
        self.shared.as_mut().is_none_or(|shared| shared.claim_ring(cursor.to_word()))
    }

    /// Call before one take from the kernel's socket, and if this succeeds [`Self::end_take`] after it.
    #[inline]
    pub fn begin_take(&mut self) -> bool {
        let own = self.context.process_id();
        self.shared.as_mut().is_none_or(|shared| shared.begin_take(own))
    }

    /// Publishes our count of TCP's bytes. Returns false if a relative has gone on already.
    #[inline]
    pub fn end_take(&mut self) -> bool {
        let Some(shared) = &mut self.shared else { return true };
        let Some(mut reads) = shared.reads else { return true };
        let is_ours = reads.progress != Progress::HeldUp
            && shared.move_tcp(&mut reads, TcpWord::at(self.common.stream.tcp().read));
        if !is_ours && reads.progress == Progress::Current {
            reads.progress = Progress::Overtaken;
        }
        shared.reads = Some(reads);
        reads.progress == Progress::Current
    }

    /// For a lane that we have read to its end. Returns whether it may go.
    pub(super) fn end_reads(&mut self) -> bool {
        if self.reads().is_some_and(|reads| reads.is_receiving) {
            return false;
        }
        self.advance(|shared, reads| shared.move_tcp(reads, TcpWord::ENDED))
    }

    /// Takes all that is unread away from the relatives, for a relay.
    pub fn seize_reads(&mut self) -> bool {
        if !self.end_reads() {
            return false;
        }
        let Some(shared) = &mut self.shared else { return true };
        // Relatives must see the lane until they can see the relay.
        shared.held = None;
        let Some(reads) = shared.reads.take() else { return true };
        let ring = shared.update(Word::RingRead, |_| SEIZED ^ reads.mask) ^ reads.mask;
        if self.slot.follow_reader(ring, &mut self.common.stream) == Err(Corrupt) {
            self.reset(Reason::Protocol, Errno::CONNRESET);
        }
        true
    }

    #[inline(always)]
    fn advance(&mut self, step: impl FnOnce(&Shared<O>, &mut Reads) -> bool) -> bool {
        self.shared.as_mut().is_none_or(|shared| shared.advance_reads(step))
    }

    /// A process that is stopped while it drops a record holds up its relatives. A wait need not run
    /// that risk, if the socket is readable with or without the record.
    #[inline(never)]
    pub(super) fn may_leave_record(&self) -> bool {
        self.state().is_at_resume()
            && self.shares_reads()
            && self.shared.as_ref().is_some_and(|shared| shared.has_relatives())
            && self.state().has_bytes_behind_nonce::<O>()
    }

    /// Drops a nonce record or a resume record that the reader has reached. Returns whether the search
    /// for it is over.
    #[cold]
    pub(super) fn pass_record(&mut self) -> bool {
        let before = self.common.stream;
        let found = self.common.stream.find_record::<O>();
        if !self.reads_are_current() {
            // We may have looked at other bytes.
            self.common.stream.resume_search_from(&before);
            return false;
        }
        let dropped = match found {
            Ok(1..) => self.drop_record(),
            found => found.map(drop),
        };
        if dropped == Err(Corrupt) {
            self.reset(Reason::Protocol, Errno::CONNRESET);
        }
        !self.state().is_at_resume()
    }

    fn drop_record(&mut self) -> Result<(), Corrupt> {
        if let Some(shared) = &self.shared {
            shared.update(Word::RecordEnd, |end| end.max(self.state().record_end()));
        }
        if !self.begin_take() {
            return Ok(());
        }
        let dropped = self.common.stream.drop_record::<O>();
        self.end_take();
        dropped
    }
}
