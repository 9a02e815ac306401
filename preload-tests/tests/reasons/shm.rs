//! The reasons that arise on one host.

use preload_tests::Site;

use crate::chat::{End, Summaries, chat};

const ROUNDS: u32 = 1000;
const EAGER: &str = "export RSRUST_MODE=eager";

fn with_client(client: End<'_>) -> Summaries {
    chat(&Site::shm(), ROUNDS, client, End::USUAL)
}

#[test]
fn not_busy() {
    let ends = chat(&Site::shm(), 1, End::USUAL, End::USUAL);
    for end in [ends.client, ends.server] {
        end.blames("not-busy", "too little traffic", "");
    }
}

#[test]
fn setting_up() {
    let ends = chat(&Site::shm(), 2, End::after(EAGER), End::PLAIN);
    ends.client.blames("setting-up", "TCP carries the data meanwhile", "");
}

#[test]
fn plain_peer() {
    let site = Site::shm();
    let client = chat(&site, ROUNDS, End::USUAL, End::PLAIN).client;
    for end in [client, chat(&site, ROUNDS, End::PLAIN, End::USUAL).server] {
        end.blames("plain-peer", "lacks the library", "Preload the library at the other end");
    }
}

#[test]
fn rule() {
    let ends = with_client(End::after("export RSRUST_RULES='role=client mode=off'"));
    ends.client.blames("rule", "excludes this connection", "rsrust config");
    ends.server.blames_silence();
}

#[test]
fn fabric_off() {
    let ends = with_client(End::after("export RSRUST_FABRIC=rdma"));
    ends.client.blames("fabric-off", "turn off the fabric", "Unset RSRUST_FABRIC");
    ends.server.blames_silence();
}

#[test]
fn budget() {
    let ends = with_client(End::after("export RSRUST_MEMORY=1k"));
    ends.client.blames("budget", "limit 1 KiB", "Raise RSRUST_MEMORY");
    ends.server.blames_the_peer();

    let ends = chat(&Site::shm(), ROUNDS, End::USUAL, End::after("export RSRUST_MEMORY=1k"));
    ends.server.blames("budget", "limit 1 KiB", "Raise RSRUST_MEMORY");
    ends.client.blames_the_peer();
}

#[test]
fn descriptors() {
    let none_free = "
import atexit, resource as r
usual = r.getrlimit(r.RLIMIT_NOFILE)
atexit.register(r.setrlimit, r.RLIMIT_NOFILE, usual)
r.setrlimit(r.RLIMIT_NOFILE, (3, usual[1]))";
    let ends = with_client(End::doing(0, none_free));
    ends.client.blames("descriptors", "Too few file descriptors", "ulimit -n");
    ends.server.blames_silence();
}

/// The connection has had a lane, and most of its bytes come after it is lost.
#[test]
fn unsupported_call() {
    let sigio = "
import fcntl, signal
signal.signal(signal.SIGIO, signal.SIG_IGN)
fcntl.fcntl(stream, fcntl.F_SETFL, os.O_ASYNC)";
    let ends = with_client(End::doing(100, sigio));
    assert!(ends.client.0.contains("shm 1 "), "{}", ends.client.0);
    ends.client.blames("unsupported-call", "O_ASYNC", "Turn that feature off");
    ends.server.blames_the_peer();
}

/// A plain process borrows the socket, and makes one round on it.
#[test]
fn unseen_io() {
    let borrow = r#"
import subprocess
subprocess.run([sys.executable, "-c", f"""
import ctypes, os, socket
copy = socket.socket(fileno=ctypes.CDLL(None).syscall(438, os.pidfd_open({os.getpid()}), {stream.fileno()}, 0))
copy.sendall(b'x')
"""], env={}, check=True)"#;
    let ends = chat(&Site::shm(), ROUNDS, End::doing(0, borrow), End::doing(0, "stream.recv(1)"));
    ends.client.blames("unseen-io", "without passing through libc", "raw system calls");
    ends.server.blames_the_peer();
}

#[test]
fn exec() {
    let lend = "
import atexit, subprocess
atexit.register(subprocess.Popen(['/bin/sleep', '60'], env={}, pass_fds=[stream.fileno()]).kill)";
    let ends = with_client(End::doing(0, lend));
    ends.client.blames("exec", "another process holds it", "Close it in every");
    ends.server.blames_silence();
}

#[test]
fn passed() {
    let send =
        "sys.pair = socket.socketpair(); socket.send_fds(sys.pair[0], [b'x'], [stream.fileno()])";
    let ends = with_client(End::doing(100, send));
    ends.client.blames("passed", "SCM_RIGHTS", "Close it once");
    ends.server.blames_the_peer();
}

#[test]
fn stdio() {
    let ends = with_client(End::doing(
        100,
        "import ctypes; ctypes.CDLL(None).dprintf(stream.fileno(), b'')",
    ));
    ends.client.blames("stdio", "dprintf", "Use fprintf");
    ends.server.blames_the_peer();
}

