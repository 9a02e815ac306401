//! What each reason for staying on TCP means, and what to do about it.

use std::io::{self, Write};
use std::process::ExitCode;

use rsrust_settings::format_size;
use rsrust_status::{Failure, Reason};
use serde_json::{Value, json};

use crate::output::{print_json, print_wrapped};

pub struct Advice {
    pub meaning: &'static str,
    pub remedy: &'static str,
}

pub fn advice(reason: Reason) -> Advice {
    let (meaning, remedy) = match reason {
        Reason::NotBusy => (
            "The connection has carried too little traffic to be worth a lane.",
            "Nothing, or set RSRUST_MODE=eager to give lanes to quiet connections too.",
        ),
        Reason::Connecting => (
            "A lane is being set up, and TCP carries the data meanwhile.",
            "Nothing. If it lasts on a busy connection, run `rsrust doctor HOST`.",
        ),
        Reason::PlainPeer => (
            "The peer did not answer the offer of a lane: it lacks the library, cannot use it, or \
             made no call meanwhile.",
            "Preload the library at the other end too. If it is there, run `rsrust ss` on that \
             side, and look for a proxy or NAT in between. Containers must name the same \
             rendezvous folder.",
        ),
        Reason::Rule => (
            "A rule, or the mode `off`, excludes this connection.",
            "Run `rsrust config --program NAME` in the program's environment to find the rule.",
        ),
        Reason::FabricOff => (
            "The settings turn off the fabric that could reach this peer.",
            "Unset RSRUST_FABRIC, or change `fabric` in the configuration file.",
        ),
        Reason::NoDevice => (
            "The peer is outside this host or network namespace, and this process cannot use any \
             RDMA device.",
            "Run `rsrust doctor` as the same user, in the same container.",
        ),
        Reason::NoRoute => (
            "No RDMA network that may be used leads to the peer, or its address is public.",
            "`rsrust doctor HOST` says which. Leaving a tunnel or a pod's network needs \
             RSRUST_RAILS=on, and a public address a rule with dial_public=on.",
        ),
        Reason::Memlock => (
            "The limit on locked memory refused the rings.",
            "Raise it (`ulimit -l`, LimitMEMLOCK= in systemd, --ulimit memlock=-1 in Docker), or \
             lower RSRUST_RING_SIZE.",
        ),
        Reason::DeviceLimit => (
            "The adapter refused more memory or queues, though the memlock limit has room.",
            "Lower RSRUST_RING_SIZE, or raise the driver's limits. `rsrust doctor --register SIZE` \
             finds how much it takes.",
        ),
        Reason::Budget => (
            "The process's rings have used up its memory budget.",
            "Raise RSRUST_MEMORY, or lower RSRUST_RING_SIZE.",
        ),
        Reason::SetupFailed => (
            "A step in setting up the lane failed.",
            "Read the step and its error in `rsrust ss`, then run `rsrust doctor --pid PID`, or \
             for RDMA `rsrust doctor HOST`.",
        ),
        Reason::Untrusted => (
            "Whoever answered did not own the peer's socket, or did not know the shared key or the \
             connection's sequence numbers.",
            "Give both ends the same RSRUST_KEY_FILE, or neither. In one network namespace, look \
             for a program that changed its user after it connected, or a stranger in \
             `ss -xlp | grep rsrust`. Elsewhere, look for a proxy, or a firewall that rewrites \
             sequence numbers.",
        ),
        Reason::Version => (
            "The peer speaks another version of the lane protocol.",
            "Install the same release at both ends.",
        ),
        Reason::UnseenIo => (
            "Bytes moved on this socket without passing through libc.",
            "Turn off io_uring or raw system calls in the program, if it has such a setting.",
        ),
        Reason::Exec => (
            "The socket came or went through exec or a message, and another process holds it too, \
             or cannot be shown not to.",
            "Close it in every process but the one that does the I/O, which must be able to read \
             the others' /proc/PID/fd.",
        ),
        Reason::Passed => (
            "The socket was passed to another process with SCM_RIGHTS, and this one kept it.",
            "Close it once it is passed on: only a sole holder gets a new lane.",
        ),
        Reason::Stdio => (
            "The socket is used by a function that bypasses the preload, such as dprintf or perror.",
            "Use fprintf or write instead, and keep standard error off the socket.",
        ),
        Reason::Unsupported => (
            "The program uses something only TCP has: MSG_OOB, O_ASYNC, kTLS, a pacing rate, \
             SO_RCVLOWAT or such.",
            "Turn that feature off in the program, if it is optional.",
        ),
        Reason::Seccomp => (
            "A seccomp filter forbids, or might forbid, a system call that a lane needs.",
            "Allow the calls that librsrust(7) lists. For a service, `rsrust doctor --unit NAME` \
             names those that are missing.",
        ),
        Reason::Shared => (
            "Forked relatives use the socket in turn.",
            "Close the socket in the processes that do not need it.",
        ),
        Reason::PeerLeft => (
            "The peer went back to TCP, or turned a lane down.",
            "Run `rsrust ss` at the other end for its reason.",
        ),
        Reason::LinkFailed => (
            "The RDMA link failed under the connection.",
            "Check the port, cable and switch, then run `rsrust doctor HOST`.",
        ),
        Reason::Idle => (
            "The connection fell idle and gave its lane back.",
            "Nothing: it gets another when it is busy again.",
        ),
        Reason::Credentials => (
            "The process changed its user or capabilities, which ends its access to RDMA objects.",
            "If it lasts, run `rsrust doctor` as the new user.",
        ),
        Reason::Descriptors => (
            "Too few file descriptors are free to spend any on a lane.",
            "Raise the limit (`ulimit -n`, LimitNOFILE= in systemd). With EBUSY, a program with \
             threads has left one of 0 to 2 closed: open /dev/null there.",
        ),
        Reason::Protocol => (
            "The peer sent something that the lane protocol does not allow.",
            "Check that both ends run the same release, and report it with RSRUST_LOG=debug logs.",
        ),
        Reason::OtherNamespace => (
            "The peer is in another network namespace, behind a veth or a bridge, as in a \
             container.",
            "Preload both ends, mount one folder at both and name it in RSRUST_RENDEZVOUS; or share \
             one network namespace. If the peer is on another host, this one needs an RDMA device.",
        ),
        Reason::UnmappedUser => (
            "The peer's user is not mapped in this user namespace, so it cannot be told from a \
             stranger.",
            "Map the peer's user in this namespace (PrivateUsers=no in systemd), or run both ends \
             as one user that is mapped. The host's root is often not.",
        ),
        Reason::PeerClosed => (
            "The peer closed the connection before a lane was set up.",
            "Keep connections open for longer, or preload both ends with RSRUST_MODE=eager.",
        ),
        Reason::Overflow => (
            "The connection had a lane, but these bytes were already on their way, or the reader \
             had stopped taking from it.",
            "If `rsrust ss` shows unread bytes, find what holds the reader up, or raise \
             RSRUST_RING_SIZE.",
        ),
        Reason::Rendezvous => (
            "The rendezvous folder cannot be used.",
            "Make RSRUST_RENDEZVOUS a writable folder, sticky if anyone may write there.",
        ),
        Reason::Protected => (
            "IPsec, TCP-MD5 or TCP-AO protects the connection, or may, and RDMA would not.",
            "Nothing, if that is meant. With any other error, allow the process AF_NETLINK.",
        ),
        Reason::Unproven => (
            "The two ends cannot show that they hold the same connection.",
            "Between hosts or containers the client must send at least one byte, and \
             net.core.tstamp_allow_data must be 1. A client that reuses a port in TIME_WAIT needs a key. \
             On one host, remove any NAT of the client's port.",
        ),
        Reason::SwitchedOff => (
            "`rsrust off` has switched this end off, or its peer.",
            "`rsrust on` with the same options undoes it.",
        ),
        Reason::Observed => (
            "The mode is `observe`. The connection could have a lane, if its peer has the library too.",
            "Set RSRUST_MODE=auto to use it.",
        ),
        Reason::NoGain => (
            "TCP is cheaper for this traffic on one host: the source of a proxy's large splices, or small \
             messages that each had to wake the reader through TCP anyway.",
            "Nothing: a lane is tried again after two seconds.",
        ),
    };
    Advice { meaning, remedy }
}

