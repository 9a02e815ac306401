//! Starts the `stress` program on both hosts, and reads what it prints.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use preload_tests::{Command, Host, Job, Site, built, compile, quote};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Server,
    Client,
}

impl Role {
    pub const BOTH: [Self; 2] = [Self::Server, Self::Client];

    pub fn other(self) -> Self {
        Self::BOTH[1 - self as usize]
    }
}

/// The `NAME=VALUE` words of an output.
pub type Figures = BTreeMap<String, u64>;

pub fn figures(output: &str) -> Figures {
    let pairs = output.split_whitespace().filter_map(|word| word.split_once('='));
    pairs.map(|(name, value)| (name.to_owned(), value.parse().expect("a number"))).collect()
}

/// Two hosts on which any user can run `./stress`, and the address at which they meet.
#[derive(Clone, Copy)]
pub struct Stage<'site> {
    pub site: &'site Site,
    hosts: [&'site Host; 2],
    address: &'site str,
    port: u16,
}

impl<'site> Stage<'site> {
    pub fn new(site: &'site Site) -> Self {
        Self::between(site, [&site.a, &site.b], &site.a.address)
    }

    /// Both ends on the first host.
    pub fn on_loopback(site: &'site Site) -> Self {
        Self::between(site, [&site.a; 2], "127.0.0.1")
    }

    fn between(site: &'site Site, hosts: [&'site Host; 2], address: &'site str) -> Self {
        for host in hosts {
            host.sh(format!("cp {} .", quote(&built("stress")))).succeed();
        }
        Self { site, hosts, address, port: site.free_port() }
    }

    pub fn with_new_port(self) -> Self {
        Self { port: self.site.free_port(), ..self }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn host(&self, role: Role) -> &'site Host {
        self.hosts[role as usize]
    }

    /// The shell commands in `before` run first.
    pub fn command(
        &self,
        role: Role,
        before: &str,
        command: &str,
        arguments: &str,
    ) -> Command<'site> {
        let (word, Self { address, port, .. }) = (["server", "client"][role as usize], self);
        self.host(role)
            .sh(format!("{before}\n./stress {command} {word} {address}:{port} {arguments}"))
    }

    /// Builds `tamper.c` for one host. The result, given as `before`, puts it under the library.
    pub fn build_tamper(&self, role: Role) -> &'static str {
        static BUILT: LazyLock<String> =
            LazyLock::new(|| compile("tamper", include_str!("tamper.c"), &["-shared", "-fPIC"]));
        self.host(role).sh(format!("cp {} tamper.so", quote(&BUILT))).succeed();
        "LD_PRELOAD+=:$PWD/tamper.so"
    }
}

/// A checked two-way stream, which runs until it is told to finish.
pub struct Stream<'site> {
    stage: Stage<'site>,
    name: String,
    ends: [Job<'site>; 2],
}

impl<'site> Stream<'site> {
    /// Both ends preloaded, and the stream on its lane.
    pub fn on_lane(stage: Stage<'site>) -> Self {
        let stream = Self::start(stage, Role::Client, "", Command::preload, Command::preload);
        stream.wait_for_path("lane");
        stream
    }

    /// The end in `role` runs `before` and is prepared by `own`, and its peer by `other`.
    pub fn start(
        stage: Stage<'site>,
        role: Role,
        before: &str,
        own: impl FnOnce(Command<'site>) -> Command<'site>,
        other: impl FnOnce(Command<'site>) -> Command<'site>,
    ) -> Self {
        let names = stage.site.free_port();
        let command = |role, before| {
            stage
                .command(role, before, "duplex", &format!("{names}-{role:?}"))
                .env("RSRUST_LOG", "debug")
        };
        let mut ends =
            [own(command(role, before)).start(), other(command(role.other(), "")).start()];
        ends.rotate_left(role as usize);
        ends.iter_mut().for_each(|end| end.wait_for_output("connected"));
        Self { stage, name: names.to_string(), ends }
    }

    /// A shell word for the client's port, on the host of `role`.
    pub fn client_port(&self, role: Role) -> String {
        format!("$(<{}-{role:?}.port)", self.name)
    }

    /// Waits until both ends have received a fresh stretch by `path`: "lane" or "tcp".
    pub fn wait_for_path(&self, path: &str) {
        let waits = Role::BOTH.map(|role| {
            let file = format!("{}-{role:?}.{path}", self.name);
            let script = format!("rm -f {file}; until [[ -f {file} ]]; do sleep 0.2; done");
            self.stage.host(role).sh(script).time_limit(std::time::Duration::from_secs(60)).start()
        });
        waits.into_iter().for_each(|wait| drop(wait.wait().success()));
    }

    pub fn wait_for_log(&mut self, role: Role, text: &str) {
        self.ends[role as usize].wait_for_output(text);
    }

    pub fn signal(&mut self, role: Role, name: &str) {
        self.ends[role as usize].signal(name);
    }

    /// Asserts that every byte arrived. Returns the figures and the log of each end.
    pub fn finish(self) -> [(Figures, String); 2] {
        self.stage.host(Role::Client).sh(format!(": >{}-Client.stop", self.name)).succeed();
        let outputs = self.ends.map(Job::wait);
        assert!(outputs.iter().all(|output| output.status == 0), "{}\n{}", outputs[0], outputs[1]);
        let [server, client] = outputs.map(|output| (figures(&output.stdout), output.stderr));
        assert_eq!(server.0["sent"], client.0["received"]);
        assert_eq!(client.0["sent"], server.0["received"]);
        assert!(server.0["sent"] > 0 && client.0["sent"] > 0);
        [server, client]
    }

    pub fn finish_without_a_lane(self) {
        for (_, log) in self.finish() {
            assert!(!log.contains("lane up"), "{log}");
        }
    }
}
