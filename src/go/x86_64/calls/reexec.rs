//! A static program that executes itself goes through the launcher again, to keep the library.
//!
//! This runs in a child of vfork, so it does not allocate.

use std::ffi::{CStr, c_char};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{self, Access, Mode, OFlags, Stat};
use rustix::path::DecInt;

use crate::arch::handover::{Handover, LAUNCHER};
use crate::arch::sys::{self, Strings};

/// With more, the program runs on TCP.
const MAX_ARGUMENTS: usize = 4096;

pub struct Relauncher {
    program: Stat,
    command: &'static CStr,
    preload: &'static CStr,
    /// The latest child that asked to be traced. Its tracer would see the extra exec.
    traced: AtomicI32,
}

impl Relauncher {
    pub fn new(handover: &'static Handover) -> Option<Self> {
        let ([_, command, preload], program) =
            (handover.strings(), fs::stat(c"/proc/self/exe").ok()?);
        Some(Self { program, command, preload, traced: AtomicI32::new(0) })
    }

    pub fn note_traced(&self) {
        self.traced.store(process_id(), Relaxed);
    }

    /// Returns if the program's own call should be made instead.
    ///
    /// # Safety
    /// The arguments must be valid for execve.
    #[inline(never)]
    pub unsafe fn exec(
        &self,
        [path, arguments, environment, ..]: [usize; 6],
        execve: impl FnOnce([usize; 6]),
    ) {
        if path == 0 || self.traced.load(Relaxed) == process_id() {
            return;
        }
        // SAFETY: the caller's promise.
        let (path, arguments, mut variables) = unsafe {
            let path = CStr::from_ptr(path as *const c_char);
            (path, sys::strings(arguments as Strings), sys::strings(environment as Strings))
        };
        let preloads = variables.find_map(|each| each.to_bytes().strip_prefix(b"LD_PRELOAD="));
        let mut preloads = preloads.unwrap_or_default().split(|byte| b": ".contains(byte));
        let wanted = preloads.any(|entry| entry == self.preload.to_bytes());
        let Some(file) = wanted.then(|| self.open_if_same(path)).flatten() else { return };

        // In the launcher a path such as /proc/self/exe would name another file.
        let number = DecInt::new(file.as_raw_fd());
        let mut words =
            [LAUNCHER, self.preload, number.as_c_str(), path].into_iter().chain(arguments);
        let mut list = [std::ptr::null(); MAX_ARGUMENTS + 1];
        list[..MAX_ARGUMENTS]
            .iter_mut()
            .zip(&mut words)
            .for_each(|(slot, word)| *slot = word.as_ptr());
        if words.next().is_none() {
            execve([self.command.as_ptr() as usize, list.as_ptr() as usize, environment, 0, 0, 0]);
        }
    }

    /// The child may have another user or root by now. A traced exec would gain no privileges.
    fn open_if_same(&self, path: &CStr) -> Option<OwnedFd> {
        let file = fs::stat(path).ok()?;
        let usable = (file.st_dev, file.st_ino) == (self.program.st_dev, self.program.st_ino)
            && !Mode::from_raw_mode(file.st_mode).intersects(Mode::SUID | Mode::SGID)
            && fs::getxattr(path, c"security.capability", &mut [0; 64]).is_err()
            && fs::access(path, Access::EXEC_OK).is_ok()
            && fs::access(self.preload, Access::READ_OK).is_ok();
        usable.then(|| fs::open(path, OFlags::RDONLY, Mode::empty()).ok())?
    }
}

fn process_id() -> i32 {
    rustix::process::getpid().as_raw_nonzero().get()
}
