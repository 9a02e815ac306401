//! The end that is killed or stopped, and its warden, who does that on the survivor's word.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::chat;
use crate::endpoint::Endpoint;
use crate::survivor::Plan;
use crate::transfer::Transfer;

const LEDGER: &str = "accepted";

/// Streams until its input ends, and then prints how much it received.
pub fn run(endpoint: Endpoint, seed: u64) {
    let (plan, socket) = (Plan::new(seed), endpoint.open_once());
    let ledger = File::options().write(true).open(LEDGER).expect("open the ledger");
    chat::exchange(&socket, 0).expect("a first message");
    if plan.on_lane {
        chat::reach_lane(&socket);
    }
    let transfer = Transfer::start(socket, plan.victim, seed, Some(ledger));
    io::read_to_string(io::stdin()).expect("wait for the warden");
    let outcome = transfer.finish();
    assert_eq!(outcome.errors, []);
    print!("{}", outcome.received);
}

/// Answers each order with the victim's count of accepted bytes, and whatever it printed.
pub fn supervise(control: Endpoint, role: &str, address: &str) {
    let control = control.open_once();
    let mut victim: Option<Child> = None;
    for order in BufReader::new(&control).lines() {
        let mut printed = String::new();
        match (order.expect("an order").as_str(), victim.take()) {
            (seed, None) => {
                fs::write(LEDGER, 0_u64.to_le_bytes()).expect("clear the ledger");
                let mut command = Command::new(std::env::current_exe().expect("our path"));
                command
                    .args(["victim", role, address, seed])
                    .stdin(Stdio::piped())
                    .stdout(Stdio::piped());
                victim = Some(command.spawn().expect("start a victim"));
            }
            ("stop", Some(child)) => {
                let pid = Pid::from_child(victim.insert(child));
                kill_process(pid, Signal::STOP).expect("stop the victim");
                waitpid(Some(pid), WaitOptions::UNTRACED).expect("see the victim stop");
            }
            ("continue", Some(mut child)) => {
                drop(child.stdin.take());
                kill_process(Pid::from_child(victim.insert(child)), Signal::CONT)
                    .expect("continue");
            }
            ("kill", Some(mut child)) => {
                child.kill().expect("kill the victim");
                let status = child.wait().expect("reap the victim");
                assert_eq!(status.code(), None, "the victim ended by itself");
            }
            ("reap", Some(child)) => {
                let output = child.wait_with_output().expect("reap the victim");
                assert!(output.status.success(), "{output:?}");
                printed = String::from_utf8(output.stdout).expect("a count");
            }
            (order, _) => panic!("unknown order {order}"),
        }
        let ledger = fs::read(LEDGER).expect("read the ledger");
        let accepted = u64::from_le_bytes(ledger.try_into().expect("one count"));
        (&control).write_all(format!("{accepted} {printed}\n").as_bytes()).expect("answer");
    }
}
