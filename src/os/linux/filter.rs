//! Tries out a seccomp filter from before this program's start. It cannot be read, so a child makes
//! each call that a lane may need, and is killed in our place.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use rsrust_syscalls::{Call, FAMILIES, Purpose};
use rustix::fs::{Mode, OFlags};
use rustix::mm::{self, MapFlags};
use rustix::process::{Resource, getrlimit, setrlimit};

use super::raw::{self, syscall};
use super::window::Window;
use super::{relay, signals};
use crate::{Errno, Result};

/// No descriptor, process, flag or address, so that each call fails without doing anything.
const INVALID: usize = 0xffff_8000_7fff_ffff;

pub enum Verdict {
    Harmless,
    KillsFor(&'static str),
    Unknown(Errno),
}

pub fn try_out(has_folder: bool) -> Verdict {
    if !is_filtered() {
        return Verdict::Harmless;
    }
    let has_rdma = rustix::fs::stat(c"/dev/infiniband").is_ok();
    let is_untried = |call: &&Call| {
        call.purpose != Purpose::Load && ![libc::SYS_clone, libc::SYS_wait4].contains(&call.number)
    };
    let calls = rsrust_syscalls::needed(has_folder, has_rdma).filter(is_untried);
    // Filters often look at a socket's family, and at nothing else.
    let trials: Vec<_> = calls
        .filter(|call| call.number != libc::SYS_socket)
        .map(|call| (call.name(), call.number, INVALID))
        .chain(FAMILIES.map(|(name, family)| (name, libc::SYS_socket, family as usize)))
        .collect();
    let make = |index: usize| {
        let (_, number, first) = trials[index];
        // SAFETY: no argument names any memory, or anything else of ours.
        let _ = unsafe { syscall(number, [first, INVALID, INVALID, INVALID, INVALID, INVALID]) };
    };
    match count_survived(trials.len(), make) {
        Ok(count) => trials.get(count).map_or(Verdict::Harmless, |it| Verdict::KillsFor(it.0)),
        Err(errno) => Verdict::Unknown(errno),
    }
}

/// `prctl` can tell too, but the filter may kill for that.
fn is_filtered() -> bool {
    let mut status = [0; 4096];
    let _window = Window::open();
    let file = rustix::fs::open(c"/proc/thread-self/status", OFlags::CLOEXEC, Mode::empty());
    let length = file.and_then(|file| rustix::io::read(file, &mut status)).unwrap_or(0);
    match status[..length].split(|byte| *byte == b'\n').find(|line| line.starts_with(b"Seccomp:")) {
        Some(line) => !line.ends_with(b"0"),
        // SAFETY: no memory is passed.
        None => (unsafe { syscall(libc::SYS_prctl, [libc::PR_GET_SECCOMP as usize]) }) != Ok(0),
    }
}

/// The child runs no fork handlers and raises no SIGCHLD. It has its own memory, because before
/// Linux 5.16 its death would end all who share that.
fn count_survived(total: usize, make: impl Fn(usize)) -> Result<usize> {
    const SIZE: usize = size_of::<AtomicUsize>();
    let page = raw::map(SIZE, MapFlags::SHARED)?;
    // SAFETY: the page is zeroed, aligned and ours until the end of this function.
    let survived = unsafe { AtomicUsize::from_ptr(page.cast()) };
    let count = signals::with_all_blocked(|| {
        // SAFETY: without CLONE_VM this is a fork, and the copy never leaves the block below.
        let child = unsafe { syscall(libc::SYS_clone, [0]) }?;
        if child == 0 {
            forbid_core_dump();
            for index in 0..total {
                make(index);
                survived.store(index + 1, SeqCst);
            }
            relay::exit(0);
        }
        // SAFETY: no memory is passed.
        let wait = || unsafe { syscall(libc::SYS_wait4, [child, 0, libc::__WALL as usize]) };
        // Another thread may have reaped it.
        let _ = rustix::io::retry_on_intr(wait);
        Ok(survived.load(SeqCst))
    });
    // SAFETY: nothing refers to the page any more.
    let _ = unsafe { mm::munmap(page.cast(), SIZE) };
    count
}

/// A limit of 1 also stops a dump to a pipe, which 0 does not.
fn forbid_core_dump() {
    let mut limit = getrlimit(Resource::Core);
    limit.current = Some(limit.maximum.map_or(1, |most| most.min(1)));
    let _ = setrlimit(Resource::Core, limit);
}
