//! `rsrust config`, and the options through which commands override settings.

use std::env;
use std::ffi::OsString;
use std::io::Write;
use std::path::{self, PathBuf};
use std::process::ExitCode;

use rsrust_settings::{
    CONFIG_VARIABLE, Key, Origin, Problem, RULES_VARIABLE, Settings, Surroundings,
};
use serde_json::json;

use crate::cli::{Config, Overrides};
use crate::output::{Table, plain, print_json, warn};
use crate::run::find_program;

impl Overrides {
    /// The variables that the options stand for. Paths are absolute, because children inherit them.
    pub fn variables(&self) -> Vec<(&'static str, OsString)> {
        let text = |text: &Option<String>| text.as_ref().map(OsString::from);
        let file = |file: &Option<PathBuf>| Some(path::absolute(file.as_ref()?).ok()?.into());
        let rules = (!self.rules.is_empty()).then(|| {
            let inherited = env::var(RULES_VARIABLE).ok();
            self.rules.iter().cloned().chain(inherited).collect::<Vec<_>>().join("; ")
        });
        let all = [
            (Key::Mode.variable(), text(&self.mode)),
            (Key::Fabric.variable(), text(&self.fabric)),
            (Key::Spin.variable(), text(&self.spin)),
            (Key::RingSize.variable(), text(&self.ring_size)),
            (Key::Memory.variable(), text(&self.memory)),
            (Key::KeyFile.variable(), file(&self.key_file)),
            (Key::Rendezvous.variable(), file(&self.rendezvous)),
            (Key::Log.variable(), text(&self.log)),
            (Key::LogFile.variable(), file(&self.log_file)),
            (RULES_VARIABLE, text(&rules)),
            (CONFIG_VARIABLE, file(&self.config)),
        ];
        all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    /// What the library would load in `program`.
    pub fn load(&self, program: &[PathBuf]) -> (Settings, Vec<Problem>) {
        let variables = self.variables();
        Settings::load_from(Surroundings {
            variable: &|name| {
                let given = variables.iter().find(|(known, _)| *known == name);
                given.map(|(_, value)| value.clone()).or_else(|| env::var_os(name))
            },
            program_paths: &|| program.iter().map(|path| path.display().to_string()).collect(),
            ..Surroundings::of_this_process()
        })
    }

    /// Whether an option caused the problem, rather than something inherited.
    pub fn caused(&self, problem: &Problem) -> bool {
        match problem.origin {
            Origin::Variable(name) => self.variables().iter().any(|(given, _)| *given == name),
            _ => self.config.is_some(),
        }
    }
}

pub fn show(options: &Config, json: bool, out: &mut impl Write) -> anyhow::Result<ExitCode> {
    let mut paths: Vec<PathBuf> = Vec::new();
    if let Some(program) = &options.program {
        let path = find_program(program).unwrap_or_else(|| program.into());
        paths.extend(path.canonicalize());
        paths.push(path);
    }
    let (settings, problems) = options.settings.load(&paths);
    let rules = settings.rules().iter();
    let rules: Vec<_> =
        rules.filter(|rule| paths.is_empty() || rule.is_for_this_program()).collect();
    let file = settings.file.as_ref().map(|file| file.display().to_string());

    if json {
        let setting = |key: Key| {
            let origin = settings.origin(key).to_string();
            (key.name().to_owned(), json!({ "value": settings.show(key), "origin": origin }))
        };
        let rules =
            rules.iter().map(|r| json!({ "rule": r.to_string(), "origin": r.origin.to_string() }));
        let document = json!({
            "file": file,
            "settings": Key::ALL.map(setting).into_iter().collect::<serde_json::Map<_, _>>(),
            "rules": rules.collect::<Vec<_>>(),
            "problems": problems.iter().map(Problem::to_string).collect::<Vec<_>>(),
        });
        print_json(out, &document)?;
    } else {
        writeln!(out, "File: {}\n", plain(file.as_deref().unwrap_or("none")))?;
        let mut table = Table::new(&["Setting", "Value", "From"]);
        for key in Key::ALL {
            let value = settings.show(key).unwrap_or_else(|| "-".into());
            table.add([key.name().into(), value, settings.origin(key).to_string()]);
        }
        for rule in rules {
            table.add(["rule".into(), rule.to_string(), rule.origin.to_string()]);
        }
        table.print(out)?;
        out.flush()?;
        problems.iter().for_each(warn);
    }
    unknown_variables().for_each(|name| warn(format_args!("{name} is not a setting; ignored")));
    Ok(if problems.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Likely typing mistakes, about which the library itself stays silent.
pub fn unknown_variables() -> impl Iterator<Item = String> {
    let is_known = |name: &str| {
        Key::ALL.iter().any(|key| key.variable() == name)
            || [CONFIG_VARIABLE, RULES_VARIABLE].contains(&name)
            || name.starts_with("RSRUST_TEST_")
    };
    let names = env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned());
    names.filter(move |name| name.to_ascii_uppercase().starts_with("RSRUST_") && !is_known(name))
}
