//! A thread of our own, which takes none of the program's signals and never leaves its section.

use std::ffi::{CStr, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};

use super::section::Section;
use super::{Errno, Result, signals};

type Work = Box<dyn FnOnce() + Send>;

/// Dropping it detaches the thread.
pub struct Thread(libc::pthread_t);

impl Thread {
    /// Unlike std's, this runs no destructor that would use our heap outside a section.
    pub fn spawn(name: &'static CStr, work: Work) -> Result<Self> {
        extern "C" fn start(argument: *mut c_void) -> *mut c_void {
            std::mem::forget(Section::enter());
            // SAFETY: `spawn` made this box and gave it up.
            let (name, work) = *unsafe { Box::from_raw(argument.cast::<(&CStr, Work)>()) };
            let _ = rustix::thread::set_name(name);
            work();
            std::ptr::null_mut()
        }
        let (argument, mut thread) = (Box::into_raw(Box::new((name, work))), MaybeUninit::uninit());
        // SAFETY: the thread takes the box if it starts, and its id is written if it does.
        signals::with_all_blocked(|| unsafe {
            match libc::pthread_create(
                thread.as_mut_ptr(),
                std::ptr::null(),
                start,
                argument.cast(),
            ) {
                0 => Ok(Self(thread.assume_init())),
                errno => {
                    drop(Box::from_raw(argument));
                    Err(Errno::from_raw_os_error(errno))
                }
            }
        })
    }

    pub fn join(self) {
        // SAFETY: the thread has been neither joined nor detached.
        unsafe { libc::pthread_join(ManuallyDrop::new(self).0, std::ptr::null_mut()) };
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        // SAFETY: as above.
        unsafe { libc::pthread_detach(self.0) };
    }
}
