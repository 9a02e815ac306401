//! This host's rails: the addresses of its active RDMA ports, as sysfs has them.

use std::fs;
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};

use rsrust_lane::exchange::{MOST_RAILS, RailAddress};

/// A GID table has hundreds of entries, and the kernel fills it from its beginning.
const LONGEST_GAP: u8 = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rail {
    pub device: String,
    pub port: u8,
    pub(crate) gid_index: u8,
    pub address: RailAddress,
}

/// Those of `device` alone, if it is named. The most useful come first. It opens descriptors.
pub fn list_rails(device: Option<&str>) -> Vec<Rail> {
    let mut rails = Vec::new();
    for folder in entries(Path::new("/sys/class/infiniband")) {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        // iWARP has no queue pairs that could be joined by hand.
        if device.is_some_and(|it| it != name) || !text(&folder, "node_type").ends_with(": CA") {
            continue;
        }
        let is_close = lists_our_processor(&text(&folder, "device/local_cpulist"));
        for port in entries(&folder.join("ports")) {
            let number = port.file_name().and_then(|number| number.to_str()?.parse().ok());
            let Some(number) = number.filter(|_| text(&port, "state").ends_with(": ACTIVE")) else {
                continue;
            };
            rails.extend(addresses(&port).into_iter().map(|(gid_index, gid, lid)| Rail {
                device: name.to_string(),
                port: number,
                gid_index,
                address: RailAddress { gid, lid, is_close },
            }));
        }
    }
    rails.sort_by_key(|Rail { address: RailAddress { gid, lid, is_close }, .. }| {
        (*lid == 0, gid.to_ipv4_mapped().is_none(), gid.is_unicast_link_local(), !is_close)
    });
    rails.truncate(MOST_RAILS);
    rails
}

/// Each with its index and its LID.
fn addresses(port: &Path) -> Vec<(u8, Ipv6Addr, u16)> {
    let gid = |index: u8| {
        let gid = text(port, &format!("gids/{index}")).parse::<Ipv6Addr>().ok();
        gid.filter(|gid| !gid.is_unspecified())
    };
    if text(port, "link_layer") == "InfiniBand" {
        let lid = u16::from_str_radix(text(port, "lid").trim_start_matches("0x"), 16).ok();
        return Vec::from_iter(
            gid(0).zip(lid.filter(|lid| *lid != 0)).map(|(gid, lid)| (0, gid, lid)),
        );
    }
    let (mut found, mut last) = (Vec::new(), 0);
    for index in 0..=u8::MAX {
        match gid(index) {
            Some(gid) => {
                let is_routable = text(port, &format!("gid_attrs/types/{index}")) == "RoCE v2";
                found.extend(is_routable.then_some((index, gid, 0)));
                last = index;
            }
            None if index - last >= LONGEST_GAP => break,
            None => {}
        }
    }
    found
}

/// For a list such as `0-15,32-47`.
fn lists_our_processor(list: &str) -> bool {
    let own = rustix::thread::sched_getcpu();
    list.split(',').any(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        first.parse().ok().zip(last.parse().ok()).is_some_and(|(a, b)| (a..=b).contains(&own))
    })
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths =
        Vec::from_iter(fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()));
    paths.sort();
    paths
}

/// Empty if it cannot be read.
fn text(folder: &Path, file: &str) -> String {
    fs::read_to_string(folder.join(file)).unwrap_or_default().trim().to_owned()
}
