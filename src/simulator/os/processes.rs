//! Other processes, the relay, and what a child takes over.

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::os::fd::{AsRawFd, RawFd};
use std::path::Path;

use rsrust_os::time::Nanos;
use rsrust_os::{Descriptors, Errno, Processes, RelayJob, Result, Threads};

use super::rings::Mapping;
use super::words::Words;
use super::{Owned, Sim};
use crate::kernel::Life;
use crate::machine::{self, Detail, kernel, syscall, tell};

/// The descriptors that the child has taken over so far.
#[derive(Default)]
pub struct Forked(RefCell<Vec<RawFd>>);

impl Processes for Sim {
    type Forked = Forked;
    type Census = ();

    fn process_id() -> i32 {
        machine::current_process()
    }

    fn has_ended(id: i32) -> bool {
        syscall(format_args!("has_ended({id})"), |kernel, _| kernel.life(id) == Life::Ended)
    }

    fn latest_process() -> Option<i32> {
        syscall(format_args!("latest_process"), |kernel, _| Some(kernel.latest_process()))
    }

    fn any_may_hold(inode: u64, chosen: &dyn Fn(i32) -> bool) -> bool {
        let file = crate::kernel::FileId(inode as usize);
        let holds =
            |id| syscall(format_args!("{id} holds {inode}"), |kernel, _| kernel.holds(id, file));
        kernel(|kernel| kernel.living()).into_iter().filter(|id| chosen(*id)).any(holds)
    }

    fn is_sole_holder(
        fd: RawFd,
        numbers: RangeInclusive<usize>,
        is_known: &dyn Fn(i32) -> bool,
        _: (&mut (), Nanos),
    ) -> bool {
        let (own, Ok(inode)) = (Self::process_id(), Self::inode(fd)) else { return false };
        let count = kernel(|kernel| {
            kernel.process(own).descriptors.values().filter(|it| it.file.0 as u64 == inode).count()
        });
        numbers.contains(&count) && !Self::any_may_hold(inode, &|id| id != own && !is_known(id))
    }

    fn set_enrolled(roll: RawFd, enrolled: bool) {
        syscall(format_args!("set_enrolled({roll}, {enrolled})"), |kernel, process| {
            let roll = kernel.file(process, roll).expect("the roll is open");
            let rolls = &mut kernel.process(process).rolls;
            rolls.retain(|other| *other != roll);
            rolls.extend(enrolled.then_some(roll));
        });
    }

    fn is_enrolled(roll: RawFd, id: i32) -> bool {
        syscall(format_args!("is_enrolled({roll}, {id})"), |kernel, process| {
            let roll = kernel.file(process, roll).expect("the roll is open");
            kernel.process(id).rolls.contains(&roll)
        })
    }

    fn set_leaving(roll: RawFd, leaving: bool) {
        syscall(format_args!("set_leaving({roll}, {leaving})"), |kernel, process| {
            let roll = kernel.file(process, roll).expect("the roll is open");
            let rolls = &mut kernel.process(process).rolls_being_left;
            rolls.retain(|other| *other != roll);
            rolls.extend(leaving.then_some(roll));
        });
    }

    fn is_another_leaving(roll: RawFd) -> bool {
        syscall(format_args!("is_another_leaving({roll})"), |kernel, process| {
            let roll = kernel.file(process, roll).expect("the roll is open");
            let mut others = kernel.living().into_iter().filter(|id| *id != process);
            others.any(|id| kernel.process(id).rolls_being_left.contains(&roll))
        })
    }

    fn start_relay(job: RelayJob<'_>, main: fn(RelayJob<'_>)) -> Result<()> {
        if Self::is_short_of_memory() {
            return Err(Errno::NOMEM);
        }
        let (sockets, orders) = (job.sockets, job.orders.to_vec());
        let relay = syscall(format_args!("start_relay({sockets:?})"), |kernel, process| {
            let host = kernel.process(process).host;
            let relay = kernel.start_process(host);
            for fd in sockets {
                let file = kernel.file(process, fd).expect("the relay's sockets are open");
                kernel.open_at(relay, fd, file.for_the_program());
            }
            relay
        });
        tell!(Detail::Calls, "  starts a relay, process {relay}");
        machine::spawn(relay, "relay", move || {
            main(RelayJob { sockets, orders: &orders });
            syscall(format_args!("exit"), |kernel, relay| kernel.end_process(relay));
        });
        Ok(())
    }

    fn inherit_hidden(proof: &Forked, parents: &Owned) -> Owned {
        proof.0.borrow_mut().push(parents.as_raw_fd());
        parents.inherited_by(Self::process_id())
    }

    fn inherit_mapping(_: &Forked, parents: &Mapping) -> Mapping {
        parents.inherited_by(Self::process_id())
    }

    fn inherit_words(_: &Forked, parents: &Words) -> Words {
        parents.clone()
    }

    fn close_uninherited(proof: &Forked) {
        let kept = proof.0.borrow();
        syscall(format_args!("close all but {kept:?}"), |kernel, process| {
            kernel.close_where(process, |fd, descriptor| descriptor.is_ours && !kept.contains(&fd));
        });
    }

    fn complain(message: std::fmt::Arguments<'_>) {
        tell!(Detail::Calls, "  complains: {message}");
    }

    fn append_to(path: &Path, line: &str) {
        tell!(Detail::Calls, "  appends to {}: {line}", path.display());
    }
}
