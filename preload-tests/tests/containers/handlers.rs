//! A connection with unread lane bytes goes to another program, by way of a relay.

use preload_tests::quote;

use crate::network::{Network, TWINS};

const TELL_ADDRESSES: &str = "import socket
stream = socket.socket(fileno=0)
print(input(), stream.getpeername()[0], *stream.getsockname()[:2])";

/// What the client prints. The handler is the first process of its container.
fn reply_of(handler: &str, host: &str, is_root: bool) -> String {
    let network = Network::new(TWINS);
    network.site.a.write_file("front_end.py", include_str!("../fixtures/front_end.py"));
    let user = if is_root { "" } else { "setpriv --inh-caps=-all --bounding-set=-all" };
    let script = format!("exec {user} python3 front_end.py server 5000 {handler}");
    let server = network.serve("server", 5000, network.preloaded("server", &script));
    let client = network.preloaded("client", &format!("python3 front_end.py client {host} 5000"));
    let reply = client.run().quiet_success();
    server.wait().quiet_success();
    reply
}

#[test]
fn handler_sees_the_true_addresses() {
    for (host, expected) in [
        ("10.1.0.3", "request ::ffff:10.1.0.2 ::ffff:10.1.0.3 5000\n"),
        ("fd00::3", "request fd00::2 fd00::3 5000\n"),
    ] {
        for (library, is_root) in [("", true), ("-u LD_PRELOAD", true), ("-u LD_PRELOAD", false)] {
            let handler = format!("env {library} python3 -c {}", quote(TELL_ADDRESSES));
            assert_eq!(reply_of(&handler, host, is_root), expected, "{library}, root: {is_root}");
        }
    }
}

#[test]
fn first_process_loses_no_reply_at_its_exit() {
    const LENGTH: usize = 3_000_000;
    let script = format!("import sys; input(); sys.stdout.write('x' * {LENGTH})");
    let reply = reply_of(&format!("python3 -c {}", quote(&script)), "10.1.0.3", true);
    assert_eq!(reply.len(), LENGTH);
}
