//! Forks that run no fork handler, and the control of children.

use std::ptr::null_mut;
use std::sync::atomic::AtomicUsize;

use libc::*;

use super::{Child, Result, exit_without_handlers};

unsafe extern "C" {
    fn _Fork() -> pid_t;
}

#[derive(Clone, Copy)]
pub enum BareFork {
    UnderscoreFork,
    /// glibc's `clone`, with these flags.
    Clone(c_int),
    CloneBySyscall,
    Clone3BySyscall,
}

/// The caller must have one thread, since libc does not prepare its locks for these.
pub fn in_bare_child(how: BareFork, mut work: &dyn Fn()) -> Result<Child> {
    extern "C" fn start(work: *mut c_void) -> c_int {
        // SAFETY: the child has its own copy of the caller's `work`.
        (unsafe { *work.cast::<&dyn Fn()>() })();
        0
    }
    let child = match how {
        BareFork::UnderscoreFork => call!(_Fork()),
        BareFork::Clone(flags) => {
            let top = vec![0_u128; 1 << 16].leak().as_mut_ptr_range().end;
            call!(clone(start, top.cast(), flags | SIGCHLD, (&raw mut work).cast()))
        }
        BareFork::CloneBySyscall => {
            call!(syscall(SYS_clone, SIGCHLD as usize, 0_usize, 0_usize, 0_usize, 0_usize))
        }
        BareFork::Clone3BySyscall => {
            // The first version of `struct clone_args`, whose fifth field is the exit signal.
            let arguments: [u64; 8] = [0, 0, 0, 0, SIGCHLD as u64, 0, 0, 0];
            call!(syscall(SYS_clone3, arguments.as_ptr(), size_of_val(&arguments)))
        }
    }?;
    if child == 0 {
        work();
        exit_without_handlers();
    }
    Ok(Child(child as pid_t))
}

impl Child {
    pub fn send_signal(&self, signal: c_int) {
        call!(kill(self.0, signal)).unwrap();
    }

    /// Returns once it has stopped.
    pub fn stop(&self) {
        self.send_signal(SIGSTOP);
        call!(waitpid(self.0, null_mut(), WUNTRACED)).unwrap();
    }

    pub fn kill_and_wait(self) -> String {
        self.send_signal(SIGKILL);
        self.wait()
    }

    /// From `/proc`. Zero once it has ended.
    pub fn resident_kib(&self) -> usize {
        status_field(self.0, "VmRSS:").unwrap_or(0)
    }
}

fn status_field(process: pid_t, name: &str) -> Option<usize> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.split_once(name)?.1.split_whitespace().next()?.parse().ok()
}

/// From now on, orphans of this process's descendants become its children.
pub fn adopt_orphans() {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).unwrap();
}

/// This process's children, other than those that the case knows of.
pub fn children_other_than(known: &[&Child]) -> Vec<Child> {
    let entries = std::fs::read_dir("/proc").unwrap().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(|&process| status_field(process, "PPid:") == Some(std::process::id() as usize))
        .filter(|&process| known.iter().all(|child| child.0 != process))
        .map(Child)
        .collect()
}

/// Fails with ECHILD if there is no child to wait for.
pub fn look_for_any_child() -> Result {
    call!(waitpid(-1, null_mut(), WNOHANG))
}

/// A number that forked relatives share.
pub fn shared_counter() -> &'static AtomicUsize {
    let (access, kind) = (PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS);
    let address = call!(mmap(null_mut(), size_of::<usize>(), access, kind, -1, 0)).unwrap();
    // SAFETY: the mapping is aligned, zeroed, and never unmapped.
    unsafe { AtomicUsize::from_ptr(address as *mut usize) }
}
