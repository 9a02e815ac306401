//! Containers made with iproute2 and util-linux, inside a site that plays their host.

use preload_tests::{Command, Job, Site, quote};

const COUNT_TRAFFIC: &str = include_str!("../../../scripts/lib/count-traffic.sh");
pub const ROUNDS: u64 = 1000;
/// What one run of `chat.py` carries, both ways.
pub const CHAT_BYTES: u64 = 2 * ROUNDS * (16 << 10);

/// `client` and `server` on a bridge of the host's, as Docker joins them.
pub const BRIDGE: &str = "
    ip link add bridge0 up type bridge
    ip address add 10.1.0.1/24 dev bridge0
    for pair in client,2 server,3; do
        name=${pair%,*}; ip netns add $name
        ip link add to-$name up master bridge0 type veth peer eth0 netns $name
        address $name 10.1.0.${pair#*,}
        ip -n $name route add default via 10.1.0.1
    done";

/// `client` at 10.1.0.2 and `server` at 10.2.0.3, between which the host routes.
pub const ROUTED: &str = "
    echo 1 >/proc/sys/net/ipv4/ip_forward
    for triple in client,1,2 server,2,3; do
        IFS=, read -r name net host <<<$triple; ip netns add $name
        ip link add to-$name up type veth peer eth0 netns $name
        ip address add 10.$net.0.1/24 dev to-$name
        address $name 10.$net.0.$host
        ip -n $name route add default via 10.$net.0.1
    done";

/// `client` and `server` on one veth, and again as `client2` and `server2` with the same addresses.
pub const TWINS: &str = "
    for n in '' 2; do
        ip netns add client$n; ip netns add server$n
        ip -n client$n link add eth0 type veth peer eth0 netns server$n
        address client$n 10.1.0.2; address server$n 10.1.0.3
        ip -n client$n address add fd00::2/64 dev eth0 nodad
        ip -n server$n address add fd00::3/64 dev eth0 nodad
    done";

pub struct Network {
    pub site: Site,
    /// The rendezvous folder, of mode 1777.
    pub folder: String,
}

impl Network {
    pub fn new(layout: &str) -> Self {
        let site = Site::shm();
        site.a.write_file("chat.py", include_str!("../fixtures/chat.py"));
        let script = format!(
            "mount -t tmpfs none /run; mkdir -m 1777 /run/rsrust
            address() {{
                ip -n $1 address add $2/24 dev eth0; ip -n $1 link set eth0 up; ip -n $1 link set lo up
            }}
            {layout}"
        );
        site.a.sh(script).succeed();
        Self { site, folder: "/run/rsrust".into() }
    }

    /// A plain script in a container, which has its own PID, IPC and mount namespaces too.
    pub fn sh(&self, container: &str, script: &str) -> Command<'_> {
        let enter = format!("ip netns exec {container} unshare --pid --ipc --fork --mount-proc");
        self.site.a.sh(format!("{enter} bash -ec {}", quote(script)))
    }

    pub fn preloaded(&self, container: &str, script: &str) -> Command<'_> {
        self.sh(container, script).preload().env("RSRUST_RENDEZVOUS", &self.folder)
    }

    /// Starts the command, and waits until something in the container listens on the port.
    pub fn serve<'a>(&self, container: &str, port: u16, command: Command<'a>) -> Job<'a> {
        let job = command.start();
        self.site.a.wait_until(&format!("[[ $(ss -N {container} -Hltn sport {port}) ]]"));
        job
    }

    /// The bytes that a container has sent over IP, by its kernel's count.
    pub fn sent(&self, container: &str) -> u64 {
        let counters = self.sh(container, COUNT_TRAFFIC).succeed();
        counters.split(' ').next().and_then(|bytes| bytes.parse().ok()).expect("a byte count")
    }

    #[track_caller]
    pub fn assert_on_a_lane(&self, containers: [&str; 2], payload: u64) {
        let on_tcp: u64 = containers.map(|name| self.sent(name)).iter().sum();
        assert!(on_tcp < payload / 10, "TCP carried {on_tcp} bytes for a payload of {payload}");
    }

    #[track_caller]
    pub fn assert_on_tcp(&self, containers: [&str; 2], payload: u64) {
        let on_tcp: u64 = containers.map(|name| self.sent(name)).iter().sum();
        assert!(on_tcp >= payload, "TCP carried {on_tcp} bytes for a payload of {payload}");
    }
}

pub fn chat_server(word: &str) -> String {
    format!("python3 chat.py server :: 5000 {word} {ROUNDS}")
}

pub fn chat_client(host: &str, word: &str) -> String {
    format!("python3 chat.py client {host} 5000 {word} {ROUNDS}")
}
