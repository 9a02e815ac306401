//! A connection that the kernel encrypts or signs never moves to RDMA.

mod rdma {
    use preload_tests::Site;

    use crate::{run, start};

    /// ESP for one TCP port at both hosts, until this is dropped.
    struct Ipsec<'site>(&'site Site);

    impl<'site> Ipsec<'site> {
        fn protect(site: &'site Site, port: u16) -> Self {
            let (server, client) = (&site.a.address, &site.b.address);
            let cipher = format!("aead 'rfc4106(gcm(aes))' 0x{} 128", "5a".repeat(20));
            let to_server = format!("src {client} dst {server}");
            let to_client = format!("src {server} dst {client}");
            for host in [&site.a, &site.b] {
                let state = |ends| format!("ip xfrm state add {ends} proto esp spi 256 {cipher}");
                host.sh(format!("{}; {}", state(&to_server), state(&to_client))).succeed();
            }
            for (host, ends, side) in [(&site.a, to_client, "sport"), (&site.b, to_server, "dport")]
            {
                let selector = format!("{ends} proto tcp {side} {port}");
                host.sh(format!("ip xfrm policy add {selector} dir out tmpl proto esp")).succeed();
                // What comes in under ESP must have a policy too.
                let back = if side == "sport" { "dport" } else { "sport" };
                let inbound = format!("proto tcp {back} {port} dir in tmpl proto esp level use");
                host.sh(format!("ip xfrm policy add dst {} {inbound}", host.address)).succeed();
            }
            Self(site)
        }
    }

    impl Drop for Ipsec<'_> {
        fn drop(&mut self) {
            for host in [&self.0.a, &self.0.b] {
                host.sh("ip xfrm policy flush; ip xfrm state flush").run();
            }
        }
    }

    #[test]
    fn ipsec_keeps_only_its_own_port_on_tcp() {
        let site = Site::rdma();
        let port = site.free_port();
        let _ipsec = Ipsec::protect(&site, port);
        let meter = site.meter();
        run(&site, port, "stays_on_tcp", true);
        assert_eq!(meter.soft_roce_packets(), 0);
        run(&site, site.free_port(), "reach_lane", true);
    }

    #[test]
    fn ipsec_that_comes_later_ends_the_lane() {
        let site = Site::rdma();
        let port = site.free_port();
        let [_server, client] = start(&site, port, "leaves_lane_for_ipsec", true);
        site.b.wait_until("[ -e on-a-lane ]");
        let _ipsec = Ipsec::protect(&site, port);
        site.b.sh(": >protected").succeed();
        assert_eq!(client.wait().success(), "passed\n");
    }

    /// The server's socket has its key from the listener.
    #[test]
    fn md5_keeps_a_connection_on_tcp() {
        let site = Site::rdma();
        let meter = site.meter();
        run(&site, site.free_port(), "is_signed", true);
        assert_eq!(meter.soft_roce_packets(), 0);
    }
}
