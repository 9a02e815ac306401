//! Builds C on this machine, since that is slow in a guest.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::{fs, process};

use crate::paths::target;

/// Returns the path of the result, which follows the source: a guest caches a file by its name.
pub fn compile(name: &str, source: &str, flags: &[&str]) -> String {
    let mut hasher = DefaultHasher::new();
    source.hash(&mut hasher);
    let path = format!("{}/tmp/{name}-{:x}", target().display(), hasher.finish());
    let file = format!("{path}.c");
    fs::write(&file, source).expect("write the source");
    let mut cc = process::Command::new("cc");
    cc.args(["-Wall", "-Werror", &file, "-o", &path]).args(flags);
    assert!(cc.status().expect("start cc").success());
    path
}
