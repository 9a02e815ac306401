//! Values that relatives share. A lock is taken from a holder that has died or is stopped.

use std::sync::{Arc, Mutex};

use rsrust_os::time::NEVER;
use rsrust_os::{Interruption, Ticket};

use crate::kernel::{Life, Pid};
use crate::machine::{self, Detail, kernel, tell, world};

#[derive(Clone, Copy)]
struct Cell<T> {
    value: T,
    /// The process, and how often it had called exec.
    holder: Option<(Pid, u32)>,
    ticket: Ticket,
}

#[derive(Clone)]
pub struct Cells<T>(Arc<Mutex<Vec<Cell<T>>>>);

impl<T: Copy> Cells<T> {
    pub(super) fn new(len: usize, value: T) -> Self {
        Self(Arc::new(Mutex::new(vec![Cell { value, holder: None, ticket: Ticket(0) }; len])))
    }

    fn with<R>(&self, index: usize, work: impl FnOnce(&mut Cell<T>) -> R) -> R {
        work(&mut self.0.lock().expect("a panic aborts")[index])
    }

    fn store(&self, index: usize, ticket: Ticket, own: &T, keeps_the_lock: bool) -> bool {
        machine::step();
        kernel(|kernel| kernel.note_change());
        let is_held = self.with(index, |cell| {
            if cell.ticket == ticket {
                (cell.value, cell.holder) = (*own, cell.holder.filter(|_| keeps_the_lock));
            }
            cell.ticket == ticket
        });
        tell!(Detail::Steps, "    save cell {index}, keeping it: {keeps_the_lock} -> {is_held}");
        is_held
    }
}

/// `None` while the holder can go on.
fn fate((holder, image): (Pid, u32)) -> Option<Interruption> {
    kernel(|kernel| match kernel.life(holder) {
        _ if kernel.process(holder).image != image => Some(Interruption::Died(holder)),
        Life::Ended => Some(Interruption::Died(holder)),
        Life::Stopped => Some(Interruption::Stopped(holder)),
        Life::Running => None,
    })
}

impl<T: Copy + Send> rsrust_os::Cells<T> for Cells<T> {
    fn count(&self) -> usize {
        self.0.lock().expect("a panic aborts").len()
    }

    fn lock(&self, index: usize, own: &mut T) -> (Ticket, Option<Interruption>) {
        machine::step();
        let process = machine::current_process();
        let image = world(|world| world.kernel.process(process).image);
        let mut take = |cell: &mut Cell<T>| {
            let interruption = match cell.holder {
                Some(holder) => Some(fate(holder)?),
                None => None,
            };
            (cell.holder, cell.ticket.0, *own) =
                (Some((process, image)), cell.ticket.0 + 1, cell.value);
            Some((cell.ticket, interruption))
        };
        let hold = machine::wait_for(NEVER, || self.with(index, &mut take)).expect("no deadline");
        tell!(Detail::Steps, "    lock cell {index} -> {hold:?}");
        hold
    }

    fn save(&self, index: usize, ticket: Ticket, own: &T) -> Option<Ticket> {
        self.store(index, ticket, own, true).then_some(ticket)
    }

    fn unlock(&self, index: usize, ticket: Ticket, own: &T) -> bool {
        self.store(index, ticket, own, false)
    }
}
