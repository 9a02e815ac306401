//! A stream from `b` to `a` that runs until it is told to finish, and is then checked.

use preload_tests::{Job, Site, built, quote};

pub struct Flow<'site> {
    site: &'site Site,
    port: u16,
    server: Job<'site>,
    client: Job<'site>,
}

impl<'site> Flow<'site> {
    /// `rules` are the server's and the client's.
    pub fn start(site: &'site Site, address: &str, rules: [&str; 2]) -> Self {
        let port = site.free_port();
        let server = site.a.sh(format!("socat -u TCP-LISTEN:{port} - | cksum"));
        let server = server.preload().env("RSRUST_RULES", rules[0]).start();
        site.a.wait_for_listener(port);
        let client = site.b.sh(format!(
            "head -c 100003 /dev/urandom >block{port}; mkfifo copy{port}; cksum <copy{port} &
            until [[ -e stop{port} ]]; do cat block{port}; sleep 0.05; done |
                tee copy{port} | socat -u - TCP:{address}:{port}
            wait $!"
        ));
        Self { site, port, server, client: client.preload().env("RSRUST_RULES", rules[1]).start() }
    }

    /// Waits until the server's entry in `rsrust ss --json` holds `text`, and returns it.
    pub fn wait_for(&self, text: &str) -> String {
        let ss = format!("{} ss --json --port {}", quote(&built("rsrust")), self.port);
        let script = format!(
            "until entry=$({ss}); [[ $entry == *{}* ]]; do
                ((SECONDS < 60)) || {{ echo $entry; exit 1; }}
                sleep 0.2
            done
            echo $entry",
            quote(text)
        );
        self.site.a.sh(script).succeed()
    }

    /// Waits until the kernel's counters show that a megabyte has taken this device.
    pub fn wait_for_traffic_on(&self, device: &str) {
        let packets = format!("$(</sys/class/infiniband/{device}/ports/1/hw_counters/rcvd_pkts)");
        let script =
            format!("goal=$(({packets} + 256)); until (({packets} > goal)); do sleep 0.1; done");
        self.site.a.sh(script).succeed();
    }

    pub fn finish(self) {
        self.site.b.sh(format!("touch stop{}", self.port)).succeed();
        assert_eq!(self.client.wait().quiet_success(), self.server.wait().quiet_success());
    }
}
