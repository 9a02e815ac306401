//! Builds `fixtures/go`, stripped, in each of the ways that Go can be linked.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use preload_tests::quote;

pub const FOLDER: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/go");
const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/go");

#[derive(Clone, Copy, Debug)]
pub enum Linking {
    Static,
    /// Dynamic, but with Go's own threads.
    Pie,
    Cgo,
    CgoPie,
    CgoStatic,
    CgoStaticPie,
    CgoMusl,
}

impl Linking {
    pub fn is_dynamic(self) -> bool {
        matches!(self, Self::Pie | Self::Cgo | Self::CgoPie)
    }
}

/// A `go` command.
pub struct Go {
    pub name: String,
    pub command: String,
}

impl Go {
    pub fn debian() -> Self {
        Self { name: "debian".into(), command: "/usr/bin/go".into() }
    }

    /// `release` is as in `=1.22`, or empty for the newest.
    pub fn conda(release: &str) -> Self {
        let command = format!("{}/go", from_conda(&format!("go-nocgo{release}")));
        Self { name: format!("conda{}", release.replace('=', "-")), command }
    }

    /// Returns the program's path, quoted.
    pub fn fixture(&self, linking: Linking) -> String {
        let (cgo, compiler, mode, external) = match linking {
            Linking::Static => ("0", "gcc", "exe", ""),
            Linking::Pie => ("0", "gcc", "pie", ""),
            Linking::Cgo => ("1", "gcc", "exe", ""),
            Linking::CgoPie => ("1", "gcc", "pie", ""),
            Linking::CgoStatic => ("1", "gcc", "exe", "-extldflags=-static"),
            Linking::CgoStaticPie => ("1", "gcc", "pie", "-extldflags=-static-pie"),
            Linking::CgoMusl => ("1", "musl-gcc", "exe", "-extldflags=-static"),
        };
        let path = format!("{FOLDER}/{linking:?}-{}", self.name);
        let mut build = Command::new(&self.command);
        build.current_dir(SOURCE).env("CGO_ENABLED", cgo).env("CC", compiler);
        build.args(["build", "-buildvcs=false", "-buildmode", mode, "-o", &path]);
        once(&path, build.arg(format!("-ldflags=-s -w -buildid= {external}")));
        quote(&path)
    }

    /// Builds the tests of one of Go's own packages, static. Returns their path, quoted.
    pub fn tests_of(&self, package: &str) -> String {
        let path = format!("{FOLDER}/{}-{}.test", package.replace('/', "-"), self.name);
        let mut build = Command::new(&self.command);
        build.env("CGO_ENABLED", "0").args([
            "test",
            "-c",
            "-vet=off",
            "-ldflags=-s -w",
            "-o",
            &path,
            package,
        ]);
        once(&path, &mut build);
        quote(&path)
    }
}

/// Installs a package from conda-forge, and returns the folder of its programs.
pub fn from_conda(package: &str) -> String {
    let prefix = format!("{FOLDER}/{}", package.replace('=', "-"));
    let action = if Path::new(&prefix).join("conda-meta").exists() { "install" } else { "create" };
    once(
        &prefix,
        Command::new("micromamba").args([
            action,
            "-qy",
            "-p",
            &prefix,
            "-c",
            "conda-forge",
            package,
        ]),
    );
    prefix + "/bin"
}

/// No test may find a program half written by another.
fn once(product: &str, command: &mut Command) {
    static MADE: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let mut made = MADE.lock().unwrap_or_else(PoisonError::into_inner);
    if !made.contains(product) {
        let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        assert!(
            output.status.success(),
            "{command:?}:\n{}",
            String::from_utf8_lossy(&output.stderr)
        );
        made.insert(product.into());
    }
}
