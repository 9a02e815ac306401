//! Connections that look alike are not crossed, a proxy is not skipped, and a stranger gets nothing.

use std::time::{SystemTime, UNIX_EPOCH};

use preload_tests::{built, quote};

use crate::network::*;

/// Two connections with the same addresses and ports, which begin at the same instant.
fn run_twins(plain: &[&str]) -> Network {
    let network = Network::new(TWINS);
    let command = |container: &str, script: &str| match plain.contains(&container) {
        true => network.sh(container, script),
        false => network.preloaded(container, script),
    };
    let servers = [("server", "one"), ("server2", "two")]
        .map(|(name, word)| network.serve(name, 5000, command(name, &chat_server(word))));
    let start = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + 2;
    let clients = [("client", "one"), ("client2", "two")].map(|(name, word)| {
        command(name, &format!("{} 40000 {start}", chat_client("10.1.0.3", word))).start()
    });
    for job in clients.into_iter().chain(servers) {
        job.wait().quiet_success();
    }
    network
}

#[test]
fn twins_each_get_their_own_lane() {
    let network = run_twins(&[]);
    network.assert_on_a_lane(["client", "server"], CHAT_BYTES);
    network.assert_on_a_lane(["client2", "server2"], CHAT_BYTES);
}

#[test]
fn a_twin_does_not_stand_in_for_a_plain_peer() {
    for plain in [&["server", "client2"][..], &["server"]] {
        run_twins(plain).assert_on_tcp(["client", "server"], CHAT_BYTES);
    }
}

/// The proxy's halves are joined by a Unix socket, so the server sees the client's very address
/// and port, and the same bytes.
#[test]
fn a_wholly_transparent_proxy_is_not_skipped() {
    for proxy_is_preloaded in [false, true] {
        let network = Network::new(TWINS);
        let half = |container, script| match proxy_is_preloaded {
            true => network.preloaded(container, script),
            false => network.sh(container, script),
        };
        let server =
            network.serve("server2", 5000, network.preloaded("server2", &chat_server("a")));
        let back =
            "socat -b 65536 -r up -R down UNIX-LISTEN:joint TCP:10.1.0.3:5000,sourceport=40000";
        let back = half("client2", back).start();
        network.site.a.wait_until("[[ -S joint ]]");
        let front =
            half("server", "socat -b 65536 TCP-LISTEN:5000 UNIX:joint,retry=50,interval=0.1");
        let _front = network.serve("server", 5000, front);
        let client = format!("{} 40000", chat_client("10.1.0.3", "a"));
        network.preloaded("client", &client).run().quiet_success();
        server.wait().quiet_success();
        back.wait().success();
        assert_eq!(network.site.a.sh("cat up down | wc -c").succeed(), format!("{CHAT_BYTES}\n"));
    }
}

/// Runs a chat under `rsrust run`, with what each end puts before that. Returns the server's summary
/// and the client's.
fn chat_with(network: &Network, [server, client]: [&str; 2]) -> [String; 2] {
    let tools = ["rsrust", "librsrust.so"].map(|name| quote(&built(name))).join(" ");
    network.site.a.sh(format!("cp {tools} .")).succeed();
    let launcher = format!("./rsrust run -s --rendezvous {}", network.folder);
    let end = |name, before, chat| network.sh(name, &format!("{before} {launcher} {chat}"));
    let server = network.serve("server", 5000, end("server", server, chat_server("a")));
    let client = end("client", client, chat_client("10.1.0.3", "a")).run();
    [server.wait(), client].map(|output| {
        assert_eq!(output.status, 0, "{output}");
        output.stderr.split_whitespace().collect::<Vec<_>>().join(" ")
    })
}

#[test]
fn two_users_get_a_lane_through_an_open_folder_and_a_closed_one() {
    if !rustix::process::geteuid().is_root() {
        return eprintln!("skipped: a second user takes root");
    }
    let users = [1001, 1002].map(|id| {
        format!("setpriv --reuid {id} --regid {id} --groups 500 unshare --map-root-user")
    });
    for mode in ["1777", "0770"] {
        let network =
            Network::new(&format!("{TWINS}\ncd /run; chgrp 500 rsrust; chmod {mode} rsrust"));
        chat_with(&network, users.each_ref().map(String::as_str));
        network.assert_on_a_lane(["client", "server"], CHAT_BYTES);
    }
}

