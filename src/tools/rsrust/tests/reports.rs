//! The reports, read from a board that this test fills in the library's place.

use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use rsrust_status::{Board, Failure, Path, Reason, Role, Step};
use serde_json::{Value, json};

const RSRUST: &str = env!("CARGO_BIN_EXE_rsrust");

fn report(arguments: &str) -> String {
    let output = Command::new(RSRUST).args(arguments.split(' ')).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn json_report(arguments: &str) -> Value {
    serde_json::from_str(&report(&format!("{arguments} --json"))).unwrap()
}

/// One test, because a process has one board and one name.
#[test]
fn every_report_shows_what_the_board_holds() {
    let pid = std::process::id();
    fs::write("/proc/self/comm", b"a\"\\\x1b[2J\n\xff").unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (server, _) = listener.accept().unwrap();

    let (board, board_fd) = Board::create().unwrap();
    let [fast, slow] = [0, 1].map(|index| board.slot(index).unwrap());
    fast.open(client.as_raw_fd(), Role::Client);
    fast.set_path(Path::Rdma, 256 << 10, "mlx5_0");
    fast.add_sent(Path::Rdma, 3 << 20);
    slow.open(server.as_raw_fd(), Role::Server);
    let refusal = Failure::new(Step::RegMr, libc::ENOMEM).because(Reason::Memlock);
    slow.set_failure(Failure { wanted: 40 << 10, limit: 4096, ..refusal });

    let table = report(&format!("ss --explain -p {pid}"));
    let words = table.split_whitespace().collect::<Vec<_>>().join(" ");
    let (local, peer) = (client.local_addr().unwrap(), client.peer_addr().unwrap());
    assert!(
        words.contains(&format!("ESTAB 0 0 {local} {peer} rdma:mlx5_0 - 3.0M 0 0 -")),
        "{table}"
    );
    assert!(words.contains("memlock (reg_mr: Cannot allocate memory (os error 12), wanted 40 KiB"));
    assert!(words.contains("LimitMEMLOCK") && !table.contains('\x1b'), "{table}");

    let on_tcp = &json_report(&format!("ss --path tcp --port {}", peer.port()))["connections"];
    assert_eq!(on_tcp.as_array().unwrap().len(), 1);
    assert_eq!(on_tcp[0]["process"], "a\"\\?[2J??");
    assert_eq!(
        (&on_tcp[0]["role"], &on_tcp[0]["failure"]["errno"]),
        (&json!("server"), &json!(12))
    );

    board.close(1);
    let metrics = report(&format!("metrics -p {pid}"));
    let process = format!(r#"pid="{pid}",process="a\"\\?[2J??""#);
    for line in [
        format!(r#"rsrust_bytes_total{{{process},path="rdma",direction="sent"}} 3145728"#),
        format!(r#"rsrust_closed_tcp_connections_total{{{process},reason="memlock"}} 1"#),
    ] {
        assert!(metrics.lines().any(|found| found == line), "{line} is not in\n{metrics}");
    }

    let rates = thread::scope(|scope| {
        let top = scope.spawn(|| json_report(&format!("top -n 1 -d 0.3 -p {pid}")));
        while !top.is_finished() {
            fast.add_received(Path::Rdma, 1000);
            thread::sleep(Duration::from_millis(1));
        }
        top.join().unwrap()["rows"][0]["bytes_per_second"]["rdma"].take()
    });
    assert_eq!(rates["sent"], 0, "bytes from before the first sample are no rate");
    assert!((1..1_100_000).contains(&rates["received"].as_u64().unwrap()), "{rates}");

    // A child that merely holds the descriptor must not show its parent's connections as its own.
    let mut forked = Command::new("cat").stdin(Stdio::piped()).stdout(board_fd).spawn().unwrap();
    assert_eq!(json_report(&format!("ss -p {}", forked.id()))["connections"], json!([]));
    forked.wait().unwrap();
}

#[test]
fn config_names_the_origin_of_each_value_and_fails_on_a_bad_one() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("test.toml").display().to_string();
    fs::write(&file, "spin = 1ms\nmode = off\n[[rule]]\nprogram = sh\nfabric = shm\n").unwrap();

    let config = json_report(&format!("config --config {file} --mode EAGER --program sh"));
    assert_eq!(
        config["settings"]["spin"],
        json!({ "value": "1000us", "origin": format!("{file}:1") })
    );
    assert_eq!(config["settings"]["mode"], json!({ "value": "eager", "origin": "RSRUST_MODE" }));
    assert_eq!(config["rules"][0]["rule"], "program=sh fabric=shm");
    assert_eq!(json_report(&format!("config --config {file} --program cat"))["rules"], json!([]));

    let bad = Command::new(RSRUST).args(["config", "--ring-size", "3k"]).output().unwrap();
    assert_eq!(bad.status.code(), Some(1));
    assert!(
        String::from_utf8_lossy(&bad.stderr).contains("RSRUST_RING_SIZE: bad ring_size \"3k\"")
    );
}

#[test]
fn the_documents_cover_every_reason_and_setting() {
    let troubleshooting = include_str!("../../../../docs/troubleshooting.md");
    for reason in Reason::ALL {
        assert!(troubleshooting.contains(&format!("| `{}` |", reason.name())), "{reason:?}");
    }
    let manual = include_str!("../../../../docs/man/librsrust.7");
    let families = rsrust_syscalls::FAMILIES.map(|(name, _)| name);
    for name in rsrust_syscalls::calls().map(|call| call.name()).chain(families) {
        assert!(manual.split([' ', '\n', ',', '.']).any(|word| word == name), "{name}");
    }
    let references = [
        include_str!("../../../../docs/settings.md"),
        include_str!("../../../../docs/man/librsrust.7"),
    ];
    for key in rsrust_settings::Key::ALL {
        assert!(references.iter().all(|text| text.contains(key.variable())), "{key:?}");
    }
}
