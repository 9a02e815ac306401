//! Runs shell commands, plain or preloaded, on the two hosts of a [`Site`], and reads the kernel's
//! counters to prove which path their bytes took.
//!
//! ```ignore
//! fn download(site: &Site) {
//!     let port = site.free_port();
//!     let server = site.a.sh(format!("iperf3 -s -1 -p {port}")).preload().start();
//!     site.a.wait_for_listener(port);
//!     let meter = site.meter();
//!     site.b.sh(format!("iperf3 -c {} -p {port} -n 100M", site.a.address)).preload().succeed();
//!     server.wait().success();
//!     meter.assert_lane_share(100 * MIB, 0.9);
//! }
//!
//! on_both_fabrics!(download); // the tests `shm::download` and `rdma::download`
//! ```
//!
//! An `#[ignore]`d test runs under `scripts/test --full`, or under `--soak` if its name contains `soak`.

mod command;
mod compiler;
mod host;
mod job;
mod lab;
mod meter;
mod namespace;
mod paths;
mod payload;
mod site;

pub use command::{Command, quote};
pub use compiler::compile;
pub use host::Host;
pub use job::{Job, Output};
pub use meter::Meter;
pub use paths::built;
pub use payload::{Download, Payload, Setup};
pub use site::{Fabric, Site};

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;

/// Makes the tests `shm::NAME` and `rdma::NAME` from each `fn NAME(&Site)`.
///
/// Attributes in front of a name apply to its RDMA test, which is the slow one.
#[macro_export]
macro_rules! on_both_fabrics {
    ($($(#[$rdma_attribute:meta])* $name:ident),+ $(,)?) => {
        mod shm {
            $(#[test]
            fn $name() {
                super::$name(&$crate::Site::shm());
            })+
        }

        mod rdma {
            $(#[test]
            $(#[$rdma_attribute])*
            fn $name() {
                super::$name(&$crate::Site::rdma());
            })+
        }
    };
}
