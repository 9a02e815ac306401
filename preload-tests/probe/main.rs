//! One end of a differential case: makes socket calls through libc and prints what they return.

#[macro_use]
mod transcript;

mod cases;
mod channel;
mod data;
mod families;
mod pair;
mod sleeper;
mod stream;
mod sys;

use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;

use rustix::process::{self, Signal, WaitOptions};

use channel::Channel;
use pair::{Pair, Side};

const USAGE: &str = "usage: probe --list\n       probe CASE a|b lane|tcp IPV4_OF_A IPV6_OF_A PORT";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if arguments == ["--list"] {
        cases::all().for_each(|case| println!("{}", case.name()));
        return ExitCode::SUCCESS;
    }
    let Some((case, pair)) = join_other_end(&arguments) else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    transcript::open();
    process::set_child_subreaper(Some(process::getpid())).unwrap();
    sys::in_child(|| (case.run)(&pair));
    supervise(&pair.channel)
}

fn join_other_end(arguments: &[String]) -> Option<(&'static cases::Case, Pair)> {
    let [name, side, path, a_ipv4, a_ipv6, port] = arguments else { return None };
    let case = cases::all().find(|case| case.name() == *name)?;
    let (a_ipv4, a_ipv6): (Ipv4Addr, _) = (a_ipv4.parse().ok()?, a_ipv6.parse().ok()?);
    let meeting_point = SocketAddr::from((a_ipv4, port.parse().ok()?));
    let expects_lane = ["tcp", "lane"].iter().position(|known| known == path)? == 1;
    let (side, channel) = match side.as_str() {
        "a" => (Side::A, Channel::accept(meeting_point)),
        "b" => (Side::B, Channel::connect(meeting_point)),
        _ => return None,
    };
    Some((case, Pair { side, channel, a_ipv4, a_ipv6, expects_lane }))
}

/// Outlives the case, which may stop, die, exec or become a daemon, and notes how its processes end.
fn supervise(channel: &Channel) -> ExitCode {
    let mut endings = Vec::new();
    while let Ok(Some((child, status))) = process::wait(WaitOptions::UNTRACED) {
        match (status.exit_status(), status.terminating_signal()) {
            (Some(0), _) => {}
            (None, None) => {
                // The other end's step lies between these two meetings.
                channel.meet();
                channel.meet();
                process::kill_process(child, Signal::CONT).unwrap();
            }
            (None, Some(signal @ (libc::SIGKILL | libc::SIGPIPE))) => endings.push(signal),
            (code, signal) => {
                eprintln!("the case failed: exit code {code:?}, signal {signal:?}");
                return ExitCode::FAILURE;
            }
        }
    }
    note!(endings);
    ExitCode::SUCCESS
}