/// Such as `reg_mr: Cannot allocate memory (os error 12), wanted 256 KiB, limit 64 KiB`.
pub fn describe(failure: &Failure) -> String {
    let mut text = format!("{}: {}", failure.step.name(), failure.cause());
    if failure.wanted > 0 {
        text += &format!(", wanted {}", format_size(failure.wanted));
    }
    if failure.limit > 0 {
        text += &format!(", limit {}", format_size(failure.limit));
    }
    text
}

pub fn failure_json(failure: &Failure) -> Value {
    json!({
        "reason": failure.reason.name(),
        "step": failure.step.name(),
        "errno": failure.errno,
        "error": failure.cause(),
        "wanted": failure.wanted,
        "limit": failure.limit,
    })
}

pub fn print(out: &mut impl Write, reason: Reason) -> io::Result<()> {
    let Advice { meaning, remedy } = advice(reason);
    print_wrapped(out, &format!("{:18}", reason.name()), meaning)?;
    print_wrapped(out, &format!("{:18}To do: ", ""), remedy)
}

pub fn explain(only: Option<Reason>, json: bool, out: &mut impl Write) -> anyhow::Result<ExitCode> {
    let mut reasons = Reason::ALL.iter().copied().filter(|r| only.is_none_or(|only| only == *r));
    if json {
        let entry = |reason: Reason| {
            let Advice { meaning, remedy } = advice(reason);
            json!({ "reason": reason.name(), "meaning": meaning, "remedy": remedy })
        };
        print_json(out, &json!({ "reasons": reasons.map(entry).collect::<Vec<_>>() }))?;
    } else {
        reasons.try_for_each(|reason| print(out, reason))?;
    }
    Ok(ExitCode::SUCCESS)
}