/// A relative has the same table of descriptors, and memory of its own.
#[test]
fn shared() {
    let flags = libc::CLONE_FILES | libc::SIGCHLD;
    let clone = format!(
        "
import ctypes
ctypes.PyDLL(None).syscall({}, {flags}, 0, 0, 0, 0) or os._exit(0)",
        libc::SYS_clone
    );
    let ends = with_client(End::doing(100, &clone));
    ends.client.mentions("shared", "Forked relatives", "Close the socket");
    ends.client.mentions("shared", "later bytes took TCP", "uncounted");
    ends.server.blames_the_peer();
}

/// The program installs a filter of its own, which kills for `memfd_create`.
#[test]
fn seccomp_midway() {
    let install = format!(
        "
import ctypes, struct
steps = (0x20, 0, 0, 0), (0x15, 0, 1, {}), (6, 0, 0, {}), (6, 0, 0, {})
code = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
assert prctl({}, 1, 0, 0, 0) == 0
assert prctl({}, {}, struct.pack('HP', len(steps), ctypes.addressof(code))) == 0",
        libc::SYS_memfd_create,
        libc::SECCOMP_RET_KILL_PROCESS,
        libc::SECCOMP_RET_ALLOW,
        libc::PR_SET_NO_NEW_PRIVS,
        libc::PR_SET_SECCOMP,
        libc::SECCOMP_MODE_FILTER,
    );
    let ends = with_client(End::doing(100, &install));
    ends.client.mentions("seccomp", "A seccomp filter forbids", "later bytes took TCP");
    ends.server.blames_the_peer();
}

/// A plain server that dials the client as the library would, and offers a useless file.
fn offered(version: u8) -> Summaries {
    let offer = format!(
        "
call = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
call.connect('\\0rsrust/%s/%d/%s/%d' % (stream.getpeername() + stream.getsockname()))
host, port = stream.getsockname()
server = socket.inet_pton(socket.AF_INET6, '::ffff:' + host) + port.to_bytes(2, 'big')
socket.send_fds(call, [(1).to_bytes(8, 'little') + bytes([{version}]) + server], [os.memfd_create('empty')])"
    );
    chat(&Site::shm(), 200, End::USUAL, End { plain: true, ..End::doing(30, &offer) })
}

#[test]
fn peer_version() {
    for version in [5, 6, 99] {
        let client = offered(version).client;
        client.mentions("peer-version", "another version", "Install the same release");
    }
}

#[test]
fn protocol_error() {
    offered(7).client.mentions("protocol-error", "does not allow", "RSRUST_LOG=debug");
}

#[test]
fn peer_closed() {
    let send_and_leave = "stream.sendall(message * 3); sys.exit()";
    let read_afterwards = "
while stream.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1) == b'\\1': time.sleep(0.01)
while stream.recv(64): pass
sys.exit()";
    let ends = chat(&Site::shm(), 1, End::doing(0, send_and_leave), End::doing(0, read_afterwards));
    ends.server.blames("peer-closed", "closed the connection before", "RSRUST_MODE=eager");
}

/// The peer's FIN waits behind more data than the reader's socket holds.
#[test]
fn peer_closed_with_data_queued() {
    let send_and_leave = "
stream.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 200_000)
stream.sendall(bytes(250_000))
sys.exit()";
    let read_afterwards = "
while not os.popen('ss -Ht state fin-wait-1').read(): time.sleep(0.01)
while stream.recv(64): pass
sys.exit()";
    let ends = chat(&Site::shm(), 1, End::doing(0, read_afterwards), End::doing(0, send_and_leave));
    ends.client.blames("peer-closed", "closed the connection before", "RSRUST_MODE=eager");
}

#[test]
fn overflow() {
    let small_ring = "export RSRUST_RING_SIZE=16k";
    let flood = "stream.sendall(bytes(2 << 20))";
    let stall = "time.sleep(1); stream.recv(2 << 20, socket.MSG_WAITALL)";
    let server = End { before: small_ring, ..End::doing(50, stall) };
    let ends = chat(&Site::shm(), 60, End::doing(50, flood), server);
    ends.client.mentions("overflow", "the reader had stopped", "RSRUST_RING_SIZE");
}

#[test]
#[ignore = "waits for more than a minute"]
fn idle() {
    let rest = "
import select
for _ in range(65): select.select([stream], [], [], 1)";
    let ends = chat(&Site::shm(), 110, End::doing(100, rest), End::USUAL);
    ends.client.mentions("idle", "gave its lane back", "busy again");
}

#[test]
fn a_small_limit_on_file_size_leaves_room_for_a_lane() {
    let limited = End::after("ulimit -f 2048");
    let ends = chat(&Site::shm(), 400, limited, limited);
    assert!(
        ends.client.0.contains("shm 1 ") && ends.server.0.contains("shm 1 "),
        "{}",
        ends.client.0
    );
}
