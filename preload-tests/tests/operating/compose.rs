//! The manual's Compose recipe under a real engine, with its default seccomp profile and capabilities.
//! The image is made of this machine's files.

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use preload_tests::{MIB, built, quote};

use crate::recipe;
use crate::stream::PROGRAM;

const LIMIT: Duration = Duration::from_secs(60);
const VALUE: u64 = 20_000;
const REQUESTS: u64 = 2000;
/// What the test adds to the recipe. The gateway's address is how a container reaches a published port.
const EXTRAS: &str = r#"
services:
  cache:
    command: [redis-server, --save, "", --protected-mode, "no"]
    ports: ["GATEWAY::6379"]
  app:
    command: [sleep, "600"]
    working_dir: /tmp
    stop_signal: SIGKILL
  gopher:
    extends: {file: compose.yaml, service: app}
    entrypoint: [sh, -c, 'exec env A=1 gopher echo :7000']
    stop_signal: SIGKILL
  echo:
    extends: {file: compose.yaml, service: app}
    command: [stream, serve, "7001"]
    stop_signal: SIGKILL
"#;
const MAKE_IMAGE: &str = r#"
mkdir -p root/{bin,etc,tmp}; chmod 1777 root/tmp
for program in sh env sleep cat touch redis-server redis-benchmark redis-cli; do
  cp "$(command -v $program)" root/bin/
done
cp "$STREAM" root/bin/stream
(cd "$GO" && CGO_ENABLED=0 GOCACHE=$OLDPWD/cache /usr/bin/go build -buildvcs=false -o "$OLDPWD/root/bin/gopher")
{ ldd root/bin/* "$TOOL" 2>/dev/null || true; } | grep -o '[[:space:]]/[^ ]*' | sort -u | xargs cp --parents -Lt root
echo redis:x:999:999::/tmp: >root/etc/passwd
tar -cC root . | docker import - "$NAME"
"#;

struct Project {
    name: String,
    folder: PathBuf,
    compose: &'static str,
}

fn works(command: &str) -> bool {
    process::Command::new("sh").args(["-c", command]).output().is_ok_and(|it| it.status.success())
}

impl Project {
    /// `None` without an engine.
    fn start() -> Option<Self> {
        let forms = ["docker compose", "docker-compose"];
        let compose =
            forms.into_iter().find(|it| works(&format!("docker info && {it} version")))?;
        let name = format!("rsrust-test-{}", process::id());
        let project = Self { folder: std::env::temp_dir().join(&name), name, compose };
        fs::create_dir(&project.folder).expect("make a folder");
        let go = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/go");
        let places =
            format!("STREAM={} TOOL={} GO={}", *PROGRAM, quote(&built("rsrust")), quote(go));
        project.sh(&format!("{places} NAME={}\n{MAKE_IMAGE}", project.name));

        let recipe = recipe("yaml")
            .replace("image: redis", &format!("image: {}", project.name))
            .replace("image: IMAGE", &format!("image: {}", project.name))
            .replace(
                "- /usr/lib/x86_64-linux-gnu/librsrust.so:",
                &format!("- {}:", built("librsrust.so")),
            )
            .replace("- /usr/bin/rsrust:", &format!("- {}:", built("rsrust")));
        fs::write(project.folder.join("compose.yaml"), recipe).expect("write the recipe");
        fs::write(
            project.folder.join("extras.yaml"),
            EXTRAS.replace("GATEWAY", &project.gateway()),
        )
        .expect("write the extras");
        project.compose("up --detach");
        Some(project)
    }

    /// The host's address on Docker's own bridge.
    fn gateway(&self) -> String {
        self.sh("ip -4 -o address show docker0 | grep -oP 'inet \\K[0-9.]+'")
    }

    fn try_sh(&self, script: &str) -> process::Output {
        let mut bash = process::Command::new("timeout");
        bash.args(["120", "bash", "-eo", "pipefail", "-c", script]).current_dir(&self.folder);
        bash.stdin(process::Stdio::null()).output().expect("start bash")
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        let output = self.try_sh(script);
        assert!(output.status.success(), "{script}:\n{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }

    fn compose_line(&self, arguments: &str) -> String {
        format!("{} -p {} -f compose.yaml -f extras.yaml {arguments}", self.compose, self.name)
    }

    #[track_caller]
    fn compose(&self, arguments: &str) -> String {
        self.sh(&self.compose_line(arguments))
    }

    #[track_caller]
    fn wait_until(&self, condition: &str) {
        let deadline = Instant::now() + LIMIT;
        while !self.try_sh(condition).status.success() {
            assert!(Instant::now() < deadline, "never true: {condition}");
            thread::sleep(Duration::from_millis(50));
        }
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        self.try_sh(&self.compose_line("down --volumes --timeout 0"));
        self.try_sh(&format!("docker image rm {}", self.name));
        let _ = fs::remove_dir_all(&self.folder);
    }
}

/// The container in which the clients run.
struct App<'a> {
    project: &'a Project,
    id: String,
}

impl App<'_> {
    fn exec(&self, command: &str) -> String {
        format!("docker exec {} {command}", self.id)
    }

    fn run(&self, command: &str) -> String {
        self.project.sh(&self.exec(command))
    }

    /// The bytes that its interface has carried, both ways.
    fn network_bytes(&self) -> u64 {
        let counters = "/sys/class/net/eth*/statistics/[rt]x_bytes";
        let text = self.run(&format!("sh -c 'cat {counters}'"));
        text.lines().map(|line| line.parse::<u64>().expect("a count")).sum()
    }

    /// `work` returns its payload.
    fn lane_share(&self, work: impl FnOnce() -> u64) -> f64 {
        let before = self.network_bytes();
        let payload = work();
        1.0 - (self.network_bytes() - before) as f64 / payload as f64
    }

    fn redis_share(&self, server: &str) -> f64 {
        self.project.wait_until(&self.exec(&format!("redis-cli {server} del mylist")));
        let share = self.lane_share(|| {
            self.run(&format!(
                "redis-benchmark {server} -t lpush -c 2 -n {REQUESTS} -d {VALUE} -q"
            ));
            REQUESTS * VALUE
        });
        assert_eq!(self.run(&format!("redis-cli {server} llen mylist")), REQUESTS.to_string());
        share
    }

    fn streamed(&self) -> u64 {
        self.run("cat bytes").parse().expect("a count")
    }

    fn stream_on(&self) -> u64 {
        let start = self.streamed();
        self.project.wait_until(&format!(
            "(($({}) > {}))",
            self.exec("cat bytes"),
            start + 20 * MIB
        ));
        self.streamed() - start
    }
}

