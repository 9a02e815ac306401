//! `rsrust doctor --unit` and `--pid`: what stands between one service and a lane.

mod drop_in;
mod filter;
mod preload;
mod process;
mod sandbox;
mod unit;

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;

use rsrust_settings::{Problem, Settings, Surroundings};

use super::{Findings, installation, ports};
use drop_in::DropIn;
use unit::Unit;

pub use process::check_process;

type Environment = HashMap<OsString, OsString>;

pub fn check_unit(name: &str, findings: &mut Findings) -> anyhow::Result<()> {
    let unit = Unit::load(name)?;
    let files: Vec<_> = unit.files.iter().map(|file| file.display().to_string()).collect();
    findings.fine("unit", files.join(", "));

    let environment = unit.environment();
    let settings = check_settings(&environment, findings);
    let has_rdma = settings.fabrics.rdma && !ports::list().is_empty();
    let drop_in = &mut DropIn::new(findings);
    preload::check(&unit, &environment, drop_in);
    filter::check_families(&unit, has_rdma, drop_in);
    filter::check_calls(&unit, settings.rendezvous.is_some(), has_rdma, drop_in);
    sandbox::check_namespaces(&unit, &settings, drop_in);
    if has_rdma {
        sandbox::check_rdma(&unit, &settings, drop_in);
    }
    drop_in.finish(&unit.name);
    Ok(())
}

/// The settings of a program that starts with this environment.
fn check_settings(environment: &Environment, findings: &mut Findings) -> Settings {
    let (settings, problems) = load_settings(environment, Path::new("/"));
    installation::check_settings(&settings, &problems, findings);
    settings
}

/// For a program that has this folder as its root.
fn load_settings(environment: &Environment, root: &Path) -> (Settings, Vec<Problem>) {
    let variable = |name: &str| {
        let value = environment.get(&OsString::from(name))?;
        let inside = Path::new(value).strip_prefix("/").map(|path| root.join(path).into());
        Some(inside.unwrap_or_else(|_| value.clone()))
    };
    let own = Surroundings::of_this_process();
    let system_file = root.join(own.system_file.strip_prefix("/").unwrap_or(own.system_file));
    Settings::load_from(Surroundings {
        variable: &variable,
        program_paths: &Vec::new,
        system_file: &system_file,
        privileged: false,
    })
}
