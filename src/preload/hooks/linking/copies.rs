//! Two files of this library in one process, as from `/etc/ld.so.preload` and a build folder.
//! Only one may act. The others pass every call on, and withdraw their symbols.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rsrust_os::linux::elf::{self, Object};

use crate::hooks::next::{is_glibc, is_ours};

/// Marks a copy.
#[unsafe(no_mangle)]
static RSRUST_GIVES_WAY: u8 = 0;

static IN_CHARGE: AtomicBool = AtomicBool::new(false);

pub fn is_in_charge() -> bool {
    IN_CHARGE.load(Relaxed)
}

/// The first copy acts. A copy behind libc gets no calls at all.
/// Under musl none acts, and the program's children still inherit `LD_PRELOAD`.
pub fn take_charge() -> bool {
    let first =
        elf::find_map(|object| (is_copy(object) || is_glibc(object.path)).then_some(object));
    let has_glibc = elf::find_map(|object| object.address_of(c"_rtld_global")).is_some();
    let in_charge = has_glibc && first.as_ref().is_some_and(is_ours);
    IN_CHARGE.store(in_charge, Relaxed);
    in_charge
}

fn is_copy(object: Object) -> bool {
    object.address_of(c"RSRUST_GIVES_WAY").is_some()
}
