//! What librdmacm would leave behind each time that it is unloaded.
//!
//! It has no call that frees its table of ids (8 KiB), its records of devices or its list of them,
//! and it keeps a context open even if the call that opened it then fails. So its calls to the
//! allocator and to libibverbs pass through here. The program may come to use the same copy of the
//! library, so these take no lock.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::mem::transmute;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use rdma_sys::{ibv_context, ibv_device};

use super::imports::Imports;

/// There is one block for each id, and a few more.
static BLOCKS: Held<c_void, 2048> = Held::new();
static DEVICE_LISTS: Held<*mut ibv_device, 4> = Held::new();

thread_local! {
    static OPENED: Cell<*mut ibv_context> = const { Cell::new(null_mut()) };
}

/// A set of addresses. Those that do not fit are not freed at the unload.
struct Held<T, const N: usize>([AtomicPtr<T>; N]);

impl<T, const N: usize> Held<T, N> {
    const fn new() -> Self {
        Self([const { AtomicPtr::new(null_mut()) }; N])
    }

    fn add(&self, address: *mut T) -> *mut T {
        self.replace(null_mut(), address);
        address
    }

    fn remove(&self, address: *mut T) {
        self.replace(address, null_mut());
    }

    fn replace(&self, old: *mut T, new: *mut T) {
        for entry in &self.0 {
            if entry.load(Relaxed) == old
                && entry.compare_exchange(old, new, AcqRel, Relaxed).is_ok()
            {
                return;
            }
        }
    }

    fn take_all(&self) -> impl Iterator<Item = *mut T> {
        self.0.iter().map(|entry| entry.swap(null_mut(), AcqRel)).filter(|it| !it.is_null())
    }
}

/// Declares a module for each function, with its `stand_in`, in which `real` is the function itself.
macro_rules! stand_ins {
    ($real:ident; $(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty $body:block)*) => {
        $(#[allow(clippy::unused_unit)]
        mod $name {
            use super::*;

            pub static REAL: AtomicUsize = AtomicUsize::new(0);

            pub unsafe extern "C" fn stand_in($($argument: $type),*) -> $output {
                type Function = unsafe extern "C" fn($($type),*) -> $output;
                // SAFETY: librdmacm's own call, passed on to the function that it would have reached.
                let $real = || unsafe { transmute::<usize, Function>(REAL.load(Acquire))($($argument),*) };
                $body
            }
        })*

        fn stand_ins() -> impl Iterator<Item = (&'static str, &'static AtomicUsize, usize)> {
            [$((concat!(stringify!($name), "\0"), &$name::REAL, $name::stand_in as *const () as usize)),*]
                .into_iter()
        }
    };
}

// Those that let go come first, so that nothing is recorded unless its end will be seen.
stand_ins! {
    real;

    fn free(block: *mut c_void) -> () {
        BLOCKS.remove(block);
        real();
    }

    fn realloc(block: *mut c_void, size: usize) -> *mut c_void {
        BLOCKS.remove(block);
        real()
    }

    fn ibv_free_device_list(list: *mut *mut ibv_device) -> () {
        DEVICE_LISTS.remove(list);
        real();
    }

    fn ibv_close_device(context: *mut ibv_context) -> c_int {
        if OPENED.get() == context {
            OPENED.set(null_mut());
        }
        real()
    }

    fn malloc(size: usize) -> *mut c_void {
        BLOCKS.add(real())
    }

    fn calloc(count: usize, size: usize) -> *mut c_void {
        BLOCKS.add(real())
    }

    fn ibv_get_device_list(count: *mut c_int) -> *mut *mut ibv_device {
        DEVICE_LISTS.add(real())
    }

    fn ibv_open_device(device: *mut ibv_device) -> *mut ibv_context {
        OPENED.set(real());
        OPENED.get()
    }
}

/// # Safety
/// The caller must have just loaded the library, with `RTLD_NOW`, and must hold it.
pub(super) unsafe fn watch(file_name: &str) {
    // SAFETY: the caller's promise.
    let Some(imports) = (unsafe { Imports::of(file_name) }) else { return };
    for (name, real, stand_in) in stand_ins() {
        let name = CStr::from_bytes_with_nul(name.as_bytes()).unwrap_or_default();
        let Some(target) = imports.target(name).filter(|target| *target != stand_in) else {
            continue;
        };
        real.store(target, Release);
        // SAFETY: each passes its call on, and this library is never unloaded.
        if !unsafe { imports.redirect(name, stand_in) } {
            return;
        }
    }
}

/// The context that librdmacm has opened on this thread since the last call, and still has.
pub(super) fn take_opened() -> Option<NonNull<ibv_context>> {
    NonNull::new(OPENED.replace(null_mut()))
}

/// # Safety
/// librdmacm must have been unloaded.
pub(super) unsafe fn free_all() {
    // SAFETY: their owner is gone, and had not freed them.
    unsafe {
        DEVICE_LISTS.take_all().for_each(|list| ibv_free_device_list::stand_in(list));
        BLOCKS.take_all().for_each(|block| free::stand_in(block));
    }
}
