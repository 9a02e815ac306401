//! Each step of setting up an RDMA lane fails, with an errno that nothing else would give, or is slow.

use std::io;

use preload_tests::{Command, MIB, Site};

use crate::stress::Role::{self, Client, Server};
use crate::stress::{Stage, Stream};

#[derive(Clone, Copy)]
enum Returns {
    Null,
    MinusOne,
    Errno,
}

use Returns::{Errno, MinusOne, Null};

/// The function, how it fails, the step on record, and the ends that call it.
const STEPS: [(&str, Returns, &str, &[Role]); 18] = [
    ("rdma_create_event_channel", Null, "create_channel", &[Client, Server]),
    ("rdma_create_id", MinusOne, "create_id", &[Server, Client]),
    ("rdma_bind_addr", MinusOne, "bind", &[Client]),
    ("rdma_listen", MinusOne, "listen", &[Client]),
    ("rdma_resolve_addr", MinusOne, "resolve_addr", &[Server]),
    ("rdma_resolve_route", MinusOne, "resolve_route", &[Server]),
    ("ibv_open_device", Null, "open_device", &[Server, Client]),
    ("ibv_query_device", Errno, "open_device", &[Client, Server]),
    ("ibv_alloc_pd", Null, "alloc_pd", &[Server, Client]),
    ("ibv_reg_mr", Null, "reg_mr", &[Client, Server]),
    ("ibv_create_comp_channel", Null, "create_comp_channel", &[Server, Client]),
    ("ibv_create_cq", Null, "create_cq", &[Client, Server]),
    ("ibv_create_qp", Null, "create_qp", &[Server, Client]),
    ("rdma_init_qp_attr", MinusOne, "modify_qp", &[Client, Server]),
    ("ibv_modify_qp", Errno, "modify_qp", &[Server, Client]),
    ("rdma_connect", MinusOne, "connect", &[Server]),
    ("rdma_accept", MinusOne, "accept", &[Client]),
    ("rdma_establish", MinusOne, "connect", &[Server]),
];

/// A rail would be a way round a step that finds no route.
fn without_rails(command: Command<'_>) -> Command<'_> {
    command.preload().env("RSRUST_RAILS", "off")
}

fn fail_steps(is_chosen: impl Fn(&str) -> bool) {
    let site = Site::rdma();
    let stage = Stage::new(&site);
    let tamper = Role::BOTH.map(|role| stage.build_tamper(role));
    for ((function, returns, step, roles), errno) in STEPS.into_iter().zip(libc::EL3HLT..) {
        let result = match returns {
            Null => 0,
            MinusOne => -1,
            Errno => errno,
        };
        for &role in roles.iter().filter(|_| is_chosen(function)) {
            println!("{function} fails in the {role:?}");
            let mut stream = Stream::start(
                stage.with_new_port(),
                role,
                tamper[role as usize],
                |end| {
                    let end = without_rails(end).env("FAIL_FUNCTION", function);
                    end.env("FAIL_ERRNO", errno).env("FAIL_RESULT", result)
                },
                without_rails,
            );
            stream
                .wait_for_log(role, &format!(": {step}: {}", io::Error::from_raw_os_error(errno)));
            stream.wait_for_path("tcp");
            stream.finish_without_a_lane();
        }
    }
}

/// The server's dials are far apart by then, and the transfer must not run through the gap on TCP.
fn send_from_a_slow_listener(delay_us: u32) {
    const BYTES: u64 = 30 * MIB;
    let site = Site::rdma();
    let tamper = Stage::new(&site).build_tamper(Client);
    let (address, port) = (&site.a.address, site.free_port());
    let mut server = site.a.sh(format!("iperf -s -p {port}")).preload().start();
    site.a.wait_for_listener(port);
    let meter = site.meter();
    let client = site.b.sh(format!("{tamper}; iperf -c {address} -p {port} -n {BYTES}"));
    client.preload().env("LISTEN_DELAY_US", delay_us).succeed();
    server.wait_for_output("Bytes");
    meter.assert_lane_share(BYTES, 0.8);
}

mod rdma {
    const SAMPLE: [&str; 3] = ["ibv_reg_mr", "rdma_connect", "rdma_accept"];

    #[test]
    fn registering_connecting_and_accepting_fail() {
        super::fail_steps(|function| SAMPLE.contains(&function));
    }

    #[test]
    fn bulk_waits_for_a_slow_listener() {
        [250_000, 650_000].into_iter().for_each(super::send_from_a_slow_listener);
    }

    #[test]
    #[ignore = "slow"]
    fn every_other_step_fails() {
        super::fail_steps(|function| !SAMPLE.contains(&function));
    }
}
