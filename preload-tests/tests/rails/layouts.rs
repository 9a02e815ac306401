//! Which networks lead to a lane, and which need the operator's word.

mod rdma {
    use preload_tests::{Command, Download, KIB, MIB, Site};

    use crate::flow::Flow;
    use crate::{Change, front_end};

    const PAYLOAD: u64 = 96 * MIB;

    /// Where programs run, and how the client names the server.
    struct Layout<'a> {
        prefix: &'a str,
        endpoint: fn(u16) -> (&'static str, u16),
    }

    const FRONT_END: Layout = Layout { prefix: "", endpoint: |port| ("10.1.0.1", port) };
    const PODS: Layout =
        Layout { prefix: "RSRUST_RAILS=on ip netns exec pod", endpoint: |_| ("10.96.0.10", 80) };
    const POD_PORT: u16 = 8080;

    /// Each program is a server's command and a client's, with PORT and HOST in them.
    fn run(site: &Site, layout: &Layout, port: u16, [server, client]: [&str; 2]) {
        let (prefix, (host, public_port)) = (layout.prefix, (layout.endpoint)(port));
        let server = server.replace("PORT", &port.to_string());
        let client = client.replace("HOST", host).replace("PORT", &public_port.to_string());
        let _server = site.a.sh(format!("{prefix} {server}")).preload().start();
        site.a.wait_until(&format!("[[ $({prefix} ss -Htln sport = {port}) ]]"));
        let meter = site.meter();
        site.b.sh(format!("{prefix} {client}")).preload().succeed();
        meter.assert_lane_share(PAYLOAD, 0.9);
    }

    fn iperf3(site: &Site, layout: &Layout, port: u16) {
        let client = format!("iperf3 -c HOST -p PORT -n {PAYLOAD}");
        run(site, layout, port, ["iperf3 -s -p PORT", &client]);
    }

    fn redis(site: &Site, layout: &Layout, port: u16) {
        let (value, server) = (32 * KIB, "redis-server --save '' --protected-mode no --port PORT");
        let count = PAYLOAD / value;
        let client =
            format!("redis-benchmark -h HOST -p PORT -t set -d {value} -n {count} -c 4 -q");
        run(site, layout, port, [server, &client]);
    }

    #[test]
    fn iperf3_over_the_front_end() {
        let site = front_end();
        iperf3(&site, &FRONT_END, site.free_port());
    }

    #[test]
    fn redis_over_the_front_end() {
        let site = front_end();
        redis(&site, &FRONT_END, site.free_port());
    }

    /// As kube-proxy has it: the client's host turns a Service's address and port into a pod's.
    #[test]
    fn pods_meet_through_a_service_address() {
        let site = front_end();
        let script = format!(
            "ip netns add pod
            ip link add pod0 mtu 9000 type veth peer eth0 mtu 9000 netns pod
            ip address add 10.244.$n.1/24 dev pod0
            ip link set pod0 up
            ip -n pod address add 10.244.$n.2/24 dev eth0
            ip -n pod link set eth0 up
            ip -n pod route add default via 10.244.$n.1
            ip route add 10.244.$peer.0/24 via 10.1.0.$peer
            echo 1 >/proc/sys/net/ipv4/ip_forward
            nft 'add table ip service
                add chain ip service in {{ type nat hook prerouting priority -100; }}
                add rule ip service in ip daddr 10.96.0.10 tcp dport 80 dnat to 10.244.1.2:{POD_PORT}'"
        );
        let undo = "ip link delete pod0; ip netns delete pod; ip route delete 10.244.$peer.0/24
            echo 0 >/proc/sys/net/ipv4/ip_forward; nft delete table ip service";
        let _pods = Change::on_both(&site, &script, undo);
        iperf3(&site, &PODS, POD_PORT);
        redis(&site, &PODS, POD_PORT);
    }

    #[test]
    fn a_tunnel_is_left_only_if_both_ends_may() {
        let site = front_end();
        let script = "ip link add tunnel type vxlan id 7 remote 10.1.0.$peer dstport 4789 dev eth1
            ip address add 10.3.0.$n/24 dev tunnel
            ip link set tunnel up";
        let _tunnel = Change::on_both(&site, script, "ip link delete tunnel");
        let meter = site.meter();
        for (rules, reason) in [(["", "rails=on"], "no-route"), (["rails=on", ""], "plain-peer")] {
            let flow = Flow::start(&site, "10.3.0.1", rules);
            flow.wait_for(reason);
            flow.finish();
        }
        assert_eq!(meter.soft_roce_packets(), 0);

        let flow = Flow::start(&site, "10.3.0.1", ["rails=on"; 2]);
        flow.wait_for_traffic_on("rxe0");
        flow.finish();
    }

    #[test]
    fn a_plain_peer_and_a_rule_keep_the_front_end() {
        let site = front_end();
        let stay = |server: preload_tests::Setup, client: preload_tests::Setup| {
            let meter = Download::run(&site, 4 * MIB, server, client).quiet_success();
            meter.assert_all_on_tcp(4 * MIB);
            assert_eq!(meter.soft_roce_packets(), 0);
        };
        fn forbidden(end: Command<'_>) -> Command<'_> {
            end.preload().env("RSRUST_RULES", "subnet=10.1.0.0/24 rails=off")
        }
        stay(&|end| end.preload(), &|end| end);
        stay(&|end| end, &|end| end.preload());
        stay(&forbidden, &|end| end.preload());
        stay(&|end| end.preload(), &forbidden);
    }
}
