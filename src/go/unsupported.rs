//! The architectures on which no Go program is recognised.

use std::ffi::{CStr, OsStr, c_char};
use std::io;
use std::path::Path;
use std::process::Command;

use crate::{Exec, Hooks, Obstacle};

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

#[derive(Clone, Copy)]
pub struct Detour<'a>(&'a std::convert::Infallible);

impl<'a> Detour<'a> {
    /// # Safety
    /// Nothing is asked of the caller here.
    pub unsafe fn find(_exec: Exec, _library: &'a CStr) -> Option<Self> {
        None
    }

    /// # Safety
    /// Nor here.
    pub unsafe fn take<T>(
        self,
        _exec: impl FnOnce(*const c_char, *const *const c_char) -> T,
    ) -> Option<T> {
        match *self.0 {}
    }
}
