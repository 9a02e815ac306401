//! Stock rsocket clients that die before they are accepted keep their address, and use up no room.

mod rdma {
    use preload_tests::Site;

    #[test]
    #[ignore = "slow"]
    fn clients_that_die_before_accept_keep_no_place() {
        let site = Site::rdma();
        let port = site.free_port();
        for host in [&site.a, &site.b] {
            host.write_file("peer.py", include_str!("../fixtures/stock_arrivals.py"));
        }
        let script = |mode| format!("exec python3 -u peer.py {mode} {} {port}", site.a.address);
        let server = site.a.sh(script("serve")).preload();
        let mut server = server.env("RSRUST_RULES", format!("port={port} stock=on")).start();
        server.wait_for_output("listening");
        let count_established = format!("$(ss -Htn state established sport = :{port} | wc -l)");
        for crowd in 0..2 {
            let mut clients = site.b.sh(script("crowd")).start();
            clients.wait_for_output("connected");
            drop(clients);
            site.a.wait_until(&format!("(({count_established} == 0))"));
            site.a.sh("echo >accept").succeed();
            server.wait_for_output(&format!("accepted crowd {crowd}"));
        }
        let _client = site.b.sh(script("one")).start();
        let report = server.wait().success();
        let expected = "accepted crowd 0 from B\naccepted crowd 1 from B\nthen B\n";
        assert!(report.ends_with(&expected.replace('B', &site.b.address.to_string())), "{report}");
    }
}
