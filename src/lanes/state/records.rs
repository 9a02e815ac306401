//! Keeps a reader from taking a resume record or a nonce record for the program's bytes.

use rsrust_lane::resume::{Expected, HEADER};
use rsrust_lane::{Corrupt, Next, TcpView};
use rsrust_os::{Os, Queue};

use super::StreamState;
use crate::resume::AwaitedResume;

impl StreamState {
    pub fn is_amid_resume(&self) -> bool {
        self.resume.is_some_and(|(_, awaited)| awaited.is_under_way())
    }

    /// Whether the next TCP bytes may not be the program's.
    #[inline]
    pub fn is_at_resume(&self) -> bool {
        self.resume.is_some_and(|(offset, _)| offset <= self.tcp.read)
    }

    /// For a reader that is at a record: whether that is a nonce, and the program's bytes have come too.
    pub fn has_bytes_behind_nonce<O: Os>(&self) -> bool {
        self.resume.is_some_and(|(_, awaited)| awaited.is_for_nonce())
            && O::queued(self.fd, Queue::Unread).is_ok_and(|unread| unread > HEADER)
    }

    /// For a relay, which has been given all that precedes it.
    pub(crate) fn take_resume(&mut self) -> Option<AwaitedResume> {
        self.resume.take().map(|(_, awaited)| awaited)
    }

    /// Whether the peer has announced a record on TCP that has not been dropped.
    pub fn awaits_record(&self) -> bool {
        self.resume.is_some()
    }

    /// As [`Self::awaits_record`], or it may yet announce one.
    pub fn may_get_record(&self) -> bool {
        self.awaits_record() || self.challenge.is_some_and(|it| it.heard.is_none())
    }

    /// The peer says where its nonce record may be, or with `None` that it has sent none after all.
    pub(crate) fn expect_nonce(&mut self, offset: Option<u64>) {
        let Some(challenge) = self.challenge.filter(|it| it.heard.is_none()) else { return };
        let offset = offset.filter(|offset| *offset >= self.tcp.read);
        let is_news = |(old, awaited): (u64, AwaitedResume)| {
            awaited.is_for_nonce() && !awaited.is_under_way() && Some(old) != offset
        };
        if self.resume.is_none_or(is_news) {
            self.resume =
                offset.map(|at| (at, AwaitedResume::new(challenge.expected, Expected::Nonce)));
        }
    }

    /// Stops a reader that is `at` a record.
    #[inline]
    pub(crate) fn stop_at_resume(&self, next: Next, at: TcpView) -> Next {
        match (next, &self.resume) {
            (Next::Tcp(waiting), Some((offset, _))) => match offset.saturating_sub(at.read) {
                0 => Next::Nothing,
                before => Next::Tcp(waiting.min(before)),
            },
            _ => next,
        }
    }

    /// For a peek that has been stopped `at` a record: the TCP bytes that lie behind it. No lane
    /// bytes follow a record that is still unread.
    pub fn peek_past_record<O: Os>(&self, at: TcpView) -> Option<TcpView> {
        let is_ahead = |(offset, _): &(u64, _)| *offset == at.read && *offset > self.tcp.read;
        let (offset, awaited) = self.resume.filter(is_ahead)?;
        let (before, mut front) = ((offset - self.tcp.read) as usize, Vec::new());
        front.try_reserve_exact(before + HEADER).ok()?;
        front.resize(before + HEADER, 0);
        let len = O::peek(self.fd, &mut front).ok()?;
        let skip = awaited.skip_in(front.get(before..len)?)?;
        let waiting = O::waiting(self.fd, i32::MAX as usize).ok()?;
        Some(TcpView { read: offset + skip, known: self.tcp.read + waiting as u64 })
    }

    pub(crate) fn look_for_resume<O: Os>(&mut self) -> Result<(), Corrupt> {
        if self.find_record::<O>()? > 0 { self.drop_record::<O>() } else { Ok(()) }
    }

    /// Peeks at the record that the reader may have reached. Returns how many bytes must be dropped.
    pub fn find_record<O: Os>(&mut self) -> Result<u64, Corrupt> {
        let read = self.tcp.read;
        let Some((_, awaited)) = self.resume.as_mut().filter(|(offset, _)| *offset <= read) else {
            return Ok(0);
        };
        let found = awaited.find::<O>(self.fd)?;
        self.conclude_search(found.map(drop));
        Ok(found.unwrap_or(0))
    }

    /// Takes as many of those as have come, by one call to the kernel.
    pub fn drop_record<O: Os>(&mut self) -> Result<(), Corrupt> {
        let Some((_, awaited)) = &mut self.resume else { return Ok(()) };
        let dropped = awaited.discard::<O>(self.fd, &mut self.tcp.read)?;
        self.conclude_search(dropped);
        Ok(())
    }

    /// The TCP offset at which a record that has been found ends, or 0.
    pub fn record_end(&self) -> u64 {
        let left = self.resume.and_then(|(_, awaited)| awaited.left_to_drop());
        left.map_or(0, |left| self.tcp.read.saturating_add(left))
    }

    /// Undoes [`Self::find_record`].
    pub fn resume_search_from(&mut self, before: &Self) {
        self.resume = before.resume;
    }

    fn conclude_search(&mut self, outcome: rsrust_os::Result<()>) {
        let done = self.resume.take_if(|(_, awaited)| awaited.is_done());
        let nonce = done.and_then(|(_, awaited)| awaited.nonce());
        if let (Some(challenge), Some(nonce)) = (&mut self.challenge, nonce) {
            challenge.heard = Some(nonce);
        }
        if let Err(errno) = outcome {
            self.keep_error(errno);
        }
    }
}
