//! MTUs, lost packets of the connection manager, plain clients and ibacm.

use preload_tests::{Host, Site};

use super::{finish_on_an_unbroken_lane, iperf, strict, strict_site, strict_stream};
use crate::links::Damage;
use crate::stress::{Role, Stage, Stream};

const SMALL_MTU: [&str; 2] = ["ip link set eth0 mtu 1500", "ip link set eth0 mtu 9000"];
const REMOVE_FILTER: &str = "tc filter del dev eth0 ingress pref 5";

/// The attributes of the connection manager's datagrams.
const REQUEST: u16 = 0x10;
const REPLY: u16 = 0x13;
const READY_TO_USE: u16 = 0x14;
const ALL: &str = "drop";
/// Beginning with the first.
const EVERY_OTHER: &str = "drop random determ pass 2";

fn with_a_small_mtu(role: Role, test: impl FnOnce(&Site)) {
    let site = strict_site();
    let _damage = Damage::inflict([&site.a, &site.b][role as usize], SMALL_MTU);
    test(&site);
}

fn streams_at_1024(site: &Site) {
    for log in finish_on_an_unbroken_lane(strict_stream(site, "hns")) {
        assert!(log.contains("strict: mtu 1024"), "{log}");
    }
}

/// RoCE's UDP port, queue pair 1, and the attribute, behind the IP, UDP and transport headers.
fn drop_on_arrival<'site>(host: &'site Host, attribute: u16, action: &str) -> Damage<'site> {
    let filter = format!(
        "tc filter add dev eth0 ingress pref 5 protocol ip u32 match ip protocol 17 0xff \
         match ip dport 4791 0xffff match u32 1 0xffffff at 32 \
         match u16 {attribute} 0xffff at 64 action {action}"
    );
    Damage::inflict(host, [&filter, REMOVE_FILTER])
}

/// The first attempt must give the lane.
fn survives_the_loss_of(attribute: u16, action: &str) {
    let site = strict_site();
    let host = if attribute == REPLY { &site.a } else { &site.b };
    let _damage = drop_on_arrival(host, attribute, action);
    for log in finish_on_an_unbroken_lane(strict_stream(&site, "mlx4")) {
        assert!(!log.contains("connect: Connection timed out"), "{log}");
    }
    host.sh("tc -s filter show dev eth0 ingress | grep -E 'dropped [1-9]'").succeed();
}

mod rdma {
    use super::*;

    #[test]
    fn the_client_has_the_smaller_mtu() {
        with_a_small_mtu(Role::Client, streams_at_1024);
    }

    #[test]
    #[ignore = "slow"]
    fn the_server_has_the_smaller_mtu() {
        with_a_small_mtu(Role::Server, streams_at_1024);
    }

    #[test]
    #[ignore = "slow"]
    fn iperf_crosses_unequal_mtus() {
        Role::BOTH.into_iter().for_each(|role| with_a_small_mtu(role, |site| iperf(site, "hns")));
    }

    #[test]
    fn every_last_packet_of_the_handshake_is_lost() {
        survives_the_loss_of(READY_TO_USE, ALL);
    }

    #[test]
    #[ignore = "slow"]
    fn a_request_is_lost() {
        survives_the_loss_of(REQUEST, EVERY_OTHER);
    }

    #[test]
    #[ignore = "slow"]
    fn a_reply_is_lost() {
        survives_the_loss_of(REPLY, EVERY_OTHER);
    }

    #[test]
    #[ignore = "slow"]
    fn one_silence_does_not_ban_a_host() {
        let site = strict_site();
        let damage = drop_on_arrival(&site.b, REQUEST, ALL);
        // The exchange for rails would find a way round the filter.
        let end = |command| strict(command, "mlx4").env("RSRUST_RAILS", "off");
        let mut stream = Stream::start(Stage::new(&site), Role::Server, "", end, end);
        stream.wait_for_log(Role::Server, "plain-peer: connect: Connection timed out");
        drop(damage);
        finish_on_an_unbroken_lane(stream);
    }

    #[test]
    fn a_plain_client_costs_a_few_dials_and_no_queue() {
        let site = strict_site();
        let server = |command| strict(command, "mlx4");
        let mut stream = Stream::start(Stage::new(&site), Role::Server, "", server, |plain| plain);
        stream.wait_for_log(Role::Server, "plain-peer: connect");
        let [(_, log), _] = stream.finish();
        let (first_round, _) = log.split_once("plain-peer").expect("a failure");
        assert!((1..=7).contains(&first_round.matches("strict: dial").count()), "{log}");
        assert!(!log.contains("strict: vector"), "{log}");
    }

    /// The stand-in never answers, so a look-up through it would block the service thread.
    #[test]
    #[ignore = "slow"]
    fn ibacm_is_not_asked() {
        let site = strict_site();
        let _damage = Damage::inflict(&site.a, [":", "rm -f /run/ibacm.sock"]);
        let _daemon = site.a.sh("socat -u UNIX-LISTEN:/run/ibacm.sock CREATE:asked").start();
        site.a.wait_until("[[ -S /run/ibacm.sock ]]");
        finish_on_an_unbroken_lane(strict_stream(&site, "mlx4"));
        site.a.sh("[[ ! -e asked ]]").succeed();
    }
}
