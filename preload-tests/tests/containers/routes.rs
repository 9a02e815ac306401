//! The ways between two containers over which a lane comes up.

use preload_tests::{MIB, built, quote};

use crate::network::*;

const ENDS: [&str; 2] = ["client", "server"];
/// A service address, as in Kubernetes.
const DNAT: &str = "iptables -t nat -A PREROUTING -d 10.96.0.1 -j DNAT --to-destination 10.2.0.3";

/// Which also maps the users apart from the host's.
const OWN_USERS: &str = "unshare --map-root-user";

fn chat(network: &Network, host: &str) {
    let server = network.preloaded("server", &format!("{OWN_USERS} {}", chat_server("a")));
    let server = network.serve("server", 5000, server);
    let client = format!("{OWN_USERS} {}", chat_client(host, "a"));
    network.preloaded("client", &client).run().quiet_success();
    server.wait().quiet_success();
}

fn real_programs(layout: &str, host: &str) {
    const BULK: u64 = 400 * MIB;
    let network = Network::new(layout);
    let server = network.serve("server", 5201, network.preloaded("server", "iperf3 -s -1"));
    network.preloaded("client", &format!("iperf3 -c {host} -n {BULK}")).succeed();
    server.wait().success();
    network.assert_on_a_lane(ENDS, BULK);

    let network = Network::new(layout);
    let redis = network.preloaded("server", "redis-server --protected-mode no --save ''");
    let _server = network.serve("server", 6379, redis);
    let load = format!("redis-benchmark -q -h {host} -c 4 -n 5000 -d 8192 -t set,get");
    network.preloaded("client", &load).succeed();
    network.assert_on_a_lane(ENDS, 2 * 5000 * 8192);
}

#[test]
fn iperf3_and_redis_over_a_veth() {
    real_programs(TWINS, "10.1.0.3");
}

#[test]
fn iperf3_and_redis_over_a_bridge() {
    real_programs(BRIDGE, "10.1.0.3");
}

#[test]
fn iperf3_and_redis_through_dnat() {
    real_programs(&format!("{ROUTED}\n{DNAT}"), "10.96.0.1");
}

#[test]
fn over_ipv6_between_user_namespaces() {
    let network = Network::new(TWINS);
    chat(&network, "fd00::3");
    network.assert_on_a_lane(ENDS, CHAT_BYTES);
    assert_eq!(network.site.a.sh(format!("ls -A {}", network.folder)).succeed(), "");
}

#[test]
fn through_masquerade() {
    let masquerade = "iptables -t nat -A POSTROUTING -o to-server -j MASQUERADE";
    let network = Network::new(&format!("{ROUTED}\n{DNAT}\n{masquerade}"));
    chat(&network, "10.96.0.1");
    network.assert_on_a_lane(ENDS, CHAT_BYTES);
}

/// A sidecar's inbound rule.
#[test]
fn through_redirect() {
    let redirect = "iptables -t nat -A PREROUTING -p tcp --dport 80 -j REDIRECT --to-ports 5000";
    let network = Network::new(&format!("{BRIDGE}\nip netns exec server {redirect}"));
    let server = network.serve("server", 5000, network.preloaded("server", &chat_server("a")));
    let client = chat_client("10.1.0.3", "a").replace(" 5000 ", " 80 ");
    network.preloaded("client", &client).run().quiet_success();
    server.wait().quiet_success();
    network.assert_on_a_lane(ENDS, CHAT_BYTES);
}

/// A sidecar's outbound rule, which keeps the connection inside the pod.
#[test]
fn through_redirect_within_one_namespace() {
    let redirect = "iptables -t nat -A OUTPUT -p tcp -d 10.96.0.1 -j REDIRECT";
    let network = Network::new(&format!("{BRIDGE}\nip netns exec client {redirect}"));
    let server = network.serve("client", 5000, network.preloaded("client", &chat_server("a")));
    network.preloaded("client", &chat_client("10.96.0.1", "a")).run().quiet_success();
    server.wait().quiet_success();
    network.assert_on_a_lane(ENDS, CHAT_BYTES);
}

