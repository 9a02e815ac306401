//! A private network, with its own counters, and a private process table, which ends with the test.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use rustix::process::geteuid;

/// Process 1 waits for the end of its input, so everything inside dies even if the test is killed.
const INIT: &str = "PATH=$PATH:/usr/sbin:/sbin ip link set lo up && echo ready && read";

pub(crate) struct Namespace {
    holder: Child,
}

impl Namespace {
    pub(crate) fn create() -> Self {
        let mut unshare = Command::new("unshare");
        if !geteuid().is_root() {
            unshare.args(["--map-current-user", "--keep-caps"]);
        }
        let mut holder = unshare
            .args(["--net", "--pid", "--fork", "--mount-proc", "bash", "-c", INIT])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("start unshare");
        let mut greeting = String::new();
        let output = holder.stdout.take().expect("piped output");
        BufReader::new(output).read_line(&mut greeting).expect("read from unshare");
        let namespace = Self { holder };
        assert_eq!(greeting, "ready\n", "no network namespace: allow user namespaces, or be root");
        namespace
    }

    /// The start of a command line that runs its last argument as a script inside.
    pub(crate) fn shell(&self) -> Vec<String> {
        let holder = self.holder.id();
        let user = if geteuid().is_root() { "" } else { "--user --preserve-credentials" };
        let pid = format!("--pid=/proc/{holder}/ns/pid_for_children");
        format!("nsenter --target {holder} {user} --net --mount {pid} bash -c")
            .split_whitespace()
            .map(String::from)
            .collect()
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // `wait` closes the input first.
        let _ = self.holder.wait();
    }
}
