//! `rsrust bench`: checked transfers between two hosts, first on plain TCP and then with the library.

mod control;
mod host;
mod load;
mod report;
mod server;
mod worker;

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::ExitCode;
use std::thread;

use anyhow::Context;

pub use worker::work;

use crate::cli::Bench;
use crate::library;
use control::{Control, Order};
use host::Host;
use load::Load;
use report::{Report, Run};
use worker::Worker;

pub fn bench(options: &Bench, json: bool, out: &mut impl Write) -> anyhow::Result<ExitCode> {
    let library = &library::find(None)?;
    if let Some(address) = options.serve {
        let address = SocketAddr::new(address, options.port);
        let listener =
            TcpListener::bind(address).with_context(|| format!("listen at {address}"))?;
        announce(listener.local_addr()?);
        return server::serve(listener, library).map(|()| ExitCode::SUCCESS);
    }
    let control = match &options.host {
        Some(host) => Control::connect((host.trim_matches(['[', ']']), options.port))
            .with_context(|| format!("no `rsrust bench --serve ADDRESS` at {host}"))?,
        None => {
            let (listener, library) =
                (TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, library.clone());
            let control = Control::connect(listener.local_addr()?)?;
            // Its failures reach us as messages.
            thread::spawn(move || server::serve(listener, &library));
            control
        }
    };
    measure(control, options, library)?.print(json, out)?;
    Ok(ExitCode::SUCCESS)
}

fn announce(address: SocketAddr) {
    progress(format_args!("listening at {address}, for one run"));
    if address.ip().is_loopback() {
        progress(format_args!("to serve another host, name an address after --serve"));
    }
}

fn progress(line: std::fmt::Arguments<'_>) {
    let _ = writeln!(io::stderr(), "{line}");
}

fn measure(
    mut control: Control,
    options: &Bench,
    library: &std::path::Path,
) -> anyhow::Result<Report> {
    let mut report = Report::new([Host::this_one(), control.greet()?]);
    for (index, &load) in Load::ALL.iter().enumerate() {
        let [plain, preloaded] = [false, true].map(|is_preloaded| Order { load, is_preloaded });
        let mut run = |order: Order| {
            let (how, step) = match order.is_preloaded {
                false => ("plain TCP", 2 * index + 1),
                true => ("rsrust", 2 * index + 2),
            };
            progress(format_args!("[{step}/{}] {}, {how}", 2 * Load::ALL.len(), load.title()));
            run(&mut control, order, options, library)
                .with_context(|| format!("{}, {how}", load.title()))
        };
        report.add(load, [run(plain)?, run(preloaded)?]);
    }
    control.send(&None::<Order>)?;
    Ok(report)
}

fn run(
    control: &mut Control,
    order: Order,
    options: &Bench,
    library: &std::path::Path,
) -> anyhow::Result<Run> {
    control.send(&Some(order))?;
    control.receive::<()>()?;
    let mut worker = Worker::client(order, control.peer()?, options.time, library)?;
    let (client, status) = (worker.outcome()?, worker.status());
    control.send(&())?;
    Ok(Run::new(client, control.receive()?, status))
}
