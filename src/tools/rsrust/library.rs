//! Finding librsrust.so, and having the dynamic loader preload it.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, bail, ensure};

pub const FILE_NAME: &str = "librsrust.so";

/// Looks relative to this command, so that a build folder and any installation prefix both work
/// and never mix releases.
pub fn find(named: Option<&Path>) -> anyhow::Result<PathBuf> {
    if let Some(path) = named {
        let found = path.canonicalize().with_context(|| format!("--library {}", path.display()))?;
        ensure!(found.is_file(), "--library {}: not a file", path.display());
        return Ok(found);
    }
    let command = env::current_exe().context("cannot tell where this command is installed")?;
    let folder = command.parent().unwrap_or(&command);
    let multiarch = format!("../lib/{}-linux-gnu", env::consts::ARCH);
    let places = [".", &multiarch, "../lib64", "../lib"];
    let found =
        places.iter().find_map(|place| folder.join(place).join(FILE_NAME).canonicalize().ok());
    found.with_context(|| {
        format!("found no {FILE_NAME} in {} or its ../lib; install it there", folder.display())
    })
}

/// Adds the library after whatever is preloaded already: sanitizers insist on coming first.
pub fn preload(command: &mut Command, library: &Path) -> anyhow::Result<()> {
    let bytes = library.as_os_str().as_bytes();
    if bytes.contains(&b':') {
        bail!("the dynamic loader cannot take a path with a colon: {}", library.display());
    }
    let entry = entry(library);
    if let Some(folder) = library.parent().filter(|_| entry != library) {
        let rest = env::var_os("LD_LIBRARY_PATH").filter(|rest| !rest.is_empty());
        let folders: Vec<_> = [folder.as_os_str()].into_iter().chain(rest.as_deref()).collect();
        command.env("LD_LIBRARY_PATH", folders.join(OsStr::new(":")));
    }
    let mut entries = already_preloaded();
    entries.retain(|other| Path::new(other).file_name() != Some(OsStr::new(FILE_NAME)));
    entries.push(entry.into());
    command.env("LD_PRELOAD", entries.join(OsStr::new(":")));
    Ok(())
}

/// The library's name in `LD_PRELOAD`. That is also split at spaces, but the search path is not.
pub fn entry(library: &Path) -> &OsStr {
    let path = library.as_os_str();
    library.file_name().filter(|_| path.as_bytes().contains(&b' ')).unwrap_or(path)
}

pub fn already_preloaded() -> Vec<OsString> {
    let list = env::var_os("LD_PRELOAD").unwrap_or_default();
    let entries = list.as_bytes().split(|byte| b": ".contains(byte)).filter(|e| !e.is_empty());
    entries.map(|entry| OsStr::from_bytes(entry).into()).collect()
}
