//! A server that forks, and clients that check every byte until they are stopped.

use std::sync::LazyLock;

use preload_tests::{Command, Fabric, Job, MIB, Site, built, compile, quote};

pub static PROGRAM: LazyLock<String> =
    LazyLock::new(|| compile("stream", include_str!("stream.c"), &["-O2"]));

pub struct Server<'site> {
    pub site: &'site Site,
    pub port: u16,
    pub pid: String,
    pub job: Job<'site>,
}

pub struct Client<'site> {
    site: &'site Site,
    port: u16,
    folder: String,
    pub job: Job<'site>,
}

impl<'site> Server<'site> {
    pub fn start(site: &'site Site) -> Self {
        Self::start_as(site, Command::preload)
    }

    pub fn start_as(site: &'site Site, setup: impl Fn(Command<'site>) -> Command<'site>) -> Self {
        let port = site.free_port();
        site.a.sh(format!("cp -n {} stream", *PROGRAM)).succeed();
        let job =
            setup(site.a.sh(format!("echo $$ >{port}.pid; exec ./stream serve {port}"))).start();
        site.a.wait_for_listener(port);
        let pid = site.a.sh(format!("cat {port}.pid")).succeed().trim().to_owned();
        Self { site, port, pid, job }
    }

    pub fn connect(&self) -> Client<'site> {
        self.connect_as(Command::preload)
    }

    pub fn connect_as(&self, setup: impl Fn(Command<'site>) -> Command<'site>) -> Client<'site> {
        let (site, port) = (self.site, self.port);
        let folder = site.free_port().to_string();
        site.b.sh(format!("mkdir -m 777 {folder}; cp {} {folder}/stream", *PROGRAM)).succeed();
        // A guest has one slow core, which the tools need too.
        let pause = if site.fabric == Fabric::Shm { 200 } else { 20_000 };
        let ask = format!("cd {folder}; exec ./stream ask {} {port} {pause}", site.a.address);
        let job = setup(site.b.sh(ask)).start();
        site.b.wait_until(&format!("[[ -s {folder}/bytes ]]"));
        Client { site, port, folder, job }
    }
}

impl<'site> Client<'site> {
    pub fn bytes(&self) -> u64 {
        self.site
            .b
            .sh(format!("cat {}/bytes", self.folder))
            .succeed()
            .trim()
            .parse()
            .expect("a count")
    }

    /// Returns how many bytes have gone by, which is at least a mebibyte.
    pub fn run_on(&self) -> u64 {
        let start = self.bytes();
        self.site.b.wait_until(&format!("(($(<{}/bytes) > {}))", self.folder, start + MIB));
        self.bytes() - start
    }

    /// A shell condition: every client of its server has a lane.
    pub fn has_lane(&self) -> String {
        let ss = format!("{} ss --json --path tcp --port {}", quote(&built("rsrust")), self.port);
        format!(r#"[[ $({ss}) == '{{"connections":[]'* ]]"#)
    }

    pub fn wait_for_lane(&self) {
        self.site.b.wait_until(&self.has_lane());
    }

    /// By the kernel's counters, so it must be the only busy client.
    #[track_caller]
    pub fn assert_on_lane(&self) {
        self.wait_for_lane();
        let meter = self.site.meter();
        meter.assert_lane_share(self.run_on(), 0.8);
    }

    #[track_caller]
    pub fn assert_on_tcp(&self) {
        let meter = self.site.meter();
        // One message may have been under way.
        meter.assert_all_on_tcp(self.run_on() - 80_000);
    }

    #[track_caller]
    pub fn finish(self) -> u64 {
        let Self { site, folder, job, .. } = self;
        site.b.sh(format!("touch {folder}/stop")).succeed();
        job.wait().quiet_success();
        site.b.sh(format!("cat {folder}/bytes")).succeed().trim().parse().expect("a count")
    }
}
