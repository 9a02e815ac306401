//! Two files of this library in one process, as from `/etc/ld.so.preload` and a build folder.
//! Only one may act. The others pass every call on, and withdraw their symbols.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rsrust_os::linux::elf::{self, Object};

use crate::hooks::next::{is_glibc, is_ours, later};

/// Marks the copies that know how to give way.
#[unsafe(no_mangle)]
static RSRUST_GIVES_WAY: u8 = 0;

static IN_CHARGE: AtomicBool = AtomicBool::new(false);

pub fn is_in_charge() -> bool {
    IN_CHARGE.load(Relaxed)
}

/// The first copy acts, unless one cannot give way. A copy behind libc gets no calls at all.
/// Under musl none acts, and the program's children still inherit `LD_PRELOAD`.
pub fn take_charge() -> bool {
    let first =
        elf::find_map(|object| (is_copy(object) || is_glibc(object.path)).then_some(object));
    let is_stubborn =
        |object: Object| is_copy(object) && object.address_of(c"RSRUST_GIVES_WAY").is_none();
    let has_glibc = elf::find_map(|object| object.address_of(c"_rtld_global")).is_some();
    let in_charge = has_glibc
        && first.as_ref().is_some_and(is_ours)
        && later(|object| is_stubborn(object).then_some(())).is_none();
    IN_CHARGE.store(in_charge, Relaxed);
    in_charge
}

/// Version 0.1 has no mark, but nothing else hooks all of these.
fn is_copy(object: Object) -> bool {
    let hooks =
        [c"sockatmark", c"__vdprintf_chk", c"posix_spawn_file_actions_adddup2", c"setfsgid"];
    hooks.iter().all(|name| object.address_of(name).is_some()) && !is_glibc(object.path)
}
