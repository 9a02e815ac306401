//! RDMA breaks under a checked stream, while TCP lives.

use preload_tests::{Host, Site, built, quote};

use crate::stress::{Figures, Role, Stage, Stream};

/// Each is a script that does harm, and one that undoes it.
type Harm = [&'static str; 2];

/// The rule must come before local delivery, which is first by default.
pub const CUT: Harm = [
    "ip rule add pref 20 lookup local; ip rule del pref 0
    ip rule add pref 10 iif eth0 ipproto udp dport 4791 blackhole",
    "ip rule del pref 10; ip rule add pref 0 lookup local; ip rule del pref 20",
];
const LOSS: Harm = ["tc qdisc add dev eth0 root netem loss 2%", "tc qdisc del dev eth0 root"];
const REMOVAL: Harm = [
    "timeout 30 rdma link delete rxe0",
    "rdma link add rxe0 type rxe netdev eth0; chmod 666 /dev/infiniband/*",
];

/// Undoes its harm on drop.
pub struct Damage<'site> {
    host: &'site Host,
    repair: String,
}

impl<'site> Damage<'site> {
    pub fn inflict(host: &'site Host, [harm, repair]: [&str; 2]) -> Self {
        host.sh("[[ -f /lab/.boot ]] || { echo only the lab may be damaged; exit 1; }").succeed();
        let damage = Self { host, repair: repair.into() };
        host.sh(harm).succeed();
        damage
    }
}

impl Drop for Damage<'_> {
    fn drop(&mut self) {
        let output = self.host.sh(&self.repair).run();
        assert!(output.status == 0 || std::thread::panicking(), "{output}");
    }
}

/// Harms the hosts in turn. The stream must move to TCP each time, and come back after the repair.
fn break_and_mend(site: &Site, harm: Harm, times: u64) -> [Figures; 2] {
    let stage = Stage::new(site);
    let stream = Stream::on_lane(stage);
    for role in Role::BOTH.into_iter().cycle().take(times as usize) {
        let damage = Damage::inflict(stage.host(role), harm);
        stream.wait_for_path("tcp");
        drop(damage);
        stream.wait_for_path("lane");
    }
    stream.finish().map(|(figures, _)| figures)
}

pub fn cut_and_mend(site: &Site, times: u64) -> [Figures; 2] {
    break_and_mend(site, CUT, times)
}

mod rdma {
    use super::*;

    #[test]
    fn cut_and_mended_twice() {
        println!("{:?}", cut_and_mend(&Site::rdma(), 2));
    }

    #[test]
    #[ignore = "slow"]
    fn cut_and_mended_ten_times() {
        println!("{:?}", cut_and_mend(&Site::rdma(), 10));
    }

    /// A one-way stream has the largest rings, and so the most to send again.
    #[test]
    fn bulk_stream_is_cut() {
        let site = Site::rdma();
        let (port, address) = (site.free_port(), &site.a.address);
        let wait_for_status = |text: &str| {
            let ss = format!("{} ss --json --port {port}", quote(&built("rsrust")));
            site.b.wait_until(&format!("{ss} | grep -F {}", quote(text)));
        };
        let receiver = site.a.sh(format!("socat -b 65536 -u TCP-LISTEN:{port} - | cksum"));
        let receiver = receiver.preload().start();
        site.a.wait_for_listener(port);
        let sender = site.b.sh(format!(
            "head -c 3000017 /dev/urandom >piece
            echo 0 >count
            until [[ -f stop ]]; do cat piece; echo $((++n)) >count; done |
                socat -b 65536 -u - TCP:{address}:{port}
            for _ in $(seq $(<count)); do cat piece; done | cksum"
        ));
        let (meter, sender) = (site.meter(), sender.preload().start());
        wait_for_status(r#""ring_size":4194304"#);
        site.b.wait_until("(($(<count) >= 6))");
        meter.assert_lane_share(12_000_000, 0.5);

        let _damage = Damage::inflict(&site.a, CUT);
        wait_for_status(r#""path":"tcp""#);
        site.b.sh(": >stop").succeed();
        assert_eq!(sender.wait().success(), receiver.wait().success());
    }

    #[test]
    fn device_is_removed_and_added() {
        println!("{:?}", break_and_mend(&Site::rdma(), REMOVAL, 2));
    }

    #[test]
    fn packets_are_lost() {
        let site = Site::rdma();
        let stream = Stream::on_lane(Stage::new(&site));
        let _damage = [&site.a, &site.b].map(|host| Damage::inflict(host, LOSS));
        site.a.wait_until(
            "tc -s qdisc show dev eth0 root | grep -E 'dropped ([3-9][0-9]|[0-9]{3,}),'",
        );
        println!("{:?}", stream.finish().map(|(figures, _)| figures));
    }
}
