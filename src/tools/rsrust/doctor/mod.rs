//! `rsrust doctor`: each check adds findings, and each finding that is not fine says what to do.

mod devices;
mod echo;
mod findings;
mod installation;
mod limits;
mod loopback;
mod peer;
mod rails;
mod rendezvous;
mod service;

use std::io::Write;
use std::process::ExitCode;

use rsrust_settings::Settings;

pub use echo::echo_test;

use crate::cli::Doctor;
use crate::ports;
use findings::Findings;

pub fn doctor(options: &Doctor, json: bool, out: &mut impl Write) -> anyhow::Result<ExitCode> {
    let findings = &mut Findings::default();
    match (&options.unit, options.pid) {
        (Some(unit), _) => service::check_unit(unit, findings)?,
        (_, Some(pid)) => service::check_process(pid, findings)?,
        _ => check_host(options, findings),
    }
    findings.print(json, out)?;
    Ok(if findings.any_failed() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn check_host(options: &Doctor, findings: &mut Findings) {
    let (settings, problems) = Settings::load();
    installation::check_settings(&settings, &problems, findings);
    if let Some(library) = installation::check_library(findings) {
        echo::check_shared_memory(&library, findings);
    }
    if let Some(folder) = &settings.rendezvous {
        rendezvous::check(folder, findings);
    }

    let ports = ports::list();
    let usable = devices::check(&ports, findings);
    if !ports.is_empty() {
        installation::check_key(&settings, findings);
        limits::check_memlock(&settings, findings);
    }
    for port in &usable {
        loopback::check(port, limits::safe_to_register(options.register), findings);
    }
    if let Some(host) = &options.host {
        peer::check(host, &usable, &settings, findings);
    }
}
