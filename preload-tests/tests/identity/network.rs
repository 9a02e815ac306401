//! Two ends of `peer.c`, and the changes that a test makes to the network between them.

use std::sync::LazyLock;

use preload_tests::{Command, Fabric, Host, Job, Site, compile, quote};

static PEER: LazyLock<String> = LazyLock::new(|| compile("identity", include_str!("peer.c"), &[]));
/// What one connection carries, both ways.
pub const PAYLOAD: u64 = 2 * 1000 * (8 << 10);

#[derive(Clone, Copy)]
pub struct Network<'site> {
    pub site: &'site Site,
    pub server: &'site Host,
    pub client: &'site Host,
    /// The server's and the client's.
    pub addresses: [&'site str; 2],
}

impl<'site> Network<'site> {
    pub fn ipv4(site: &'site Site) -> Self {
        Self {
            site,
            server: &site.a,
            client: &site.b,
            addresses: [&site.a.address, &site.b.address],
        }
    }

    pub fn ipv6(site: &'site Site) -> Self {
        Self { addresses: [&site.a.address6, &site.b.address6], ..Self::ipv4(site) }
    }

    pub fn loopback(site: &'site Site) -> Self {
        Self { site, server: &site.a, client: &site.a, addresses: ["127.0.0.1"; 2] }
    }

    pub fn is_on_one_host(&self) -> bool {
        self.site.fabric == Fabric::Shm || std::ptr::eq(self.server, self.client)
    }

    pub fn is_ipv6(&self) -> bool {
        self.addresses[0].contains(':')
    }

    /// The server's address and the client's, as they stand in front of a port.
    pub fn hosts(&self) -> [String; 2] {
        self.addresses.map(|it| if self.is_ipv6() { format!("[{it}]") } else { it.to_owned() })
    }

    /// Gives the connections that leave `host` from one port another source, at the client's address.
    pub fn translate_sources(&self, host: &'site Host, ports: &[(u16, u16)]) -> Change<'site> {
        let (family, [_, client]) = (if self.is_ipv6() { "ip6" } else { "ip" }, self.hosts());
        let rule =
            |(from, to): &(u16, u16)| format!("tcp sport {from} snat {family} to {client}:{to}");
        translate(host, "postrouting", &ports.iter().map(rule).collect::<Vec<_>>().join("; "))
    }

    pub fn ports<const N: usize>(&self) -> [u16; N] {
        std::array::from_fn(|_| self.site.free_port())
    }

    pub fn server(&self, scene: &str, port: u16, connections: usize) -> Command<'site> {
        self.end(self.server, &format!("server {scene} {} {port} {connections}", self.addresses[0]))
    }

    /// Makes a connection for each pair of a port of its own and the server's.
    pub fn client(&self, scene: &str, ports: &[(u16, u16)]) -> Command<'site> {
        let ports: Vec<_> = ports.iter().map(|(from, to)| format!("{from}:{to}")).collect();
        self.end(self.client, &format!("client {scene} {} {}", self.addresses[0], ports.join(" ")))
    }

    /// It is copied, as the build may be under a home folder that other users cannot enter.
    fn end(&self, host: &'site Host, arguments: &str) -> Command<'site> {
        host.sh(format!("[[ -f peer ]] || cp {} peer", quote(&PEER))).succeed();
        host.sh(format!("./peer {arguments}")).env("RSRUST_LOG", "debug")
    }

    pub fn serve(&self, server: Command<'site>, port: u16) -> Job<'site> {
        let server = server.start();
        self.server.wait_for_listener(port);
        server
    }

    /// Runs a scene with both ends preloaded. Returns their logs.
    pub fn play(&self, scene: &str, port: u16, ports: &[(u16, u16)]) -> String {
        let server = self.serve(self.server(scene, port, ports.len()).preload(), port);
        finish([self.client(scene, ports).preload().start(), server])
    }

    /// Asserts that most of the one connection that `play` makes goes by a lane.
    #[track_caller]
    pub fn on_a_lane(&self, play: impl FnOnce() -> String) {
        let (meter, before) = (self.site.meter(), self.loopback_bytes());
        println!("{}", play());
        if self.is_on_one_host() {
            let on_tcp = self.loopback_bytes() - before;
            assert!(on_tcp < PAYLOAD / 10, "TCP carried {on_tcp} bytes");
        } else {
            meter.assert_lane_share(PAYLOAD, 0.5);
        }
    }

    /// Asserts that all of the connections that `play` makes stay on TCP. Returns its logs.
    #[track_caller]
    pub fn on_tcp(&self, connections: u64, play: impl FnOnce() -> String) -> String {
        let (meter, before) = (self.site.meter(), self.loopback_bytes());
        let logs = play();
        let on_tcp =
            if self.is_on_one_host() { self.loopback_bytes() - before } else { meter.tcp_bytes() };
        assert!(on_tcp >= connections * PAYLOAD, "TCP carried {on_tcp} bytes\n{logs}");
        assert!(!logs.contains("lane up"), "{logs}");
        logs
    }

    /// In the lab a meter counts only the cable.
    fn loopback_bytes(&self) -> u64 {
        let sent = self.server.sh(r#"awk '$1 == "lo:" {print $10}' /proc/net/dev"#).succeed();
        sent.trim().parse().expect("a byte count")
    }

    /// Applies nftables rules to the connections that reach the server's host.
    pub fn translate_destinations(&self, rules: &str) -> Change<'site> {
        translate(self.server, if self.is_on_one_host() { "output" } else { "prerouting" }, rules)
    }
}

/// Asserts that every end got the right bytes. Returns their logs.
#[track_caller]
pub fn finish<const N: usize>(ends: [Job<'_>; N]) -> String {
    let logs = ends.map(Job::wait).map(|output| {
        assert_eq!((output.status, output.stdout.as_str()), (0, "passed\n"), "{output}");
        output.stderr
    });
    logs.concat()
}

/// Undone on drop, as the lab's guests outlive a test.
#[must_use]
pub struct Change<'site> {
    host: &'site Host,
    undo: String,
}

impl Drop for Change<'_> {
    fn drop(&mut self) {
        self.host.sh(&self.undo).run();
    }
}

fn translate<'site>(host: &'site Host, hook: &str, rules: &str) -> Change<'site> {
    let chain = format!("chain c {{ type nat hook {hook} priority 0; {rules}; }}");
    host.sh(format!("nft 'table inet at_{hook} {{ {chain}; }}'")).succeed();
    Change { host, undo: format!("nft delete table inet at_{hook}") }
}

pub fn set<'site>(host: &'site Host, sysctl: &str, value: u32) -> Change<'site> {
    let file = format!("/proc/sys/{}", sysctl.replace('.', "/"));
    let before = host.sh(format!("cat {file}; echo {value} >{file}")).succeed();
    Change { host, undo: format!("echo {} >{file}", before.trim()) }
}
