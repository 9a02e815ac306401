//! The host's RDMA ports, as sysfs describes them. This needs no library and no permission.

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

pub struct Port {
    pub device: String,
    pub number: String,
    /// Such as `ACTIVE` or `DOWN`.
    pub state: String,
    pub link_layer: String,
    pub rate: String,
    pub driver: String,
    pub firmware: String,
    /// That of its first network interface.
    pub mtu: Option<u32>,
    pub is_iwarp: bool,
    pub is_soft_roce: bool,
    pub gids: usize,
    /// The network interfaces whose traffic this port can carry.
    pub interfaces: Vec<String>,
    /// Their addresses, IPv4 first, without link-local ones.
    pub addresses: Vec<IpAddr>,
    /// The file through which programs open the device.
    pub node: Option<PathBuf>,
}

impl Port {
    pub fn name(&self) -> String {
        format!("{}/{}", self.device, self.number)
    }
}

pub fn list() -> Vec<Port> {
    let devices = entries(Path::new("/sys/class/infiniband"));
    let ports = |device: &PathBuf| -> Vec<Port> {
        entries(&device.join("ports")).iter().map(|port| read_port(device, port)).collect()
    };
    devices.iter().flat_map(ports).collect()
}

fn read_port(device: &Path, port: &Path) -> Port {
    let name = file_name(device);
    let is_set = |gid: &PathBuf| text(gid).chars().any(|digit| !"0:".contains(digit));
    let interfaces = interfaces_of(device, port);
    let mut addresses: Vec<_> = (if_addrs::get_if_addrs().unwrap_or_default().iter())
        .filter(|own| interfaces.contains(&own.name) && !own.is_link_local())
        .map(|own| own.ip())
        .collect();
    addresses.sort();
    let node = entries(Path::new("/sys/class/infiniband_verbs"))
        .into_iter()
        .find(|verbs| text(&verbs.join("ibdev")) == name)
        .map(|verbs| Path::new("/dev/infiniband").join(file_name(&verbs)));
    let is_iwarp = text(&device.join("node_type")).ends_with("RNIC");
    let (description, driver) = (text(&device.join("node_desc")), device.join("device/driver"));
    let mtu = |name| text(&Path::new("/sys/class/net").join(name).join("mtu")).parse().ok();
    Port {
        number: file_name(port),
        state: text(&port.join("state")).rsplit(' ').next().unwrap_or_default().to_owned(),
        link_layer: text(&port.join("link_layer")),
        rate: text(&port.join("rate")),
        is_iwarp,
        is_soft_roce: description == "rxe",
        driver: fs::read_link(driver).map_or(description, |driver| file_name(&driver)),
        firmware: text(&device.join("fw_ver")),
        mtu: interfaces.first().and_then(mtu),
        gids: entries(&port.join("gids")).into_iter().filter(is_set).count(),
        device: name,
        interfaces,
        addresses,
        node,
    }
}

/// RoCE names an interface in each GID. IPoIB interfaces hang off the adapter, counting ports from 0.
fn interfaces_of(device: &Path, port: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        entries(&port.join("gid_attrs/ndevs")).iter().map(|n| text(n)).collect();
    let index = file_name(port).parse::<u32>().map_or(0, |number| number.saturating_sub(1));
    let on_this_port = |net: &&PathBuf| text(&net.join("dev_port")).parse() == Ok(index);
    names.extend(
        entries(&device.join("device/net")).iter().filter(on_this_port).map(|n| file_name(n)),
    );
    names.retain(|name| !name.is_empty());
    names.sort();
    names.dedup();
    names
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Empty if the file cannot be read, as the unused entries of a GID table cannot.
fn text(file: &Path) -> String {
    fs::read_to_string(file).unwrap_or_default().trim().to_owned()
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
