//! What a reader of the figures must know of each host.

use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

use crate::ports;

#[derive(Serialize, Deserialize)]
pub struct Host {
    pub kernel: String,
    pub processors: usize,
    /// In bytes. `None` stands for no limit.
    pub memlock: Option<u64>,
    pub open_files: Option<u64>,
    pub adapters: Vec<Adapter>,
}

#[derive(Serialize, Deserialize)]
pub struct Adapter {
    pub port: String,
    pub state: String,
    pub driver: String,
    pub firmware: String,
    pub link_layer: String,
    pub rate: String,
    /// That of its network interface.
    pub mtu: Option<u32>,
    pub is_software: bool,
}

impl Host {
    pub fn this_one() -> Self {
        let adapter = |port: ports::Port| Adapter {
            port: port.name(),
            state: port.state,
            driver: port.driver,
            firmware: port.firmware,
            link_layer: port.link_layer,
            rate: port.rate,
            mtu: port.mtu,
            is_software: port.is_soft_roce,
        };
        Self {
            kernel: rustix::system::uname().release().to_string_lossy().into_owned(),
            processors: std::thread::available_parallelism().map_or(1, usize::from),
            memlock: getrlimit(Resource::Memlock).current,
            open_files: getrlimit(Resource::Nofile).current,
            adapters: ports::list().into_iter().map(adapter).collect(),
        }
    }
}