/// As on TCP, the stream stops while the network is gone, and goes on with the right bytes afterwards.
fn disconnect_in_mid_stream(app: &App<'_>) {
    let (project, network) = (app.project, format!("{}_default", app.project.name));
    let server = project.compose("ps --quiet echo");
    let form = "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}";
    let address = project.sh(&format!("docker inspect --format '{form}' {server}"));
    let client = format!("sh -c 'stream ask {address} 7001 100 && touch succeeded'");
    project.sh(&format!("docker exec --detach {} {client}", app.id));
    project.wait_until(&format!("[[ $({}) ]]", app.exec("cat bytes")));
    assert!(app.lane_share(|| app.stream_on()) > 0.9);

    project.sh(&format!("docker network disconnect {network} {server}"));
    let count = app.exec("cat bytes");
    project.wait_until(&format!("[[ $({count}) == $(sleep 2; {count}) ]]"));
    project.sh(&format!("docker network connect {network} {server}"));
    app.stream_on();
    app.run("touch stop");
    project.wait_until(&app.exec("cat succeeded"));
}

#[test]
fn the_recipe_holds_under_docker() {
    let Some(project) = Project::start() else {
        // The harness hides what a passing test prints by a macro.
        let _ = writeln!(std::io::stderr(), "SKIPPED: the Compose test needs Docker and Compose");
        return;
    };
    let app = App { project: &project, id: project.compose("ps --quiet app") };
    let over_the_bridge = app.redis_share("-h cache");
    assert!(over_the_bridge > 0.9, "{over_the_bridge}");

    // Docker's proxy or its NAT carries this, by the engine's settings. Either way the bytes are right.
    let published = project.compose("port cache 6379").replace(':', " -p ");
    let by_published_port = app.redis_share(&format!("-h {published}"));

    project.compose("restart cache");
    let after_restart = app.redis_share("-h cache");
    assert!(after_restart > 0.9, "{after_restart}");

    project.wait_until(&app.exec("gopher ask gopher:7000 1 1"));
    let of_go = app.lane_share(|| {
        app.run(&format!("sh -c 'gopher ask gopher:7000 {REQUESTS} {VALUE}'"));
        2 * REQUESTS * VALUE
    });
    assert!(of_go > 0.9, "{of_go}");
    println!("{over_the_bridge:.3} {by_published_port:.3} {after_restart:.3} {of_go:.3}");

    disconnect_in_mid_stream(&app);
}
