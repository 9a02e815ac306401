//! Values that forked relatives share, each behind a lock that survives its holder's death.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};

use libc::pthread_mutex_t;
use rustix::mm::{self, MapFlags, ProtFlags};

use super::{Errno, Result};

#[repr(C)]
struct Cell<T> {
    lock: UnsafeCell<pthread_mutex_t>,
    value: UnsafeCell<T>,
}

/// `T` must hold no pointers.
pub struct SharedCells<T> {
    cells: NonNull<Cell<T>>,
    len: usize,
}

// SAFETY: each value is reached only under its lock.
unsafe impl<T: Send> Send for SharedCells<T> {}
// SAFETY: as above.
unsafe impl<T: Send> Sync for SharedCells<T> {}

impl<T: Copy + Default> SharedCells<T> {
    pub fn new(len: usize) -> Result<Self> {
        let (size, access) = (len * size_of::<Cell<T>>(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: a new mapping at an address of the kernel's choice.
        let base = unsafe { mm::mmap_anonymous(ptr::null_mut(), size, access, MapFlags::SHARED) }?;
        let cells = NonNull::new(base.cast::<Cell<T>>()).ok_or(Errno::FAULT)?;
        let mut attributes = MaybeUninit::uninit();
        // SAFETY: the attributes are set up before use, and each cell is inside the mapping.
        unsafe {
            libc::pthread_mutexattr_init(attributes.as_mut_ptr());
            libc::pthread_mutexattr_setpshared(
                attributes.as_mut_ptr(),
                libc::PTHREAD_PROCESS_SHARED,
            );
            libc::pthread_mutexattr_setrobust(attributes.as_mut_ptr(), libc::PTHREAD_MUTEX_ROBUST);
            for cell in (0..len).map(|index| cells.as_ptr().add(index)) {
                libc::pthread_mutex_init((&raw mut (*cell).lock).cast(), attributes.as_ptr());
                (&raw mut (*cell).value).write(UnsafeCell::new(T::default()));
            }
        }
        Ok(Self { cells, len })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Locks a cell and copies its value out. The flag says that the last holder died in there.
    /// The same thread must then call [`Self::check_in`].
    pub fn check_out(&self, index: usize) -> (T, bool) {
        let cell = self.cell(index);
        // SAFETY: the lock was set up in `new`, and guards the value.
        unsafe {
            let orphaned = libc::pthread_mutex_lock(cell.lock.get()) == libc::EOWNERDEAD;
            if orphaned {
                libc::pthread_mutex_consistent(cell.lock.get());
            }
            (*cell.value.get(), orphaned)
        }
    }

    pub fn check_in(&self, index: usize, value: T) {
        let cell = self.cell(index);
        // SAFETY: `check_out` left this thread holding the lock.
        unsafe {
            *cell.value.get() = value;
            libc::pthread_mutex_unlock(cell.lock.get());
        }
    }

    pub fn with<R>(&self, index: usize, work: impl FnOnce(&mut T) -> R) -> R {
        let (mut value, _) = self.check_out(index);
        let result = work(&mut value);
        self.check_in(index, value);
        result
    }

    fn cell(&self, index: usize) -> &Cell<T> {
        // SAFETY: `new` set up `len` cells.
        unsafe { &std::slice::from_raw_parts(self.cells.as_ptr(), self.len)[index] }
    }
}

impl<T> Drop for SharedCells<T> {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no reference into it outlives `self`.
        let _ = unsafe { mm::munmap(self.cells.as_ptr().cast(), self.len * size_of::<Cell<T>>()) };
    }
}
