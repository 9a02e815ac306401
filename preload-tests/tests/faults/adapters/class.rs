//! The traffic class of a lane's packets, as the kernel sends them.

use preload_tests::{Command, Host, Site};

use crate::links::Damage;
use crate::scenes::Scene;
use crate::stress::{Role, Stage, Stream};

/// Counts the RoCE packets of this class that arrive, other than the connection manager's.
fn count_on_arrival(host: &Host, class: u8) -> Damage<'_> {
    let filter = format!(
        "tc filter add dev eth0 ingress pref 5 protocol ip u32 match ip protocol 17 0xff \
         match ip dport 4791 0xffff match u8 0 0xe0 at 28 match ip tos {class} 0xfc action pass"
    );
    Damage::inflict(host, [&filter, "tc filter del dev eth0 ingress pref 5"])
}

fn counted(host: &Host) -> u64 {
    let script = r"tc -s filter show dev eth0 ingress pref 5 | grep -oP '\d+(?= pkt)'";
    host.sh(script).succeed().trim().parse().expect("a count")
}

mod rdma {
    use super::*;

    #[test]
    fn a_setting_and_a_rule_choose_the_class() {
        let site = Site::rdma();
        let _filters = [count_on_arrival(&site.a, 0x68), count_on_arrival(&site.b, 0x28)];
        let stream = Stream::start(
            Stage::new(&site),
            Role::Client,
            "",
            |client| Command::preload(client).env("RSRUST_TOS", 106),
            |server| Command::preload(server).env("RSRUST_RULES", "role=server tos=0x28"),
        );
        stream.wait_for_path("lane");
        stream.finish();
        // Half a megabyte went each way.
        assert!(counted(&site.a) > 100 && counted(&site.b) > 100);
    }

    #[test]
    #[ignore = "slow"]
    fn the_class_follows_a_change_of_the_sockets() {
        let site = Site::rdma();
        let _filter = count_on_arrival(&site.a, 0x68);
        let _scene = Scene::start(&site, "tos");
        assert!(counted(&site.a) > 0);
    }
}
