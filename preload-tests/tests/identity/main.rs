//! A lane joins the two ends of one connection and no others, whatever their addresses say.

mod apart;
mod found;
mod network;

/// Makes a test of each `fn NAME(Network)` for each way in which two ends can meet.
///
/// The lab's loopback is there for its kernel, whose TCP timestamps may say less than this host's.
#[macro_export]
macro_rules! on_every_network {
    ($($name:ident),+ $(,)?) => {
        mod shm {
            use super::*;
            $(#[test]
            fn $name() {
                super::$name(Network::ipv4(&Site::shm()));
                super::$name(Network::ipv6(&Site::shm()));
            })+
        }

        mod rdma {
            use super::*;
            $(#[test]
            fn $name() {
                super::$name(Network::ipv4(&Site::rdma()));
            })+

            mod elsewhere {
                use super::*;
                $(#[test]
                #[ignore = "slow"]
                fn $name() {
                    let site = Site::rdma();
                    super::super::$name(Network::ipv6(&site));
                    super::super::$name(Network::loopback(&site));
                })+
            }
        }
    };
}
