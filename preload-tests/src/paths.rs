//! Where the repository and its release build are.

use std::env;
use std::path::{Path, PathBuf};

pub(crate) fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this crate is inside the repository")
}

pub(crate) fn target() -> PathBuf {
    repository().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// The library of the last release, which `scripts/test` builds.
pub(crate) fn older_library() -> String {
    let default = || target().join("older-release/librsrust.so");
    let path = env::var_os("RSRUST_TEST_OLDER_LIBRARY").map_or_else(default, PathBuf::from);
    assert!(path.exists(), "{} is missing: run `scripts/test --build`", path.display());
    path.display().to_string()
}

/// The path, on every host, of a file from `cargo build --release`, such as `rstream`.
pub fn built(name: &str) -> String {
    let path = target().join("release").join(name);
    assert!(path.exists(), "{} is missing: run `cargo build --release`", path.display());
    path.display().to_string()
}
