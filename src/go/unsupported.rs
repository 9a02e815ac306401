//! The architectures on which no Go program is recognised.

use std::ffi::{OsStr, c_char};
use std::io;
use std::path::Path;
use std::process::Command;

use crate::{Hooks, Obstacle};

pub fn recognise(_program: &Path) -> Result<(), Obstacle> {
    Err(Obstacle::Architecture)
}

pub fn attach(_hooks: Hooks) {}

pub fn launcher(_program: &Path, _preload: &OsStr) -> io::Result<Command> {
    Err(io::ErrorKind::Unsupported.into())
}

/// # Safety
/// Nothing is asked of the caller here.
pub unsafe fn before_main(_arguments: *const *const c_char, _environment: *const *const c_char) {}
