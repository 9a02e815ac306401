//! A connection with unread lane bytes goes to another program, by way of a relay.

use preload_tests::quote;

use crate::network::{Network, TWINS};

const TELL_ADDRESSES: &str = "import socket
stream = socket.socket(fileno=0)
print(input(), stream.getpeername()[0], *stream.getsockname()[:2])";

/// What the client prints. The server's container runs `script`, where `front_end` is a command.
fn reply_of(script: &str, host: &str) -> String {
    let network = Network::new(TWINS);
    network.site.a.write_file("front_end.py", include_str!("../fixtures/front_end.py"));
    let script = script.replacen("front_end", "python3 front_end.py server 5000", 1);
    let _server = network.serve("server", 5000, network.preloaded("server", &script));
    let client = network.preloaded("client", &format!("python3 front_end.py client {host} 5000"));
    client.run().quiet_success()
}

#[test]
fn handler_sees_the_true_addresses() {
    for (host, expected) in [
        ("10.1.0.3", "request ::ffff:10.1.0.2 ::ffff:10.1.0.3 5000\n"),
        ("fd00::3", "request fd00::2 fd00::3 5000\n"),
    ] {
        let (plain, unprivileged) =
            ("env -u LD_PRELOAD", "setpriv --inh-caps=-all --bounding-set=-all");
        for (user, library) in [("", ""), ("", plain), (unprivileged, plain)] {
            // The container stays, as its end would kill the relay.
            let script = format!(
                "{user} front_end {library} python3 -c {}; sleep 60",
                quote(TELL_ADDRESSES)
            );
            assert_eq!(reply_of(&script, host), expected, "{user} {library}");
        }
    }
}

#[test]
fn first_process_loses_no_reply_at_its_exit() {
    const LENGTH: usize = 3_000_000;
    let script = format!("import sys; input(); sys.stdout.write('x' * {LENGTH})");
    let handler = format!("python3 -c {}", quote(&script));
    let by_shell = format!("sh -c {}", quote(&format!("{handler}; true")));
    for command in [handler, by_shell] {
        let reply = reply_of(&format!("exec front_end {command}"), "10.1.0.3");
        assert_eq!(reply.len(), LENGTH, "{command}");
    }
}

#[test]
fn first_process_loses_no_reply_that_it_closed_under_an_outer_proc() {
    const LENGTH: usize = 3_000_000;
    let script = format!(
        "import os, sys; input(); print('x' * {LENGTH}, end='', flush=True); os.closerange(0, 2)"
    );
    let command = format!("exec unshare --pid --fork front_end python3 -c {}", quote(&script));
    assert_eq!(reply_of(&command, "10.1.0.3").len(), LENGTH);
}
