//! The folder in which containers meet.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use anyhow::{Context, ensure};
use rsrust_shm::folder;
use rustix::fs::{Access, access};

use super::Findings;

const CHECK: &str = "rendezvous";

pub fn check(path: &Path, findings: &mut Findings) {
    if let Err(error) = check_kernel() {
        let remedy = "Lanes between containers need Linux 5.14, and the default of each.";
        findings.fail(CHECK, format_args!("{error:#}"), remedy);
    }
    match check_folder(path) {
        Ok(()) => findings.fine(CHECK, path.display()),
        Err(error) => findings.fail(
            CHECK,
            format_args!("{}: {error:#}", path.display()),
            "Make it a folder that this user may write to, of mode 1777 or 0770.",
        ),
    }
}

fn check_kernel() -> anyhow::Result<()> {
    folder::namespace_of(UnixDatagram::unbound()?).context("no SO_NETNS_COOKIE")?;
    for (name, default) in [("tcp_timestamps", "1"), ("ip_default_ttl", "64")] {
        let value = fs::read_to_string(format!("/proc/sys/net/ipv4/{name}")).context(name)?;
        ensure!(value.trim() == default, "net.ipv4.{name} is {}, not {default}", value.trim());
    }
    Ok(())
}

fn check_folder(path: &Path) -> anyhow::Result<()> {
    access(path, Access::WRITE_OK | Access::EXEC_OK)?;
    let namespace = folder::namespace_of(UnixDatagram::unbound()?).unwrap_or_default();
    folder::lease(path, namespace).map(drop).map_err(|failure| anyhow::Error::msg(failure.cause()))
}
