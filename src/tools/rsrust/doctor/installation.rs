//! The library, the settings and the key.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rsrust_settings::{HOST_SWITCH, Key, Problem, Settings};

use super::Findings;
use crate::config::unknown_variables;
use crate::library;

pub fn check_settings(settings: &Settings, problems: &[Problem], findings: &mut Findings) {
    for problem in problems {
        findings.fail("settings", problem, "Mend it: until then every connection stays on TCP.");
    }
    for name in unknown_variables() {
        findings.warn("settings", format_args!("{name} is not a setting"), "Check its spelling.");
    }
    if !problems.is_empty() {
        return;
    }
    if settings.is_off() {
        let text = format_args!("the mode is off, from {}", settings.origin(Key::Mode));
        findings.warn("settings", text, "Remove that setting to use lanes.");
    } else {
        findings.fine("settings", settings.describe());
    }
    if Path::new(HOST_SWITCH).exists() {
        let text = format_args!("{HOST_SWITCH} keeps every program on TCP");
        findings.warn("switch", text, "`rsrust on --host` removes it.");
    }
}

pub fn check_library(findings: &mut Findings) -> Option<PathBuf> {
    let remedy = "Install the package or run scripts/install; in a clone, `cargo build --release`.";
    let path = library::find(None).map_err(|error| findings.fail("library", error, remedy)).ok()?;
    findings.fine("library", path.display());
    Some(path)
}

pub fn check_key(settings: &Settings, findings: &mut Findings) {
    let is_public = |path: &Path| path.metadata().is_ok_and(|file| file.mode() & 0o006 != 0);
    match &settings.key_file {
        None => findings.fine("key", "none; a lane is proved by its connection alone"),
        Some(path) if is_public(path) => findings.warn(
            "key",
            format_args!("{} is open to every user", path.display()),
            "Run `chmod o-rw` on it, and give it to the service's user or group.",
        ),
        Some(path) if settings.secret().is_some() => findings.fine("key", path.display()),
        // Already reported as a bad setting.
        Some(_) => {}
    }
}
