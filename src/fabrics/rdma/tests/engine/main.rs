//! The engine on real verbs. Each test starts itself again on an RDMA host, and connects there
//! to that host's own address.

mod bench;
mod connections;
mod process;
mod streams;

use std::env;
use std::net::IpAddr;

use preload_tests::{Site, quote};

const ADDRESS: &str = "RSRUST_ENGINE_TEST_ADDRESS";

fn on_rdma_host(name: &str, test: fn(IpAddr)) {
    if let Ok(address) = env::var(ADDRESS) {
        return test(address.parse().unwrap());
    }
    let site = Site::rdma();
    let program = quote(env::current_exe().unwrap().to_str().unwrap());
    let command = site.a.sh(format!("{program} --exact rdma::{name} --nocapture"));
    let output = command.env(ADDRESS, &site.a.address).run().quiet_success();
    assert!(output.contains("1 passed"), "{output}");
}

macro_rules! rdma_tests {
    ($($module:ident::$name:ident,)*) => {
        mod rdma {
            $(#[test]
            fn $name() {
                crate::on_rdma_host(stringify!($name), crate::$module::$name);
            })*
        }
    };
}

rdma_tests! {
    connections::refusals_keep_their_reasons,
    connections::a_hang_up_reaches_the_peer,
    connections::device_removal_is_not_held_up,
    process::every_descriptor_is_adopted_and_released,
    process::a_forked_child_starts_afresh,
    process::rings_shrink_to_the_memlock_limit_after_setuid,
    streams::bytes_arrive_in_order,
    streams::a_sleeper_wakes_for_data_but_not_for_its_own_answer,
    streams::a_dead_link_keeps_the_unconfirmed_bytes,
}
