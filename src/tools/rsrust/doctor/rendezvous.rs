//! The folder in which containers meet.

use std::path::Path;

use rsrust_shm::folder;
use rustix::fs::{Access, access};

use super::Findings;

const CHECK: &str = "rendezvous";

pub fn check(path: &Path, findings: &mut Findings) {
    match check_folder(path) {
        Ok(()) => findings.fine(CHECK, path.display()),
        Err(error) => findings.fail(
            CHECK,
            format_args!("{}: {error:#}", path.display()),
            "Make it a folder that this user may write to, of mode 1777 or 0770.",
        ),
    }
}

fn check_folder(path: &Path) -> anyhow::Result<()> {
    access(path, Access::WRITE_OK | Access::EXEC_OK)?;
    folder::sweep(path).map_err(|failure| anyhow::Error::msg(failure.cause()))
}
