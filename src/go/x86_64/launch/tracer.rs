//! The short-lived child that traces its parent through one exec.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use libc::pid_t;

use super::host::{self, Plan};
use super::tracee::Tracee;
use crate::arch::sys;

/// Dropping it ends the child, which leaves this process untraced.
pub struct Tracer(pid_t);

impl Tracer {
    /// Returns once the child is attached. If it fails after the exec, it calls `complain` and lets
    /// the program start untouched. This process must have one thread.
    pub fn start(plan: &Plan<'_>, complain: impl Fn(io::Error)) -> io::Result<Self> {
        let (mut ours, theirs) = UnixStream::pair()?;
        let parent = std::process::id() as pid_t;
        // SAFETY: with one thread, the child may do anything.
        let tracer = match unsafe { libc::fork() } {
            -1 => return Err(io::Error::last_os_error()),
            0 => {
                drop(ours);
                let _ = trace(parent, theirs, plan, complain);
                // SAFETY: the child has nothing of its own to flush.
                unsafe { libc::_exit(0) }
            }
            child => Self(child),
        };
        drop(theirs);
        // SAFETY: no memory is passed. Under Yama a child needs this; without Yama it fails.
        unsafe { libc::prctl(libc::PR_SET_PTRACER, tracer.0 as libc::c_ulong, 0, 0, 0) };
        let mut errno = [0];
        ours.write_all(&errno)?;
        // A seccomp filter may kill the child instead of refusing it.
        ours.read_exact(&mut errno).map_err(|_| io::Error::other("the tracer was killed"))?;
        match errno {
            [0] => Ok(tracer),
            [errno] => Err(io::Error::from_raw_os_error(errno.into())),
        }
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        // SAFETY: no memory is passed, and the child has not been reaped.
        unsafe { libc::kill(self.0, libc::SIGKILL) };
        reap(self.0);
    }
}

pub fn reap(tracer: pid_t) {
    // SAFETY: the status may be null.
    unsafe { libc::waitpid(tracer, std::ptr::null_mut(), 0) };
}

fn trace(
    parent: pid_t,
    mut channel: UnixStream,
    plan: &Plan<'_>,
    complain: impl Fn(io::Error),
) -> io::Result<()> {
    // Those sent to the process group are meant for the program.
    sys::set_signal_mask(!0);
    channel.read_exact(&mut [0])?;
    let tracee = Tracee::seize(parent);
    channel
        .write_all(&[tracee.as_ref().err().and_then(io::Error::raw_os_error).unwrap_or(0) as u8])?;
    let tracee = tracee?;
    let start = tracee.await_exec()?;
    let registers = host::load(&tracee, &start, plan).unwrap_or_else(|error| {
        // ESRCH means that the program was killed.
        if error.raw_os_error() != Some(libc::ESRCH) {
            complain(error);
        }
        start
    });
    tracee.release(&registers)
}
