//! Passes a Go program's system calls to the library, on a stack and a thread that libc can use.

mod dispatch;
mod patch;
mod process;
mod reexec;
mod signals;
mod stacks;
mod tls;
mod vforks;

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use process::Process;
use reexec::Relauncher;
use tls::Libc;

use super::handover::Handover;
use super::recognition::{Loaded, Program, Site};
use super::sys;
use crate::{Hooks, Obstacle};

/// Patches this process's program if it is Go. Call it once, from a constructor. It changes errno.
pub fn attach(hooks: Hooks) {
    let handover = Handover::find();
    let loaded = Loaded::find(handover)
        .filter(|own| handover.is_some() || own.looks_like_go(hooks.may_be_defined));
    if let Some(loaded) = loaded
        && let Err(obstacle) = redirect(&loaded, handover, hooks)
        // A setuid program's caller must not choose a file for it to write.
        && sys::auxiliary(libc::AT_SECURE) == 0
    {
        // SAFETY: the kernel's C string, on the first stack.
        let path = unsafe { CStr::from_ptr(sys::auxiliary(libc::AT_EXECFN) as _) };
        crate::record(Path::new(OsStr::from_bytes(path.to_bytes())), &obstacle);
    }
}

fn redirect(
    loaded: &Loaded,
    handover: Option<&'static Handover>,
    hooks: Hooks,
) -> Result<(), Obstacle> {
    let image = loaded.image();
    let program = Program::find(&image)?;
    Process {
        hooks,
        libc: Libc::recognise().ok_or(Obstacle::ThreadLayout)?,
        has_static_libc: image.has_static_libc,
        relauncher: handover.and_then(Relauncher::new),
        confined: false.into(),
    }
    .publish();
    let target =
        |site: &Site| if site.in_c { dispatch::from_c } else { dispatch::from_go } as usize;
    // SAFETY: a library's constructor runs before any code of the program.
    unsafe { patch::apply(program, target) }.map_err(Obstacle::Patching)
}
