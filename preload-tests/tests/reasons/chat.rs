//! One connection between two runs of `chat.py`, and what each end's summary says of it.

use preload_tests::{Command, Fabric, Site, built, quote};

/// How to run one end. By default it is preloaded and does nothing odd.
#[derive(Clone, Copy, Default)]
pub struct End<'a> {
    pub plain: bool,
    /// Shell commands to run first.
    pub before: &'a str,
    /// A command that runs the launcher.
    pub under: &'a str,
    /// A round, and Python to run before it, in which `stream` is the socket.
    pub action: Option<(u32, &'a str)>,
}

impl<'a> End<'a> {
    pub const USUAL: Self = Self { plain: false, before: "", under: "", action: None };
    pub const PLAIN: Self = Self { plain: true, ..Self::USUAL };

    pub fn after(before: &'a str) -> Self {
        Self { before, ..Self::USUAL }
    }

    pub fn doing(round: u32, python: &'a str) -> Self {
        Self { action: Some((round, python)), ..Self::USUAL }
    }
}

pub struct Summaries {
    pub client: Summary,
    pub server: Summary,
}

pub fn chat(site: &Site, rounds: u32, client: End<'_>, server: End<'_>) -> Summaries {
    let (port, address) = (site.free_port(), &site.a.address);
    let command = |role: &str, end: End<'_>| -> Command<'_> {
        let host = if role == "client" { &site.b } else { &site.a };
        host.write_file("chat.py", include_str!("../fixtures/chat.py"));
        let launcher = if end.plain { String::new() } else { quote(&built("rsrust")) + " run -s" };
        let chat = format!("python3 chat.py {role} {address} {port} a {rounds}");
        let (round, action) = end.action.unwrap_or((u32::MAX, ""));
        let command = host.sh(format!("{}\n{} {launcher} {chat}", end.before, end.under));
        let pause = if site.fabric == Fabric::Rdma { 0.02 } else { 0.0 };
        command.env("ACTION_ROUND", round).env("ACTION", action).env("PAUSE", pause)
    };
    let server = command("server", server).start();
    site.a.wait_for_listener(port);
    let [client, server] = [command("client", client).run(), server.wait()].map(|output| {
        assert_eq!(output.status, 0, "{output}");
        Summary(words(&output.stderr))
    });
    Summaries { client, server }
}

fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

pub struct Summary(pub String);

impl Summary {
    /// Asserts that the reason is ranked first, and that its text holds these words.
    #[track_caller]
    pub fn blames(&self, reason: &str, cause: &str, remedy: &str) {
        self.entry_says(self.0.split("On TCP: ").nth(1), reason, [cause, remedy]);
    }

    /// The same, at any rank.
    #[track_caller]
    pub fn mentions(&self, reason: &str, cause: &str, remedy: &str) {
        let entry = self.0.split("On TCP: ").find(|entry| entry.contains(&format!("{reason}: ")));
        self.entry_says(entry, reason, [cause, remedy]);
    }

    #[track_caller]
    pub fn blames_the_peer(&self) {
        self.blames("peer-left", "The peer went back to TCP", "at the other end");
    }

    #[track_caller]
    pub fn blames_silence(&self) {
        self.blames("plain-peer", "cannot use it", "on that side");
    }

    #[track_caller]
    fn entry_says(&self, entry: Option<&str>, reason: &str, parts: [&str; 2]) {
        let entry = entry.filter(|entry| entry.contains(&format!("{reason}: ")));
        let is_complete = entry.is_some_and(|entry| parts.iter().all(|part| entry.contains(part)));
        assert!(is_complete, "expected {reason} with {parts:?} in: {}", self.0);
    }
}