#[test]
fn the_connection_keeps_its_ttl() {
    let network = Network::new(TWINS);
    let _server = network.serve("server", 5000, network.preloaded("server", &chat_server("a")));
    let client = "python3 -c \"import socket
print(socket.create_connection(('10.1.0.3', 5000)).getsockopt(socket.IPPROTO_IP, socket.IP_TTL))\"";
    assert_eq!(network.preloaded("client", client).succeed(), "64\n");
}

/// What each end's summary says, with no folder named.
fn summaries_without_a_folder(network: &Network) -> [String; 2] {
    let end = |name, chat| network.sh(name, &format!("{} run -s {chat}", quote(&built("rsrust"))));
    let server = network.serve("server", 5000, end("server", chat_server("a")));
    [end("client", chat_client("10.1.0.3", "a")).run(), server.wait()]
        .map(|output| output.stderr.split_whitespace().collect::<Vec<_>>().join(" "))
}

#[test]
fn without_a_folder_both_ends_name_the_namespace_and_the_remedy() {
    for summary in summaries_without_a_folder(&Network::new(BRIDGE)) {
        let reason = "1 connection, other-namespace: The peer is in another network namespace";
        assert!(summary.contains(reason) && summary.contains("RSRUST_RENDEZVOUS"), "{summary}");
    }
}

#[test]
fn ss_tells_twins_apart_by_their_namespaces() {
    let network = Network::new(TWINS);
    let _jobs = ["", "2"].map(|n| {
        let [server, client] = ["server", "client"].map(|role| format!("{role}{n}"));
        let listener =
            network.serve(&server, 5000, network.sh(&server, "socat TCP-LISTEN:5000 PIPE"));
        let dial = "socat TCP:10.1.0.3:5000,sourceport=40000 PIPE";
        [listener, network.preloaded(&client, dial).start()]
    });
    let (host, ss) = (&network.site.a, quote(&built("rsrust")) + " ss");
    host.wait_until(&format!("(($({ss} | grep -c '10.1.0.2:40000  *10.1.0.3:5000') == 2))"));
    for name in ["client", "client2"] {
        let number = host.sh(format!("stat -c %i /run/netns/{name}")).succeed().trim().to_owned();
        for filter in [name, &number, &format!("/run/netns/{name}")] {
            let table = host.sh(format!("{ss} --netns {filter}")).succeed();
            let [heading, row] = table.lines().collect::<Vec<_>>()[..] else { panic!("{table}") };
            assert!(heading.contains("NetNS") && row.contains(&number), "{table}");
        }
        let json = host.sh(format!("{ss} --json --netns {name}")).succeed();
        assert!(json.contains(&format!(r#""netns":{number},"#)), "{json}");
    }
    let refusal = host.sh(format!("{ss} --netns no-such")).run();
    assert!(refusal.status == 2 && refusal.stderr.contains("ip netns"), "{refusal}");
}

/// Go's listeners are such, and the kernel saves no SYN for them.
fn chat_with_an_mptcp_listener([for_client, for_server]: [&str; 2]) {
    let network = Network::new(TWINS);
    network.sh("server", "echo 1 >/proc/sys/net/mptcp/enabled").succeed();
    let server = "python3 -c \"import chat, socket
listener = socket.socket(proto=socket.IPPROTO_MPTCP)
listener.bind(('', 5000))
listener.listen()
chat.accept = lambda _: listener.accept()[0]
chat.main('server', '', '5000', 'a', 'ROUNDS')\"";
    let server = format!("{for_server} {}", server.replace("ROUNDS", &ROUNDS.to_string()));
    let server = network.serve("server", 5000, network.preloaded("server", &server));
    let client = format!("{for_client} {}", chat_client("10.1.0.3", "a"));
    network.preloaded("client", &client).run().quiet_success();
    server.wait().quiet_success();
    network.assert_on_a_lane(ENDS, CHAT_BYTES);
}

#[test]
fn with_an_mptcp_listener() {
    chat_with_an_mptcp_listener(["", ""]);
}

/// The client then answers before the server's send has returned.
#[test]
fn with_an_mptcp_listener_on_the_clients_core() {
    let pin = "taskset -c $(awk '/Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status)";
    chat_with_an_mptcp_listener([pin, &format!("nice -n 5 {pin}")]);
}
