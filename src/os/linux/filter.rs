//! Tries out a seccomp filter from before this program's start. It cannot be read, so a child makes
//! each call that a lane may need, and is killed or refused in our place.

use std::ffi::c_long;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use rsrust_syscalls::{Call, FAMILIES, Purpose, family_may_fail};
use rustix::fs::{CWD, Mode, OFlags};
use rustix::mm::{self, MapFlags};
use rustix::process::{Resource, getrlimit, setrlimit};

use super::raw::{self, syscall};
use super::window::Window;
use super::{clone, signals};
use crate::{Errno, Result};

/// No descriptor, process, flag or address, so that each call fails without doing anything.
const INVALID: usize = 0xffff_8000_7fff_ffff;

/// The filter has let us get this far, but these are first made for a socket.
const NOT_YET_MADE: [&str; 9] = [
    "fcntl",
    "fstat",
    "getpid",
    "getsockopt",
    "gettid",
    "open",
    "poll",
    "rt_sigaction",
    "rt_sigprocmask",
];

pub enum Verdict {
    Harmless,
    KillsFor(&'static str),
    /// It fails a call that a lane cannot do without.
    Refuses(&'static str, Errno),
    Unknown(Errno),
}

struct Trial {
    name: &'static str,
    number: c_long,
    first: usize,
    expected: Expected,
}

/// What the kernel itself answers.
#[derive(Clone, Copy)]
enum Expected {
    /// We can do without the call.
    Anything,
    Success,
    /// Which argument the kernel looks at first depends on its version.
    OneOf(&'static [Errno]),
}

impl Trial {
    fn of(call: &Call) -> Self {
        let expected = match call.number {
            _ if call.may_fail() => Expected::Anything,
            _ if call.moves_bytes() => Expected::OneOf(&[Errno::BADF, Errno::FAULT]),
            libc::SYS_getpid | libc::SYS_gettid | libc::SYS_sched_yield => Expected::Success,
            _ => Expected::OneOf(&[Errno::BADF, Errno::FAULT, Errno::INVAL, Errno::SRCH]),
        };
        let first =
            if call.number == libc::SYS_socketpair { libc::AF_UNIX as usize } else { INVALID };
        Self { name: call.name(), number: call.number, first, expected }
    }

    /// Filters often look at a socket's family, and at nothing else.
    fn of_family((name, family): (&'static str, i32)) -> Self {
        let expected = if family_may_fail(family) {
            Expected::Anything
        } else {
            Expected::OneOf(&[Errno::INVAL])
        };
        Self { name, number: libc::SYS_socket, first: family as usize, expected }
    }

    /// Fails if the filter has answered in the kernel's place.
    fn make(&self) -> Result<()> {
        let arguments = [self.first, INVALID, INVALID, INVALID, INVALID, INVALID];
        // SAFETY: no argument names any memory, or anything else of ours.
        match (self.expected, unsafe { syscall(self.number, arguments) }) {
            (Expected::Anything, _) | (Expected::Success, Ok(_)) => Ok(()),
            (Expected::OneOf(errors), Err(errno)) if errors.contains(&errno) => Ok(()),
            (_, answer) => Err(answer.err().unwrap_or(Errno::PERM)),
        }
    }
}

pub fn try_out(has_folder: bool) -> Verdict {
    if !is_filtered() {
        return Verdict::Harmless;
    }
    let has_rdma = rustix::fs::stat(c"/dev/infiniband").is_ok();
    let is_untried = |call: &&Call| match call.purpose {
        Purpose::Load => NOT_YET_MADE.contains(&call.name()),
        _ => ![libc::SYS_clone, libc::SYS_exit, libc::SYS_wait4, libc::SYS_socket]
            .contains(&call.number),
    };
    let calls = rsrust_syscalls::needed(has_folder, has_rdma).filter(is_untried);
    let trials: Vec<_> = calls.map(Trial::of).chain(FAMILIES.map(Trial::of_family)).collect();
    make_in_child(&trials).unwrap_or_else(Verdict::Unknown)
}

/// Whether the process would survive a call that lanes can do without.
pub(super) fn spares(number: c_long) -> bool {
    let trial = Trial { name: "", number, first: INVALID, expected: Expected::Anything };
    !is_filtered() || matches!(make_in_child(&[trial]), Ok(Verdict::Harmless))
}

/// `prctl` can tell too, but the filter may kill for that.
pub(super) fn is_filtered() -> bool {
    let mut status = [0; 4096];
    let _window = Window::open();
    let file = rustix::fs::openat(CWD, c"/proc/thread-self/status", OFlags::CLOEXEC, Mode::empty());
    let length = file.and_then(|file| rustix::io::read(file, &mut status)).unwrap_or(0);
    match status[..length].split(|byte| *byte == b'\n').find(|line| line.starts_with(b"Seccomp:")) {
        Some(line) => !line.ends_with(b"0"),
        // SAFETY: no memory is passed.
        None => (unsafe { syscall(libc::SYS_prctl, [libc::PR_GET_SECCOMP as usize]) }) != Ok(0),
    }
}

/// The child runs no fork handlers and raises no SIGCHLD. It has its own memory, because before
/// Linux 5.16 its death would end all who share that.
fn make_in_child(trials: &[Trial]) -> Result<Verdict> {
    const SIZE: usize = size_of::<[AtomicUsize; 2]>();
    let page = raw::map(SIZE, MapFlags::SHARED)?;
    // SAFETY: the page is zeroed, aligned and ours until the end of this function.
    let [passed, refusal] = unsafe { &*page.cast::<[AtomicUsize; 2]>() };
    let verdict = signals::with_all_blocked(|| {
        // SAFETY: without CLONE_VM this is a fork, and the copy never leaves the block below.
        let child = unsafe { syscall(libc::SYS_clone, [0]) }?;
        if child == 0 {
            forbid_core_dump();
            for trial in trials {
                if let Err(errno) = trial.make() {
                    refusal.store(errno.raw_os_error() as usize, SeqCst);
                    break;
                }
                passed.fetch_add(1, SeqCst);
            }
            clone::exit(0);
        }
        // SAFETY: no memory is passed.
        let wait = || unsafe { syscall(libc::SYS_wait4, [child, 0, libc::__WALL as usize]) };
        // Another thread may have reaped it.
        if let Err(errno) = rustix::io::retry_on_intr(wait)
            && errno != Errno::CHILD
        {
            return Ok(Verdict::Refuses("wait4", errno));
        }
        Ok(match (trials.get(passed.load(SeqCst)), refusal.load(SeqCst)) {
            (None, _) => Verdict::Harmless,
            (Some(trial), 0) => Verdict::KillsFor(trial.name),
            (Some(trial), errno) => {
                Verdict::Refuses(trial.name, Errno::from_raw_os_error(errno as i32))
            }
        })
    });
    // SAFETY: nothing refers to the page any more.
    let _ = unsafe { mm::munmap(page.cast(), SIZE) };
    verdict
}

/// A limit of 1 also stops a dump to a pipe, which 0 does not.
fn forbid_core_dump() {
    let mut limit = getrlimit(Resource::Core);
    limit.current = Some(limit.maximum.map_or(1, |most| most.min(1)));
    let _ = setrlimit(Resource::Core, limit);
}
