//! A running script, and what it leaves.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Child;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use crate::Host;

const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// How long past a job's limit we wait for its host, which enforces the limit, to say so.
const GRACE: Duration = Duration::from_secs(30);

/// The status of a job that ran out of time, as `timeout` gives it.
const TIMED_OUT: i32 = 124;

/// A script in a process group of its own, killed on drop. A failing test prints its output.
pub struct Job<'host> {
    host: &'host Host,
    script: String,
    launcher: Child,
    path: PathBuf,
    deadline: Instant,
    collected: bool,
}

impl<'host> Job<'host> {
    pub(crate) fn start(host: &'host Host, wrapped: &str, script: String, limit: Duration) -> Self {
        let path = host.next_job_path();
        let [stdout, stderr] = ["out", "err"]
            .map(|stream| File::create(path.with_extension(stream)).expect("create a log"));
        let launcher =
            host.launcher(wrapped).stdout(stdout).stderr(stderr).spawn().expect("start a job");
        let deadline = Instant::now() + limit + GRACE;
        Self { host, script, launcher, path, deadline, collected: false }
    }

    /// Waits until `text` appears on standard output or standard error.
    #[track_caller]
    pub fn wait_for_output(&mut self, text: &str) {
        let appeared =
            self.poll_until(|job| job.read("out").contains(text) || job.read("err").contains(text));
        assert!(appeared, "`{}` ended without printing {text:?}", self.script);
    }

    /// Sends a signal, such as `STOP`, to all the job's processes.
    pub fn signal(&mut self, name: &str) {
        self.poll_until(|job| job.read("out").contains('\n'));
        if let (None, Some((group, _))) = (self.status(), self.read("out").split_once('\n')) {
            let _ = self.host.launcher(&format!("kill -{name} -- -{group}")).output();
        }
    }

    pub fn is_running(&mut self) -> bool {
        self.status().is_none()
    }

    pub fn wait(mut self) -> Output {
        self.poll_until(|_| false);
        self.collected = true;
        self.output()
    }

    /// Sends SIGTERM, and waits.
    pub fn stop(mut self) -> Output {
        self.signal("TERM");
        self.wait()
    }

    /// Returns false if the job ends first.
    fn poll_until(&mut self, condition: impl Fn(&Self) -> bool) -> bool {
        loop {
            let ended = !self.is_running() || Instant::now() > self.deadline;
            let holds = condition(self);
            if holds || ended {
                return holds;
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    fn status(&mut self) -> Option<i32> {
        self.launcher.try_wait().expect("poll a job").map(|status| status.code().unwrap_or(-1))
    }

    fn read(&self, stream: &str) -> String {
        let bytes = fs::read(self.path.with_extension(stream)).expect("read a log");
        String::from_utf8_lossy(&bytes).into_owned()
    }

    fn output(&mut self) -> Output {
        Output {
            status: self.status().unwrap_or(TIMED_OUT),
            stdout: self.read("out").split_once('\n').unwrap_or_default().1.to_owned(),
            stderr: self.read("err"),
            title: format!("`{}` on {}", self.script, self.host.name),
        }
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        if self.is_running() {
            self.signal("KILL");
            self.deadline = Instant::now() + GRACE;
            self.poll_until(|_| false);
            let _ = self.launcher.kill();
            let _ = self.launcher.wait();
        }
        if thread::panicking() && !self.collected {
            eprintln!("{}", self.output());
        }
    }
}

pub struct Output {
    /// As the shell gives it: 128 plus the signal for a killed script, and 124 for one out of time.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    title: String,
}

impl Output {
    /// Asserts that the script succeeded, and returns its standard output.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.status == 0, "{self}");
        self.stdout
    }

    /// The same, and asserts that standard error is empty unless the test runs under `RSRUST_LOG`.
    #[track_caller]
    pub fn quiet_success(self) -> String {
        assert!(self.stderr.is_empty() || std::env::var_os("RSRUST_LOG").is_some(), "{self}");
        self.success()
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status {
            TIMED_OUT => writeln!(f, "{} ran out of time", self.title)?,
            status => writeln!(f, "{} ended with status {status}", self.title)?,
        }
        write!(f, "--- stdout\n{}--- stderr\n{}", self.stdout, self.stderr)
    }
}
