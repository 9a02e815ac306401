//! Keeps the descriptors of the RDMA libraries away from the program's.

use std::os::fd::RawFd;

use rustix::fs::{self, Mode, OFlags};

use super::window::{self, Window};
use super::{Linux, hidden, raw, standard};
use crate::Threads;

pub(super) struct ForVerbs;

impl rsrust_rdma::Descriptors for ForVerbs {
    fn adopt(&self, fd: RawFd) -> RawFd {
        hidden::adopt_fixed(fd)
    }

    fn release(&self, fd: RawFd) {
        hidden::release_fixed(fd);
    }

    fn run_in_window(&self, work: &mut dyn FnMut()) {
        let _window = Window::open();
        work();
    }

    /// A window would hold up the program's closes for as long as the libraries take to load, and
    /// one of those may be a constructor's, which holds the loader's lock. So a thread with a
    /// descriptor table of its own does the work.
    fn run_apart(&self, work: &mut (dyn FnMut() + Send)) {
        let mut is_done = false;
        let job: Box<dyn FnOnce() + Send + '_> = Box::new(|| {
            if take_empty_table() {
                work();
                is_done = true;
            }
        });
        // SAFETY: the job is dropped, or its thread joined, before anything that it borrows is used.
        let job: Box<dyn FnOnce() + Send> = unsafe { std::mem::transmute(job) };
        if let Ok(thread) = Linux::spawn(job) {
            Linux::join(thread);
        }
        if !is_done {
            self.run_in_window(work);
        }
    }
}

/// Needs Linux 5.9.
fn take_empty_table() -> bool {
    if raw::close_range(0, u32::MAX, libc::CLOSE_RANGE_UNSHARE).is_err() {
        return false;
    }
    window::note_private_table();
    // Or a library's warning would be written to the third file that it has open.
    for _ in standard::NUMBERS {
        std::mem::forget(fs::open(c"/", OFlags::PATH, Mode::empty()));
    }
    true
}
