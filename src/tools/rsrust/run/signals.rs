//! Stands in for a child process: takes its signals, and ends as it did.
#![allow(unsafe_code)]

use std::io;
use std::mem::zeroed;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::ptr::null_mut;
use std::time::Duration;

use libc::c_int;
use rustix::process::{self, DumpableBehavior, Signal};

/// The signals that this process has blocked in order to pass them on.
pub struct Relay(libc::sigset_t);

impl Relay {
    /// `command` will start with the signal state that we had, and die if we are killed outright.
    pub fn install(command: &mut Command) -> io::Result<Self> {
        // SAFETY: zeroed signal sets are valid, and each call gets pointers to live locals.
        let (taken, old_mask, old_on_child) = unsafe {
            let (mut taken, mut old_mask) = (zeroed(), zeroed());
            libc::sigfillset(&mut taken);
            // Job control has to stop us too, or the shell would not notice.
            for signal in [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU] {
                libc::sigdelset(&mut taken, signal);
            }
            if libc::sigprocmask(libc::SIG_BLOCK, &taken, &mut old_mask) != 0 {
                return Err(io::Error::last_os_error());
            }
            // An inherited SIG_IGN would discard the child's status.
            (taken, old_mask, libc::signal(libc::SIGCHLD, libc::SIG_DFL))
        };
        // SAFETY: the closure makes only async-signal-safe calls, on values that it owns.
        unsafe {
            command.pre_exec(move || {
                libc::signal(libc::SIGCHLD, old_on_child);
                libc::sigprocmask(libc::SIG_SETMASK, &old_mask, null_mut());
                Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?)
            });
        }
        Ok(Self(taken))
    }

    /// Waits for any signal, and returns it if the child should get it from us.
    pub fn wait(&self, limit: Duration) -> Option<c_int> {
        let limit =
            libc::timespec { tv_sec: limit.as_secs() as _, tv_nsec: limit.subsec_nanos() as _ };
        // SAFETY: a zeroed siginfo_t is valid, and the pointers are to live values.
        let (signal, info) = unsafe {
            let mut info: libc::siginfo_t = zeroed();
            (libc::sigtimedwait(&self.0, &mut info, &limit), info)
        };
        // The terminal sends these to the whole process group, so the child already has its own.
        let from_terminal = info.si_code == libc::SI_KERNEL
            && [libc::SIGINT, libc::SIGQUIT, libc::SIGWINCH].contains(&signal);
        (signal > 0 && signal != libc::SIGCHLD && !from_terminal).then_some(signal)
    }
}

pub fn pass_on(signal: c_int, child: &Child) {
    // SAFETY: kill touches no memory. The child has not been reaped, so the id is still its own.
    unsafe { libc::kill(child.id().cast_signed(), signal) };
}

/// Dies of the same signal, if the child died of one.
pub fn end_like(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else {
        return ExitCode::from(status.code().unwrap_or(1) as u8);
    };
    // A core dump of ours would replace the child's.
    let _ = process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
    // SAFETY: a zeroed signal set is valid, and the pointers are to a live local.
    unsafe {
        let mut only = zeroed();
        libc::sigemptyset(&mut only);
        libc::sigaddset(&mut only, signal);
        libc::signal(signal, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_UNBLOCK, &only, null_mut());
        libc::raise(signal);
    }
    // Process 1 of a container survives its own signal.
    ExitCode::from(128 + signal as u8)
}
