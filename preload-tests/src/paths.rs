//! Where the repository and its release build are.

use std::env;
use std::path::{Path, PathBuf};

pub(crate) fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this crate is inside the repository")
}

/// The path, on every host, of a file from `cargo build --release`, such as `rstream`.
pub fn built(name: &str) -> String {
    let target = env::var_os("CARGO_TARGET_DIR").map_or_else(|| "target".into(), PathBuf::from);
    let path = repository().join(target).join("release").join(name);
    assert!(path.exists(), "{} is missing: run `cargo build --release`", path.display());
    path.display().to_string()
}