#[test]
fn a_key_must_be_the_same_at_both_ends() {
    let layout = format!("{TWINS}\numask 077; seq 20 >one; seq 21 >other");
    let network = Network::new(&layout);
    chat_with(&network, ["RSRUST_KEY_FILE=one"; 2]);
    network.assert_on_a_lane(["client", "server"], CHAT_BYTES);

    let network = Network::new(&layout);
    for summary in chat_with(&network, ["RSRUST_KEY_FILE=one", "RSRUST_KEY_FILE=other"]) {
        assert!(summary.contains("1 connection, untrusted-peer: "), "{summary}");
        assert!(summary.contains("the same RSRUST_KEY_FILE"), "{summary}");
    }
    network.assert_on_tcp(["client", "server"], CHAT_BYTES);
}

/// The stranger has the ends' own user, and need not guess: it hands on what each of them says.
#[test]
fn a_stranger_between_the_ends_gets_no_memory() {
    let network = Network::new(TWINS);
    let host = &network.site.a;
    host.write_file("go_between.py", include_str!("../fixtures/go_between.py"));
    let stranger = host.sh(format!("python3 go_between.py {}", network.folder)).start();
    // The server holds back until the stranger has taken the client's place.
    let wait = "ACTION_ROUND=0 ACTION='while not os.path.exists(\"swapped\"): time.sleep(0.01)'";
    let [server, _] = chat_with(&network, [wait, "RSRUST_MODE=eager"]);
    assert_eq!(stranger.wait().success(), "relayed the proofs, and got 0 descriptors\n");
    assert!(server.contains("untrusted-peer: "), "{server}");
}

#[test]
fn a_folder_in_which_anyone_may_replace_files_is_refused_with_the_reason() {
    let network = Network::new(&format!("{TWINS}\nchmod 0777 /run/rsrust"));
    let server = network.serve("server", 5000, network.preloaded("server", &chat_server("a")));
    let client = format!("{} run -s {}", quote(&built("rsrust")), chat_client("10.1.0.3", "a"));
    let summary = network.preloaded("client", &client).run().stderr;
    let summary = summary.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in
        ["1 connection, rendezvous: The rendezvous folder", "it is not sticky", "writable folder"]
    {
        assert!(summary.contains(expected), "{summary}");
    }
    server.wait().quiet_success();
}

#[test]
fn doctor_checks_the_folder() {
    let network = Network::new(TWINS);
    for (change, expected) in [
        ("true", "ok rendezvous /run/rsrust"),
        ("chmod -t /run/rsrust", "fail rendezvous /run/rsrust: anyone may write to it"),
        ("rmdir /run/rsrust", "fail rendezvous /run/rsrust: No such file"),
    ] {
        let doctor = network.site.a.sh(format!("{change}; {} doctor", quote(&built("rsrust"))));
        let report = doctor.env("RSRUST_RENDEZVOUS", &network.folder).run().stdout;
        let words = report.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(words.contains(expected), "{report}");
    }
}

#[test]
fn the_files_of_killed_processes_are_removed_and_no_others() {
    let network = Network::new(&format!("{TWINS}\ncd /run/rsrust; touch kept rsrust-kept"));
    let host = &network.site.a;
    let sink = network.sh("server", "socat -u TCP-LISTEN:5001 /dev/null");
    let _sink = network.serve("server", 5001, sink);
    let send_and_die = "python3 -c \"import os, socket
stream = socket.create_connection(('10.1.0.3', 5001))
for _ in range(20): stream.send(b'x')
os.kill(os.getpid(), 9)\"; true";
    network.preloaded("client", send_and_die).run();
    assert_eq!(host.sh("find /run/rsrust -type s | wc -l").succeed(), "1\n");

    let server = network.serve("server", 5000, network.preloaded("server", &chat_server("a")));
    network.preloaded("client", &chat_client("10.1.0.3", "a")).run().quiet_success();
    server.wait().quiet_success();
    assert_eq!(host.sh("ls -A /run/rsrust").succeed(), "kept\nrsrust-kept\n");
}
