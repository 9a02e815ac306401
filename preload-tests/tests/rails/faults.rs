//! Rails that fail, mislead or cannot be found.

mod rdma {
    use preload_tests::Site;

    use crate::flow::Flow;
    use crate::{Change, front_end};

    const ON_RDMA: &str = r#""path":"rdma""#;

    fn second_rail(site: &Site) -> [Change<'_>; 2] {
        Change::on_both(site, "rdma link add rxe1 type rxe netdev eth2", "rdma link delete rxe1")
    }

    #[test]
    fn a_stream_moves_to_the_other_rail_when_its_own_is_cut() {
        let site = front_end();
        let _rail = second_rail(&site);
        let flow = Flow::start(&site, &site.a.address, ["", ""]);
        let (device, interface, other) = match flow.wait_for(ON_RDMA).contains("rxe0") {
            true => ("rxe0", "eth0", "rxe1"),
            false => ("rxe1", "eth2", "rxe0"),
        };
        flow.wait_for_traffic_on(device);
        // Soft-RoCE's connection manager stays silent once it has failed to send, so make it anew.
        let mend = format!(
            "ip link set {interface} up; ip address add fd00::1/64 dev eth0 nodad
            rdma link delete {device}; rdma link add {device} type rxe netdev {interface}
            chmod 666 /dev/infiniband/*"
        );
        let _cut = Change::make(&site.a, &format!("ip link set {interface} down"), &mend);
        flow.wait_for(other);
        flow.wait_for_traffic_on(other);
        flow.finish();
    }

    #[test]
    fn a_rule_names_the_device() {
        let site = front_end();
        let _rail = second_rail(&site);
        for device in ["rxe0", "rxe1"] {
            let rule = format!("device={device}");
            let flow = Flow::start(&site, &site.a.address, [rule.as_str(); 2]);
            flow.wait_for_traffic_on(device);
            flow.finish();
        }
    }

    /// The server's adapter is on a network of its own. What the client sends to that adapter's address
    /// arrives at another, whose queue pairs are numbered alike and carry a bystander's stream.
    #[test]
    fn a_rail_that_leads_to_another_adapter_carries_nothing() {
        let site = front_end();
        let _rail = second_rail(&site);
        let script = "ip link add apart type veth peer nowhere
            ip link set nowhere up; ip link set apart up
            ip address add 10.2.0.1/24 dev apart metric 9
            ip neighbour add 10.2.0.2 lladdr 2:0:0:0:0:2 dev apart
            rdma link add rxe2 type rxe netdev apart";
        let _apart = Change::make(&site.a, script, "rdma link delete rxe2; ip link delete apart");
        let bystander = Flow::start(&site, &site.a.address, ["device=rxe1"; 2]);
        bystander.wait_for_traffic_on("rxe1");

        let flow = Flow::start(&site, &site.a.address, ["device=rxe2", "device=rxe1"]);
        let entry = flow.wait_for("no-route");
        assert!(entry.contains("choose_rail") && entry.contains(r#""path":"tcp""#), "{entry}");
        flow.finish();
        bystander.wait_for_traffic_on("rxe1");
        bystander.finish();
    }

    #[test]
    fn a_blocked_exchange_leaves_tcp_alone_and_a_mapped_subnet_needs_none() {
        let site = front_end();
        let script = "nft 'add table ip wall
            add chain ip wall in { type filter hook input priority 0; }
            add rule ip wall in iif eth1 ip protocol udp drop'";
        let _wall = Change::make(&site.b, script, "nft delete table ip wall");
        let meter = site.meter();
        let flow = Flow::start(&site, &site.a.address, ["", ""]);
        flow.wait_for(r#""step":"exchange""#);
        flow.finish();
        assert_eq!(meter.soft_roce_packets(), 0);

        let rule = "subnet=10.1.0.0/24 rail_subnet=192.0.2.0/24";
        let flow = Flow::start(&site, &site.a.address, [rule; 2]);
        flow.wait_for_traffic_on("rxe0");
        flow.finish();
    }
}
