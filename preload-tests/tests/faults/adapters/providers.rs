//! Each provider's limits, and its way of refusing.

use super::{finish_on_an_unbroken_lane, iperf, strict, strict_site, strict_stream};
use crate::stress::{Role, Stage, Stream};

fn carries_a_stream(profile: &str) {
    finish_on_an_unbroken_lane(strict_stream(&strict_site(), profile));
}

mod rdma {
    use super::*;

    #[test]
    fn bnxt_re_refuses_inline_data_without_an_errno() {
        carries_a_stream("bnxt_re");
    }

    #[test]
    fn hns_grants_less_inline_data() {
        carries_a_stream("hns");
    }

    #[test]
    #[ignore = "slow"]
    fn the_other_providers_carry_a_stream() {
        ["mlx5", "mlx4", "irdma", "qedr"].into_iter().for_each(carries_a_stream);
    }

    #[test]
    #[ignore = "slow"]
    fn every_provider_carries_iperf() {
        let site = strict_site();
        for profile in ["mlx5", "mlx4", "bnxt_re", "irdma", "hns", "qedr"] {
            iperf(&site, profile);
        }
    }

    #[test]
    #[ignore = "slow"]
    fn iwarp_stays_on_tcp_without_listening() {
        let site = strict_site();
        for profile in ["irdma_iwarp", "erdma"] {
            let mut stream = strict_stream(&site, profile);
            for role in Role::BOTH {
                stream.wait_for_log(role, "no-device: open_device: Protocol not supported");
            }
            for (_, log) in stream.finish() {
                assert!(!log.contains("violation") && !log.contains("lane up"), "{log}");
            }
        }
    }

    /// Two rings of 256 KiB fit 560, but not with their queues. No queues fit beside rings in 44.
    #[test]
    #[ignore = "slow"]
    fn queues_count_as_locked_memory() {
        let site = strict_site();
        let start = |kib| {
            let (limit, end) = (format!("ulimit -l {kib}"), |command| strict(command, "mlx5"));
            let limited = |command| end(command).env("RSRUST_RING_SIZE", "256K").unprivileged();
            Stream::start(Stage::new(&site), Role::Client, &limit, limited, end)
        };
        let [_, log] = finish_on_an_unbroken_lane(start(560));
        assert!(log.contains("no locked memory for a queue"), "{log}");

        let mut stream = start(44);
        stream.wait_for_log(Role::Client, "memlock: create_");
        stream.finish_without_a_lane();
    }
}
