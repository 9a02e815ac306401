//! The ways to fork. One that passes no hook is still found out, by [`crate::state`].

use std::ffi::{c_char, c_int, c_void};

use libc::{CLONE_FILES, CLONE_SETTLS, CLONE_THREAD, CLONE_VFORK, CLONE_VM, pid_t};
use rsrust_os::linux::{guard, signals, wiped};
use rsrust_process::{connections, exec};
use rsrust_status::Reason;

use super::pin;
use super::{before_exit, with_process};
use crate::state;

type Start = Option<unsafe extern "C" fn(*mut c_void) -> c_int>;

hooks! {
    real, next;

    fn fork() -> pid_t {
        paused(real)
    }

    fn forkpty(
        master: *mut c_int,
        name: *mut c_char,
        terminal: *const c_void,
        size: *const c_void,
    ) -> pid_t {
        let child = paused(real);
        if child == 0 {
            forget_standard_streams();
        }
        child
    }

    fn _Fork() -> pid_t {
        without_handlers(0, || real().into()) as pid_t
    }

    /// Variadic; see [`super::control`].
    fn clone(
        start: Start,
        stack: *mut c_void,
        flags: c_int,
        argument: *mut c_void,
        parents_id: *mut pid_t,
        thread_storage: *mut c_void,
        childs_id: *mut pid_t,
    ) -> c_int {
        let mut work = (start, argument);
        let mut call = || match start {
            // SAFETY: the program's own arguments. The child has a copy of `work`.
            Some(_) if flags & (CLONE_VM | CLONE_SETTLS) == 0 => unsafe {
                let work = (&raw mut work).cast();
                next()(Some(run_child), stack, flags, work, parents_id, thread_storage, childs_id)
            },
            _ => real(),
        };
        without_handlers(flags, || call().into()) as c_int
    }

    fn daemon(keep_folder: c_int, keep_streams: c_int) -> c_int {
        with_process(exec::before_daemon);
        let result = real();
        if result == 0 && keep_streams == 0 {
            forget_standard_streams();
        }
        with_process(connections::serve_rsocket_again);
        result
    }
}

/// vfork returns twice on one stack, so we make the system call ourselves in order to see the second.
pub mod irregular {
    use std::ffi::c_int;

    use rsrust_os::Errno;

    use super::{after_vfork, before_vfork};
    use crate::hooks::next::Next;

    static NEXT: Next = Next::new(c"vfork");

    #[unsafe(naked)]
    #[unsafe(no_mangle)]
    unsafe extern "C" fn vfork() {
        vfork_between!(before, after)
    }

    extern "C" fn before() {
        before_vfork();
    }

    extern "C" fn after(result: isize) -> c_int {
        if result != 0 {
            after_vfork();
        }
        let child = usize::try_from(result).map_err(|_| Errno::from_raw_os_error(-result as c_int));
        crate::hooks::to_libc(child) as c_int
    }

    pub fn resolve(each: &mut dyn FnMut(&std::ffi::CStr, usize)) {
        NEXT.function().inspect(|next| each(NEXT.name, *next));
    }
}

/// libc ends such a child by a system call of its own.
unsafe extern "C" fn run_child(work: *mut c_void) -> c_int {
    state::in_child();
    // SAFETY: the program's function and its argument, which `clone` put there.
    let status = unsafe {
        let (start, argument) = *work.cast::<(Start, *mut c_void)>();
        start.map_or(0, |start| start(argument))
    };
    before_exit();
    status
}

pub fn before_vfork() {
    if state::is_active() {
        wiped::owner();
        signals::reveal_mask();
        with_process(rsrust_process::fork::before_vfork);
    }
}

pub fn after_vfork() {
    with_process(rsrust_process::fork::after_vfork);
}

/// Stops the service thread before any fork handler runs: the program's may lock its malloc.
fn paused<T>(fork: impl FnOnce() -> T) -> T {
    let mailbox = with_process(|process| {
        Some(process.context().resources().mailbox()).inspect(|it| it.begin_fork())
    });
    let child = fork();
    mailbox.flatten().inspect(|mailbox| mailbox.end_fork());
    child
}

/// A clone with these `flags`. libc runs no fork handlers for it, so we run ours.
pub fn without_handlers(flags: c_int, clone: impl FnOnce() -> i64) -> i64 {
    if flags & CLONE_THREAD != 0 || guard::is_inside() {
        clone()
    } else if flags & CLONE_VM != 0 {
        before_vfork();
        if flags & CLONE_VFORK == 0 {
            with_process(|process| process.context().note_memory_lent());
        }
        let child = clone();
        if child != 0 {
            after_vfork();
        }
        child
    } else if flags & CLONE_FILES != 0 {
        // Each would open and close descriptors behind the other's back.
        pin::for_good(Reason::Shared);
        clone()
    } else {
        state::before_fork();
        let child = clone();
        if child == 0 {
            state::in_child()
        } else {
            state::in_parent()
        }
        child
    }
}

/// libc has replaced them behind our back.
fn forget_standard_streams() {
    (libc::STDIN_FILENO..=libc::STDERR_FILENO).for_each(super::descriptors::release);
}
