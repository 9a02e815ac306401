//! Joins the hooks to the process: finds the real functions, then makes libc lead to the hooks.
//!
//! A plug-in opened with RTLD_DEEPBIND, and a look-up in libc's own handle, never search a
//! preloaded library. So the values of libc's dynamic symbols are rewritten; no code is patched.

mod aliases;
mod copies;

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rsrust_os::Clock;
use rsrust_os::linux::Linux;
use rsrust_os::linux::elf::{self, Object};
use rsrust_os::linux::guard::HookGuard;

use super::next::{self, is_glibc};
use super::{bypass, pin};
use super::{
    control, credentials, descriptors, epoll, fork, process, readiness, recv, select, send,
    signals, socket, splice, stdio, syscall,
};

pub use copies::is_in_charge;

type Resolve = fn(&mut dyn FnMut(&CStr, usize));

/// Every module that declares hooks.
const MODULES: &[Resolve] = &[
    aliases::resolve,
    bypass::aio::resolve,
    bypass::direct::resolve,
    control::resolve,
    credentials::resolve,
    descriptors::resolve,
    epoll::resolve,
    fork::resolve,
    fork::irregular::resolve,
    super::locking::resolve,
    process::resolve,
    process::irregular::resolve,
    readiness::resolve,
    recv::resolve,
    resolve,
    select::resolve,
    send::resolve,
    signals::resolve,
    signals::threads::resolve,
    socket::resolve,
    splice::resolve,
    stdio::resolve,
    syscall::resolve,
];

/// Common libraries define these in place of libc, and they move no bytes.
const OFTEN_REPLACED: [&CStr; 6] = [
    c"closefrom",
    c"capset",
    c"pthread_create",
    c"thrd_create",
    c"pthread_sigmask",
    c"sigprocmask",
];

static LINKED: AtomicBool = AtomicBool::new(false);
static LIBC_LEADS_HERE: AtomicBool = AtomicBool::new(false);

shims! {
    dlopen => |[path, flags, ..]| before_opening(path as _, flags as c_int);
    dlmopen => |[namespace, path, flags, _]| match namespace as libc::Lmid_t {
        libc::LM_ID_BASE => before_opening(path as _, flags as c_int),
        // The new namespace gets a libc of its own.
        _ => pin::everything(),
    };
}

/// Runs at load, or before that if an earlier constructor opens a library. Look-ups are not safe
/// in a signal handler, so all are made here.
pub fn link() {
    if LINKED.swap(true, Relaxed) {
        return;
    }
    let _guard = HookGuard::enter();
    let Some(ours) = elf::find_map(|object| Some(object).filter(next::is_ours)) else { return };
    let in_charge = copies::take_charge();
    let mut glibc = Vec::new();
    next::later(|object| {
        glibc.extend(is_glibc(object.path).then(|| (object, Vec::new())));
        None::<()>
    });
    let (mut complete, mut own_symbols) = (true, Vec::new());
    let mut each = |name: &CStr, real: usize| {
        let Some(hook) = ours.definitions(name).next() else { return };
        if !in_charge {
            return own_symbols.push(hook.removed());
        }
        // Another interposer comes after us. What it looks up must be libc's, or calls would circle.
        let is_direct = glibc.iter().any(|(object, _)| object.contains(real));
        for (object, edits) in &mut glibc {
            let current = |symbol: &elf::Symbol| symbol.is_default || symbol.address == real;
            for symbol in object.definitions(name).filter(current) {
                complete &= is_direct || OFTEN_REPLACED.contains(&name);
                edits.extend(is_direct.then(|| symbol.pointed_at(hook.address)));
            }
        }
    };
    MODULES.iter().for_each(|resolve| resolve(&mut each));
    rsrust_os::linux::blocking::resolve();
    // rustix looks the vDSO up at its first use.
    Linux::now();
    // SAFETY: a symbol with no value is passed over.
    let _ = unsafe { ours.edit(&own_symbols) };
    if in_charge {
        rsrust_os::linux::signals::find_getcontext();
        if let Some(memmove) = next::after_us(c"memmove").filter(|it| next::is_in_glibc(*it)) {
            // SAFETY: it is glibc's.
            unsafe { rsrust_os::use_memmove(memmove as _) };
        }
        // SAFETY: each hook has the contract of the function whose symbol leads to it.
        let edited = |(object, edits): &(Object, Vec<_>)| unsafe { object.edit(edits) }.is_ok();
        LIBC_LEADS_HERE.store(glibc.iter().all(edited) && complete, Relaxed);
        glibc.iter().for_each(|(object, _)| stdio::attach(*object));
    }
}

fn before_opening(path: *const c_char, flags: c_int) {
    link();
    if !path.is_null() {
        // SAFETY: the program's own string.
        let path = unsafe { CStr::from_ptr(path) };
        let reaches_libc = flags & libc::RTLD_DEEPBIND != 0 || is_glibc(path);
        let wants_liburing =
            next::file_name(path).starts_with(b"liburing") && flags & libc::RTLD_NOLOAD == 0;
        if reaches_libc && !LIBC_LEADS_HERE.load(Relaxed) || wants_liburing {
            pin::everything();
        }
    }
}
