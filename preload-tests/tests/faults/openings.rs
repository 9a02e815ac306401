//! With no key, an RDMA lane goes only to the peer that saw how the connection opened.

use preload_tests::{Command, Job, Site};

use crate::stress::{Role, Stage, Stream};

const MAKE_CERTIFICATE: &str = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=lab \
    -keyout tls.pem -out tls.pem 2>/dev/null";

type Prepare = for<'site> fn(Command<'site>) -> Command<'site>;

const CURRENT: Prepare = |end| end.preload();

/// A TLS stream that is echoed until the file `stop` appears, with a stranger at the RDMA address
/// of the end in `role`. That end runs plain, so the stranger is always first.
///
/// The stranger is the library itself, as another user, in a connection of its own to the same
/// server port, with its RDMA address moved onto the TLS connection's.
fn intrude<'site>(
    site: &'site Site,
    role: Role,
    [owner, stranger]: [Prepare; 2],
) -> ([Job<'site>; 2], Stream<'site>) {
    let stage = Stage::new(site);
    let (address, port, client_port) = (&site.a.address, stage.port(), site.free_port());
    let tamper = stage.build_tamper(role);
    site.a.sh(MAKE_CERTIFICATE).succeed();
    let start = |end: Role, script: String| {
        let command = stage.host(end).sh(script).env("RSRUST_LOG", "debug");
        if end == role { command } else { owner(command) }.start()
    };
    let listen = format!("OPENSSL-LISTEN:{port},reuseaddr,cert=tls.pem,verify=0");
    let server = start(Role::Server, format!("socat -t 60 {listen} PIPE"));
    site.a.wait_for_listener(port);
    let client = start(
        Role::Client,
        format!(
            "until [[ -f stop ]]; do echo $((++n)) $SRANDOM $PATH; sleep 0.02; done | tee sent |
                socat -t 60 - OPENSSL:{address}:{port},verify=0,sourceport={client_port} >echoed
            cmp sent echoed"
        ),
    );
    site.b.wait_until("[[ -s echoed ]]");
    let before = format!("{tamper}; export RDMA_PORT={client_port}");
    let stranger =
        Stream::start(stage, role, &before, |end| stranger(end).unprivileged(), |end| end);
    ([server, client], stranger)
}

fn is_refused(role: Role, stranger: Prepare, reason: &str) {
    let site = Site::rdma();
    let (mut owners, stranger) = intrude(&site, role, [CURRENT, stranger]);
    owners[role.other() as usize].wait_for_output(reason);
    stranger.finish_without_a_lane();
    site.b.sh(": >stop").succeed();
    for owner in owners.map(Job::wait) {
        assert!(owner.status == 0 && !owner.stderr.contains("lane up"), "{owner}");
    }
}

/// The receiver's script and the sender's move `payload` with calls that show us no bytes.
fn reaches_a_lane(receive: &str, send: &str) {
    const BYTES: u64 = 24 << 20;
    let site = Site::rdma();
    let (address, port) = (&site.a.address, site.free_port());
    let prelude = "import os, socket\npipe = os.pipe()";
    site.a.write_file(
        "end.py",
        &format!("{prelude}\ns, _ = socket.create_server(('', {port})).accept()\n{receive}"),
    );
    site.b.write_file(
        "end.py",
        &format!("{prelude}\ns = socket.create_connection(('{address}', {port}))\n{send}"),
    );
    let checksum =
        site.b.sh(format!("head -c {BYTES} /dev/urandom | tee payload | cksum")).succeed();
    let receiver = site.a.sh("python3 -S end.py | cksum").preload().start();
    site.a.wait_for_listener(port);
    let meter = site.meter();
    site.b.sh("python3 -S end.py <payload").preload().succeed();
    assert_eq!(receiver.wait().success(), checksum);
    meter.assert_lane_share(BYTES, 0.5);
}

mod rdma {
    use super::*;

    const UNTRUSTED: &str = "untrusted-peer: authenticate";

    #[test]
    fn another_user_listens_first() {
        is_refused(Role::Client, CURRENT, UNTRUSTED);
    }

    #[test]
    #[ignore = "slow"]
    fn another_user_dials_first() {
        is_refused(Role::Server, CURRENT, UNTRUSTED);
    }

    #[test]
    #[ignore = "slow"]
    fn a_stream_opens_with_sendfile_and_splice() {
        reaches_a_lane(
            "while os.splice(s.fileno(), 1, 1 << 16): pass",
            "while os.sendfile(s.fileno(), 0, None, 1 << 20): pass",
        );
    }

    #[test]
    #[ignore = "slow"]
    fn a_stream_opens_with_a_splice_from_a_pipe() {
        reaches_a_lane(
            "while piece := s.recv(1 << 16): os.write(1, piece)",
            "while left := os.splice(0, pipe[1], 1 << 16):\n  while left: left -= os.splice(pipe[0], s.fileno(), left)",
        );
    }
}
