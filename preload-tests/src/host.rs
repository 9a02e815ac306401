//! One side of a site.

use std::fs;
use std::path::{Path, PathBuf};
use std::process;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::{Command, quote};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Loopback,
    Lab,
    Remote,
}

pub struct Host {
    /// The IPv4 address at which the other side reaches this one.
    pub address: String,
    pub address6: String,
    /// Where commands start: a folder on this host, private to the test and writable by any user.
    pub folder: String,
    pub(crate) name: &'static str,
    pub(crate) place: Place,
    shell: Vec<String>,
    local_folder: PathBuf,
    jobs_started: AtomicU32,
}

impl Host {
    pub(crate) fn new(
        name: &'static str,
        place: Place,
        shell: Vec<String>,
        addresses: [&str; 2],
        local_folder: &Path,
    ) -> Self {
        let [address, address6] = addresses.map(String::from);
        let folder = format!("{}-{name}", local_folder.display());
        let (local_folder, jobs_started) = (local_folder.to_owned(), AtomicU32::new(0));
        Self { address, address6, folder, name, place, shell, local_folder, jobs_started }
    }

    /// Prepares a bash script, which stops at the first command that fails.
    pub fn sh(&self, script: impl Into<String>) -> Command<'_> {
        Command::new(self, script.into())
    }

    /// Returns the path of a key that every host gets alike.
    pub fn write_key(&self) -> String {
        self.sh("umask 077; echo 'a key that both ends hold' >shared.key").succeed();
        format!("{}/shared.key", self.folder)
    }

    /// Writes a small text file in [`Self::folder`].
    pub fn write_file(&self, name: &str, text: &str) {
        self.sh(format!("printf %s {} >{name}", quote(text))).succeed();
    }

    /// Waits until a shell condition holds.
    pub fn wait_until(&self, condition: &str) {
        self.sh(format!("until {condition}; do sleep 0.05; done")).succeed();
    }

    /// Waits until a TCP socket listens on `port`, without connecting to it.
    pub fn wait_for_listener(&self, port: u16) {
        self.wait_until(&format!("grep -qE ':{port:04X} 0+:0000 0A' /proc/net/tcp /proc/net/tcp6"));
    }

    /// The local process that runs `script` on this host.
    pub(crate) fn launcher(&self, script: &str) -> process::Command {
        let mut launcher = process::Command::new(&self.shell[0]);
        launcher.args(&self.shell[1..]).stdin(process::Stdio::null());
        match self.place {
            Place::Remote => launcher.arg(quote(script)),
            Place::Loopback | Place::Lab => launcher.arg(script),
        };
        launcher
    }

    /// A local path, less its extension, for the output of a new job.
    pub(crate) fn next_job_path(&self) -> PathBuf {
        let number = self.jobs_started.fetch_add(1, Ordering::Relaxed);
        self.local_folder.join(format!("{}{number}", self.name))
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        match self.place {
            Place::Loopback => drop(fs::remove_dir_all(&self.folder)),
            Place::Remote => drop(self.launcher(&format!("rm -rf {}", self.folder)).output()),
            // A guest's files vanish with it, and a job there is dear.
            Place::Lab => {}
        }
    }
}
