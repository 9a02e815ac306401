//! The proof of a lane: the payload arrived, and the kernel did not carry it over TCP.

use crate::host::Place;
use crate::{Fabric, Site};

const COUNT_TRAFFIC: &str = include_str!("../../scripts/lib/count-traffic.sh");

/// The most payload in one RoCE packet.
const RDMA_MTU: u64 = 4096;

/// The kernel's counters for a whole site, from a starting point.
pub struct Meter<'site> {
    site: &'site Site,
    start: Traffic,
}

#[derive(Clone, Copy, Default)]
struct Traffic {
    tcp_bytes: u64,
    soft_roce_packets: u64,
}

impl<'site> Meter<'site> {
    pub(crate) fn start(site: &'site Site) -> Self {
        Self { site, start: Traffic::read(site) }
    }

    /// Bytes sent over TCP so far, both ways, headers included.
    pub fn tcp_bytes(&self) -> u64 {
        self.traffic().tcp_bytes
    }

    /// Soft-RoCE packets sent so far, both ways. Zero outside the lab.
    pub fn soft_roce_packets(&self) -> u64 {
        self.traffic().soft_roce_packets
    }

    /// Asserts that at least `share` (0 to 1) of `payload` bytes went round TCP.
    #[track_caller]
    pub fn assert_lane_share(&self, payload: u64, share: f64) {
        let Traffic { tcp_bytes, soft_roce_packets } = self.traffic();
        let off_tcp = payload.saturating_sub(tcp_bytes);
        assert!(
            off_tcp as f64 >= payload as f64 * share && payload > 0,
            "lane share below {share}: TCP carried {tcp_bytes} bytes for a payload of {payload}"
        );
        assert!(
            self.site.a.place != Place::Lab || soft_roce_packets * RDMA_MTU >= off_tcp,
            "{soft_roce_packets} RDMA packets cannot hold the {off_tcp} bytes that left TCP"
        );
    }

    /// Asserts that all `payload` bytes crossed TCP.
    #[track_caller]
    pub fn assert_all_on_tcp(&self, payload: u64) {
        let tcp_bytes = self.tcp_bytes();
        assert!(tcp_bytes >= payload, "TCP carried {tcp_bytes} bytes for a payload of {payload}");
    }

    fn traffic(&self) -> Traffic {
        let now = Traffic::read(self.site);
        Traffic {
            tcp_bytes: now.tcp_bytes - self.start.tcp_bytes,
            soft_roce_packets: now.soft_roce_packets - self.start.soft_roce_packets,
        }
    }
}

impl Traffic {
    fn read(site: &Site) -> Self {
        let hosts = match site.fabric {
            Fabric::Shm => vec![&site.a],
            Fabric::Rdma => vec![&site.a, &site.b],
        };
        let jobs: Vec<_> = hosts.into_iter().map(|host| host.sh(COUNT_TRAFFIC).start()).collect();
        let mut total = Self::default();
        for job in jobs {
            let counters = job.wait().success();
            let (bytes, packets) = counters.trim().split_once(' ').expect("two counters");
            total.tcp_bytes += bytes.parse::<u64>().expect("a byte count");
            total.soft_roce_packets += packets.parse::<u64>().expect("a packet count");
        }
        total
    }
}
