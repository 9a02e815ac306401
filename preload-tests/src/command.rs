//! A shell script with its environment and time limit.

use std::env;
use std::fmt::Display;
use std::time::Duration;

use crate::host::Place;
use crate::paths::older_library;
use crate::{Host, Job, Output, built};

const LIBRARY: &str = "librsrust.so";

/// The same on every host: Debian's programs, whatever version managers the user has.
const PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/bin";

/// Quotes one word for the shell.
pub fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

#[must_use = "nothing runs until `start`, `run` or `succeed`"]
pub struct Command<'host> {
    host: &'host Host,
    script: String,
    variables: Vec<String>,
    library: Option<String>,
    unprivileged: bool,
    limit: Duration,
}

impl<'host> Command<'host> {
    pub(crate) fn new(host: &'host Host, script: String) -> Self {
        let limit = Duration::from_secs(if host.place == Place::Lab { 360 } else { 90 });
        Self { host, script, variables: Vec::new(), library: None, unprivileged: false, limit }
    }

    /// Preloads the library into every program that the script starts.
    ///
    /// `RSRUST_LOG` is passed on from the test's own environment, for debugging.
    pub fn preload(self) -> Self {
        self.preload_if(true)
    }

    pub fn preload_if(self, preloaded: bool) -> Self {
        Self { library: preloaded.then(|| built(LIBRARY)), ..self }
    }

    /// Preloads the library of the last release.
    pub fn preload_older(self) -> Self {
        Self { library: Some(older_library()), ..self }
    }

    /// Preloads with `RSRUST_MODE=eager`.
    pub fn eager(self) -> Self {
        self.preload().env("RSRUST_MODE", "eager")
    }

    pub fn env(mut self, name: &str, value: impl Display) -> Self {
        self.variables.push(format!("{name}={}", quote(&value.to_string())));
        self
    }

    /// Runs as `nobody` where the script would otherwise run as root.
    pub fn unprivileged(self) -> Self {
        Self { unprivileged: true, ..self }
    }

    /// Replaces the default limit: 90 s, or 360 s in the lab.
    pub fn time_limit(self, limit: Duration) -> Self {
        Self { limit, ..self }
    }

    pub fn start(self) -> Job<'host> {
        Job::start(self.host, &self.supervised(), self.script, self.limit)
    }

    pub fn run(self) -> Output {
        self.start().wait()
    }

    /// Runs the script, asserts that it succeeded, and returns its standard output.
    #[track_caller]
    pub fn succeed(self) -> String {
        self.run().success()
    }

    /// Prints the id of a new process group, runs the script in it, and kills what it leaves behind.
    fn supervised(&self) -> String {
        let folder = &self.host.folder;
        let mut setup = format!("[[ -d {folder} ]] || mkdir -pm 777 {folder}; cd {folder}");
        let mut variables = vec![format!("PATH={PATH} LC_ALL=C.UTF-8")];
        let mut library = quote(self.library.as_deref().unwrap_or_default());
        let mut switch_user = "";
        if self.unprivileged {
            setup += "; ((EUID)) || nobody='setpriv --reuid 65534 --regid 65534 --clear-groups'";
            switch_user = "$nobody";
        }
        if self.unprivileged && self.library.is_some() {
            // The build may be under a home folder that other users cannot enter.
            setup += &format!("; [[ -f {LIBRARY} ]] || {{ cp {library} $$ && mv $$ {LIBRARY}; }}");
            library = format!("{folder}/{LIBRARY}");
        }
        if self.library.is_some() {
            variables.push(format!("LD_PRELOAD={library}"));
            variables
                .extend(env::var("RSRUST_LOG").map(|log| format!("RSRUST_LOG={}", quote(&log))));
        }
        variables.extend_from_slice(&self.variables);
        let script = quote(&format!("export {}\n{}", variables.join(" "), self.script));
        let seconds = self.limit.as_secs();
        format!(
            "{setup}
            (echo $BASHPID; exec timeout -k 2 {seconds} {switch_user} bash -eo pipefail -c {script}) &
            wait $! 2>/dev/null; status=$?
            kill -KILL -- -$! 2>/dev/null; exit $status"
        )
    }
}
