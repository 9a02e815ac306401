//! A pair of hosts that one fabric joins.

use std::env;
use std::fs::{self, File};
use std::path::PathBuf;

use rustix::fs::FlockOperation;

use crate::host::{Host, Place};
use crate::namespace::Namespace;
use crate::{Meter, lab};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fabric {
    Shm,
    Rdma,
}

/// Two hosts. By convention servers run on `a` and clients on `b`.
pub struct Site {
    pub a: Host,
    pub b: Host,
    pub fabric: Fabric,
    // Dropped in this order, after the hosts.
    _namespace: Option<Namespace>,
    _reservation: Option<File>,
    _folder: Folder,
}

impl Site {
    /// Loopback in a fresh network namespace. `a` and `b` are one machine, with a folder each.
    pub fn shm() -> Self {
        let namespace = Namespace::create();
        let folder = Folder::create();
        let [a, b] = ["a", "b"].map(|name| {
            Host::new(name, Place::Loopback, namespace.shell(), ["127.0.0.1", "::1"], &folder.0)
        });
        let _namespace = Some(namespace);
        Self { a, b, fabric: Fabric::Shm, _namespace, _reservation: None, _folder: folder }
    }

    /// The lab, or the real hosts in `RSRUST_TEST_HOST_A` and `_B`, for this test alone.
    pub fn rdma() -> Self {
        Self::rdma_hosts(lab::reserve(FlockOperation::LockExclusive))
    }

    /// The same hosts beside other tests: for those that read no host-wide counter and break nothing.
    pub fn rdma_shared() -> Self {
        Self::rdma_hosts(lab::reserve(FlockOperation::LockShared))
    }

    /// The lab's hosts by their addresses on the cable that has no RDMA.
    pub fn on_front_end(mut self) -> Self {
        (self.a.address, self.b.address) = ("10.1.0.1".into(), "10.1.0.2".into());
        self
    }

    fn rdma_hosts(reservation: File) -> Self {
        let folder = Folder::create();
        let [a, b] = if env::var_os("RSRUST_TEST_HOST_A").is_some() {
            ["a", "b"].map(|name| real_host(name, &folder))
        } else {
            lab::boot();
            [("a", ["192.0.2.1", "fd00::1"]), ("b", ["192.0.2.2", "fd00::2"])].map(
                |(name, addresses)| {
                    Host::new(name, Place::Lab, lab::shell(name), addresses, &folder.0)
                },
            )
        };
        let _reservation = Some(reservation);
        Self { a, b, fabric: Fabric::Rdma, _namespace: None, _reservation, _folder: folder }
    }

    /// A port below the ephemeral range that no recent test has had, in this process or another.
    pub fn free_port(&self) -> u16 {
        (10_000 + lab::next_number() % 20_000) as u16
    }

    /// Starts counting the bytes that cross TCP.
    pub fn meter(&self) -> Meter<'_> {
        Meter::start(self)
    }
}

fn real_host(name: &'static str, folder: &Folder) -> Host {
    let variable = format!("RSRUST_TEST_HOST_{}", name.to_uppercase());
    let value = env::var(&variable).unwrap_or_default();
    let [destination, ipv4, ipv6] = value.split(',').collect::<Vec<_>>()[..] else {
        panic!("{variable} must be SSH_DESTINATION,IPV4_ADDRESS,IPV6_ADDRESS");
    };
    let shell = ["ssh", "-oBatchMode=yes", "-oLogLevel=error", destination, "bash", "-c"];
    Host::new(name, Place::Remote, shell.map(String::from).into(), [ipv4, ipv6], &folder.0)
}

/// A local temporary folder, removed on drop.
struct Folder(PathBuf);

impl Folder {
    fn create() -> Self {
        // Short, as the path of a Unix socket below it has only 108 bytes.
        let name: String = std::iter::repeat_with(fastrand::alphanumeric).take(8).collect();
        let path = PathBuf::from(format!("/tmp/rsrust-test-{name}"));
        fs::create_dir(&path).expect("create a temporary folder");
        Self(path)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
