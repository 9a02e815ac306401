//! Finds the function that a hook stands in front of.

use std::ffi::{CStr, c_int};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rsrust_os::linux::elf::{self, Object};
use rsrust_os::linux::raw;

/// Before version 2.34, glibc's functions were spread over these.
const GLIBC: [&str; 5] = ["libc.so", "libpthread.so", "libdl.so", "librt.so", "libutil.so"];

pub struct Next {
    pub name: &'static CStr,
    address: AtomicUsize,
}

impl Next {
    pub const fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicUsize::new(0) }
    }

    #[inline]
    pub fn get(&self) -> Option<usize> {
        Some(self.address.load(Relaxed)).filter(|address| *address != 0)
    }

    /// The first answer stands, since libc's symbols lead back to us once the library has loaded.
    pub fn set(&self, address: usize) -> usize {
        self.address.compare_exchange(0, address, Relaxed, Relaxed).err().unwrap_or(address)
    }

    /// Before glibc 2.36 the loader gives the oldest version, where a program would be linked with
    /// the default one.
    #[inline(never)]
    pub fn find(&self) -> Option<usize> {
        let found = after_us(self.name)?;
        let owner = later(|object| Some(object).filter(|object| object.contains(found)));
        match owner {
            Some(glibc) if is_glibc(glibc.path) => glibc.address_of(self.name).or(Some(found)),
            Some(_) => Some(found),
            // An earlier preload wraps dlsym, and so searches from its own place: it has found us.
            None => later(|object| object.address_of(self.name)),
        }
    }

    /// As [`Self::find`], or in a library that a plug-in has brought along, which then stays loaded.
    pub fn function(&self) -> Option<usize> {
        self.get().or_else(|| {
            let found = self.find().or_else(|| {
                let (path, address) =
                    later(|object| Some((object.path, object.address_of(self.name)?)))?;
                let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
                // glibc stays anyway, and our hook would take opening it for the program's doing.
                if !is_glibc(path) {
                    // SAFETY: the path is a C string, and nothing new is loaded.
                    unsafe { libc::dlopen(path.as_ptr(), flags) };
                }
                Some(address)
            });
            Some(self.set(found?))
        })
    }
}

/// By any object but this library.
pub fn may_be_defined(name: &CStr) -> bool {
    elf::find_map(|object| (!is_ours(&object) && object.may_define(name)).then_some(())).is_some()
}

pub fn after_us(name: &CStr) -> Option<usize> {
    // To word its message for a failure, the loader would start the program's malloc.
    may_be_defined(name).then_some(())?;
    // SAFETY: the name is a C string. A failure leaves a message, which the program must not find.
    unsafe {
        let address = libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) as usize;
        (address != 0).then_some(address).or_else(|| {
            libc::dlerror();
            None
        })
    }
}

/// Searches the objects that were loaded after this library.
pub fn later<T>(mut visit: impl FnMut(Object) -> Option<T>) -> Option<T> {
    let mut passed = false;
    elf::find_map(|object| {
        let found = if passed { visit(object) } else { None };
        passed |= is_ours(&object);
        found
    })
}

pub fn is_ours(object: &Object) -> bool {
    object.contains(no_function())
}

pub fn file_name(path: &CStr) -> &[u8] {
    path.to_bytes().rsplit(|byte| *byte == b'/').next().unwrap_or_default()
}

pub fn is_glibc(path: &CStr) -> bool {
    GLIBC.iter().any(|name| file_name(path).starts_with(name.as_bytes()))
}

pub fn is_in_glibc(address: usize) -> bool {
    later(|object| object.contains(address).then(|| is_glibc(object.path))) == Some(true)
}

/// What a libc function returns when it fails.
pub trait Failure {
    const VALUE: Self;
}

impl Failure for () {
    const VALUE: Self = ();
}

impl Failure for c_int {
    const VALUE: Self = -1;
}

impl Failure for i64 {
    const VALUE: Self = -1;
}

impl Failure for isize {
    const VALUE: Self = -1;
}

impl Failure for usize {
    const VALUE: Self = libc::SIG_ERR;
}

impl<T> Failure for *mut T {
    const VALUE: Self = std::ptr::null_mut();
}

/// Answers as glibc's stubs do for what the system lacks.
pub fn unsupported<T: Failure>() -> T {
    raw::set_errno(libc::ENOSYS);
    T::VALUE
}

/// The address of a function that takes anything and is [`unsupported`].
pub fn no_function() -> usize {
    extern "C" fn fail() -> isize {
        unsupported()
    }
    fail as *const () as usize
}
