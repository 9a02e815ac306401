//! A file of random bytes, and its download.

use crate::{Command, Host, Meter, Output, Site};

/// The file `payload` in a host's folder.
pub struct Payload {
    pub length: u64,
    /// What `cksum` prints when the file is its input.
    pub checksum: String,
}

impl Payload {
    pub fn create(host: &Host, length: u64) -> Self {
        let script = format!("head -c {length} /dev/urandom >payload; cksum <payload");
        Self { length, checksum: host.sh(script).succeed() }
    }
}

/// How to run one end of a download, such as `|end| end.preload()`.
pub type Setup<'a> = &'a dyn Fn(Command<'_>) -> Command<'_>;

/// One connection on which socat on `a` has sent a payload to socat on `b`, which asked for it.
pub struct Download<'site> {
    pub server: Output,
    pub client: Output,
    pub meter: Meter<'site>,
    pub payload: Payload,
}

impl<'site> Download<'site> {
    pub fn run(site: &'site Site, length: u64, server: Setup, client: Setup) -> Self {
        let (payload, port) = (Payload::create(&site.a, length), site.free_port());
        let send = format!("socat -b 65536 'OPEN:payload!!/dev/null' TCP-LISTEN:{port},reuseaddr");
        let receive = format!(
            "socat -b 65536 -t 60 - TCP:{}:{port},shut-none <<<get >received",
            site.a.address
        );
        let server = server(site.a.sh(send)).start();
        site.a.wait_for_listener(port);
        let meter = site.meter();
        let client = client(site.b.sh(format!("{receive}; LD_PRELOAD= cksum <received"))).run();
        Self { server: server.wait(), client, meter, payload }
    }

    /// Asserts that every byte arrived and that neither end printed anything.
    #[track_caller]
    pub fn quiet_success(self) -> Meter<'site> {
        assert_eq!(self.server.quiet_success(), "");
        assert_eq!(self.client.quiet_success(), self.payload.checksum);
        self.meter
    }
}
