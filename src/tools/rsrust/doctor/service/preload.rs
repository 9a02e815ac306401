//! Whether a unit preloads the library, and lets the loader map it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::{DropIn, Environment, Unit};
use crate::library;

const CHECK: &str = "preload";
const REINSTALL: &str =
    "Install the package, or run `scripts/install /usr/local`, and name that copy.";

pub fn check(unit: &Unit, environment: &Environment, drop_in: &mut DropIn<'_>) {
    let list = environment.get(OsStr::new("LD_PRELOAD")).cloned().unwrap_or_default();
    let list = list.to_string_lossy();
    let mut entries: Vec<_> = list.split([':', ' ']).filter(|entry| !entry.is_empty()).collect();
    let named = entries.iter().map(Path::new).find(|path| path.ends_with(library::FILE_NAME));
    let path = match library::find(named.filter(|path| path.is_absolute())) {
        Ok(path) => path,
        Err(error) => return drop_in.findings.fail(CHECK, format_args!("{error:#}"), REINSTALL),
    };
    let shown = path.display().to_string();
    if named.is_some() {
        drop_in.findings.fine(CHECK, format_args!("LD_PRELOAD={list}"));
    } else {
        entries.push(&shown);
        let line = format_args!("Environment=LD_PRELOAD={}", entries.join(":"));
        drop_in.require(CHECK, "the unit does not preload the library", line);
    }
    check_reach(unit, &path, drop_in);
}

fn check_reach(unit: &Unit, library: &Path, drop_in: &mut DropIn<'_>) {
    // The depth of the longest path under `key` that holds the library.
    let depth = |key: &str| {
        let paths = unit.words(key).into_iter().map(|word| {
            let path = word.trim_start_matches(['-', '+']).split(':').next().unwrap_or_default();
            Path::new(path).canonicalize().unwrap_or_else(|_| PathBuf::from(path))
        });
        paths.filter(|path| library.starts_with(path)).map(|path| path.iter().count()).max()
    };
    let is_under = |folders: &[&str]| folders.iter().any(|folder| library.starts_with(folder));
    let is_bound = depth("BindReadOnlyPaths").or(depth("BindPaths")).is_some();
    let (shown, home) = (library.display(), unit.value("ProtectHome"));
    let in_home = unit.is_on("ProtectHome")
        && home != Some("read-only")
        && is_under(&["/home", "/root", "/run/user"]);

    // Nothing can be mounted inside a folder that is made inaccessible.
    if in_home && home != Some("tmpfs") || depth("InaccessiblePaths").is_some() {
        let text = format_args!("ProtectHome= or InaccessiblePaths= hides {shown}");
        return drop_in.findings.fail(CHECK, text, REINSTALL);
    }
    let private_tmp = unit.is_on("PrivateTmp") || unit.is_on("DynamicUser");
    if !is_bound
        && (in_home
            || private_tmp && is_under(&["/tmp", "/var/tmp"])
            || depth("TemporaryFileSystem").is_some()
            || unit.value("RootDirectory").or(unit.value("RootImage")).is_some())
    {
        let text = format_args!("the service's own file system does not show {shown}");
        drop_in.require(CHECK, text, format_args!("BindReadOnlyPaths={shown}"));
    }
    if depth("NoExecPaths") > depth("ExecPaths") {
        let text = format_args!("NoExecPaths= keeps the loader from mapping {shown}");
        drop_in.require(CHECK, text, format_args!("ExecPaths={shown}"));
    }
}
