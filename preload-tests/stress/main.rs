//! Checked traffic for the fault tests. Any wrong byte or unexpected error is a panic.
//!
//! `stress COMMAND server|client ADDRESS:PORT ARGUMENT...`, where the address is the server's:
//!
//! | Command | Does |
//! |---|---|
//! | `crowd COUNT` | keeps that many connections busy |
//! | `idle COUNT ROUNDS` | leaves that many lanes idle beside a busy one, and prints its processor time |
//! | `fill` | opens busy connections until one fails |
//! | `churn COUNT` | opens and closes lanes, and takes a census before and after |
//! | `echo` | serves any number of clients |
//! | `linked COUNT SCENE` | gets that many lanes to such a server, and plays a scene on them |
//! | `duplex NAME` | streams both ways until the file `NAME.stop` appears at either end |
//! | `end COUNT close\|send\|fork` | keeps that many lanes idle, and ends them when the file `end` appears |
//! | `survive CONTROL SEED COUNT` | outlives that many faults of the peer |
//! | `warden CONTROL` | starts and signals each `victim SEED`, as the survivor asks |
//! | `stranger CLIENT_PORT` | plays that role at another connection's shared-memory rendezvous |

mod census;
mod chat;
mod duplex;
mod ending;
mod endpoint;
mod linked;
mod many;
mod stranger;
mod survivor;
mod transfer;
mod victim;

use std::fmt::Debug;
use std::str::FromStr;

use endpoint::Endpoint;

fn parse<T: FromStr<Err: Debug>>(word: &str) -> T {
    word.parse().expect(word)
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let [command, role, address, rest @ ..] = &arguments[..] else { panic!("too few arguments") };
    let endpoint = Endpoint::new(*role == "server", parse(address));
    match (*command, rest) {
        ("crowd", [count]) => many::crowd(endpoint, parse(count)),
        ("idle", [count, rounds]) => many::idle(endpoint, parse(count), parse(rounds)),
        ("fill", []) => many::fill(endpoint),
        ("churn", [count]) => many::churn(endpoint, parse(count)),
        ("echo", []) => linked::echo(endpoint),
        ("linked", [count, scene]) => linked::run(endpoint, parse(count), scene),
        ("duplex", [name]) => duplex::run(endpoint, name),
        ("end", [count, how]) => ending::run(endpoint, parse(count), how),
        ("survive", [control, seed, count]) => {
            let (control, seed) = (endpoint.at_port(parse(control)), parse::<u64>(seed));
            survivor::run(endpoint, control, seed..seed + parse::<u64>(count));
        }
        ("warden", [control]) => victim::supervise(endpoint.at_port(parse(control)), role, address),
        ("victim", [seed]) => victim::run(endpoint, parse(seed)),
        ("stranger", [client_port]) => stranger::run(&endpoint, parse(client_port)),
        _ => panic!("unknown command: {arguments:?}"),
    }
}
