//! Decides whether TCP could have given the readers what they got.

use std::collections::HashSet;

use super::ledger::{Ledger, Tally, author, text};

#[derive(Default)]
struct Search {
    /// The most bytes that any order of the reads has explained.
    furthest: usize,
    /// The choices met so far, each as the reads that were left and what had been taken.
    tried: HashSet<(Vec<usize>, Tally)>,
}

impl Ledger {
    /// `Err` says what is wrong.
    pub fn audit(&self) -> Result<(), String> {
        let has_taken =
            |index: &usize| self.reads[*index].bytes.as_ref().is_none_or(|it| !it.is_empty());
        let reads: Vec<_> = (0..self.reads.len()).filter(has_taken).collect();
        let mut search = Search::default();
        let (accepted, received) = (self.total_accepted(), self.received);
        if !self.can_follow(reads.clone(), Tally::default(), false, &mut search) {
            Err(format!("wrong, repeated or misplaced bytes after the first {}", search.furthest))
        } else if self.has_ended
            && !self.was_reset
            && !self.can_follow(reads, Tally::default(), true, &mut Search::default())
        {
            Err(format!("a clean end of file after {received} of {accepted} bytes"))
        } else {
            Ok(())
        }
    }

    /// Whether these reads can come in some order after `taken`, and if asked, leave nothing.
    fn can_follow(
        &self,
        mut reads: Vec<usize>,
        mut taken: Tally,
        to_the_end: bool,
        search: &mut Search,
    ) -> bool {
        // Where calls do not overlap there is no choice.
        while let [first, rest @ ..] = &reads[..]
            && let Some(bytes) = &self.reads[*first].bytes
            && rest.first().is_none_or(|next| *next >= self.reads[*first].overlaps)
        {
            let Some(after) = self.take(taken, bytes, &mut search.furthest) else { return false };
            (taken, _) = (after, reads.remove(0));
        }
        let Some(limit) = reads.iter().map(|index| self.reads[*index].overlaps).min() else {
            return !to_the_end || taken.iter().zip(self.accepted).all(|(got, sent)| *got >= sent);
        };
        if !search.tried.insert((reads.clone(), taken)) {
            return false;
        }
        // The reads that returned come first, which nearly always is the way.
        let mut candidates: Vec<_> = reads.iter().copied().filter(|index| *index < limit).collect();
        candidates.sort_by_key(|index| self.reads[*index].bytes.is_none());
        candidates.into_iter().any(|index| {
            let others: Vec<_> = reads.iter().copied().filter(|other| *other != index).collect();
            match &self.reads[index].bytes {
                Some(bytes) => self
                    .take(taken, bytes, &mut search.furthest)
                    .is_some_and(|after| self.can_follow(others, after, to_the_end, search)),
                // Such a stream has one writer.
                None => {
                    let left = self.accepted[0] + self.offered[0] - taken[0];
                    (0..=self.reads[index].room.min(left) * usize::from(self.may_have_gaps)).any(
                        |lost| {
                            let mut after = taken;
                            after[0] += lost;
                            self.can_follow(others.clone(), after, to_the_end, search)
                        },
                    )
                }
            }
        })
    }

    /// The tally after these bytes, if they can come next.
    fn take(&self, mut taken: Tally, bytes: &[u8], furthest: &mut usize) -> Option<Tally> {
        // Nearly every read has one author, which this finds out much faster.
        let is_mixed = bytes.iter().fold(0, |seen, byte| seen | (byte ^ bytes[0])) >> 6 != 0;
        let runs: Vec<_> = match is_mixed {
            true => bytes.chunk_by(|one, other| author(*one) == author(*other)).collect(),
            false => vec![bytes],
        };
        for run in runs {
            let writer = author(run[0]);
            let range = taken[writer]..taken[writer] + run.len();
            let was_sent = range.end <= self.accepted[writer] + self.offered[writer];
            // Bytes follow all that had been accepted before their send began. An earlier send that
            // took nothing may name the same place, and asks for less.
            let mut sends = self.sends.iter().rev();
            let last = sends.find(|(id, before)| *id == writer && before[writer] < range.end)?;
            taken[writer] = range.end;
            let is_in_turn = taken.iter().zip(last.1).all(|(got, before)| *got >= before);
            let breaks_in = self.unbroken.iter().any(|(id, send)| {
                *id != writer && send.start < taken[*id] && taken[*id] < send.end
            });
            (was_sent && is_in_turn && !breaks_in && text(writer)[range] == *run).then_some(())?;
            *furthest = taken.iter().sum::<usize>().max(*furthest);
        }
        Some(taken)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two writers have sent ten bytes each, one after the other. Each read is a writer and a range.
    fn audit(reads: &[(usize, std::ops::Range<usize>)], has_ended: bool) -> Result<(), String> {
        let mut ledger = Ledger::default();
        for writer in 0..2 {
            ledger.begin_send(writer, 10);
            ledger.end_send(writer, 10);
        }
        for (writer, range) in reads {
            let receipt = ledger.begin_read(20, false);
            ledger.end_read(receipt, &text(*writer)[range.clone()]);
        }
        ledger.has_ended = has_ended;
        ledger.audit()
    }

    #[test]
    fn only_the_stream_itself_passes() {
        assert_eq!(audit(&[(0, 0..4), (0, 4..10), (1, 0..10)], true), Ok(()));
        assert_eq!(audit(&[(0, 0..4)], false), Ok(()));
        assert!(audit(&[(0, 0..10), (1, 0..9)], true).is_err(), "cut short");
        assert!(audit(&[(0, 0..4), (0, 5..10)], false).is_err(), "lost");
        assert!(audit(&[(0, 0..4), (0, 3..10)], false).is_err(), "repeated");
        assert!(audit(&[(0, 0..4), (1, 0..10)], false).is_err(), "out of turn");
        assert!(audit(&[(0, 0..11)], false).is_err(), "never sent");
    }
}
