//! Finds the sources of settings and applies them in order of precedence.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::file::{self, Entry};
use crate::origin::{bad_value, quoted};
use crate::{Key, Mode, Origin, Problem, Rule, Secret, Settings, system};

pub const CONFIG_VARIABLE: &str = "RSRUST_CONFIG";
pub const RULES_VARIABLE: &str = "RSRUST_RULES";
const MIN_SECRET_BYTES: usize = 16;
/// Each is a line on the standard error of every program that starts.
const MAX_PROBLEMS: usize = 20;

/// Everything outside that loading depends on, so that tools and tests can ask "what if".
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub variable: &'a dyn Fn(&str) -> Option<OsString>,
    /// The paths by which rules know the program. Called only if a rule names one.
    pub program_paths: &'a dyn Fn() -> Vec<String>,
    pub system_file: &'a Path,
    /// Ignore the environment, and with it the user's file.
    pub privileged: bool,
}

impl Surroundings<'_> {
    pub fn of_this_process() -> Self {
        Self {
            variable: &|name| std::env::var_os(name),
            program_paths: &system::program_paths,
            system_file: Path::new("/etc/rsrust.toml"),
            privileged: system::is_privileged(),
        }
    }

    /// An empty variable counts as unset.
    fn get(&self, name: &str) -> Option<OsString> {
        (self.variable)(name).filter(|value| !self.privileged && !value.is_empty())
    }

    fn user_file(&self) -> Option<PathBuf> {
        let directory = match self.get("XDG_CONFIG_HOME") {
            Some(directory) => PathBuf::from(directory),
            None => Path::new(&self.get("HOME")?).join(".config"),
        };
        Some(directory.join("rsrust.toml"))
            .filter(|path| path.is_absolute() && system::is_own_file(path))
    }

    /// Absolute, because the program may change directory before the path is used.
    fn locate(&self, text: &str, directory: &Path) -> Option<PathBuf> {
        match text.strip_prefix("~/") {
            _ if text.is_empty() || text.contains(char::REPLACEMENT_CHARACTER) => None,
            Some(rest) => Some(Path::new(&self.get("HOME")?).join(rest)),
            None => std::path::absolute(directory.join(text)).ok(),
        }
    }
}

impl Settings {
    /// If there is any problem the mode is off and there are no rules: half a policy could send
    /// traffic over a fabric that the operator meant to exclude.
    pub fn load() -> (Self, Vec<Problem>) {
        Self::load_from(Surroundings::of_this_process())
    }

    pub fn load_from(outside: Surroundings<'_>) -> (Self, Vec<Problem>) {
        let mut loader = Loader { outside, settings: Self::default(), problems: Vec::new() };
        loader.read_rules_variable();
        loader.read_file();
        loader.read_variables();
        loader.read_secret();
        loader.finish()
    }
}

struct Loader<'a> {
    outside: Surroundings<'a>,
    settings: Settings,
    problems: Vec<Problem>,
}

impl Loader<'_> {
    fn read_rules_variable(&mut self) {
        let Some(text) = self.outside.get(RULES_VARIABLE) else { return };
        let origin = Origin::Variable(RULES_VARIABLE);
        for text in text.to_string_lossy().split([';', '\n']).filter(|t| !t.trim().is_empty()) {
            match Rule::parse_compact(text, origin.clone()) {
                Ok(rule) => self.settings.rules.push(rule),
                Err(cause) => self.report(origin.clone(), cause),
            }
        }
    }

    fn read_variables(&mut self) {
        for key in Key::ALL {
            if let Some(text) = self.outside.get(key.variable()) {
                let origin = Origin::Variable(key.variable());
                self.set(key, text.to_string_lossy().trim(), origin, Path::new(""));
            }
        }
    }

    fn read_file(&mut self) {
        let named = self.outside.get(CONFIG_VARIABLE).map(PathBuf::from);
        let was_named = named.is_some();
        let path = named.or_else(|| self.outside.user_file());
        let path = path.unwrap_or_else(|| self.outside.system_file.to_owned());
        if path == Path::new("/dev/null") {
            return;
        }
        match system::read_small_file(&path) {
            Ok(bytes) => {
                self.apply_file(&path, &bytes);
                self.settings.file = Some(path);
            }
            Err(error) if was_named => self.report(
                Origin::Variable(CONFIG_VARIABLE),
                format!("cannot read {}: {error}; expected a TOML file", path.display()),
            ),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => {
                self.report(Origin::File { path, line: None }, format!("cannot read: {error}"));
            }
        }
    }

    fn apply_file(&mut self, path: &Path, bytes: &[u8]) {
        let at = |line| Origin::File { path: path.to_owned(), line: Some(line) };
        let document = match file::parse(bytes) {
            Ok(document) => document,
            Err(error) => return self.report(at(error.line), error.cause),
        };
        let version = document.entries.iter().find(|entry| entry.name == "version");
        if let Some(Entry { line, text, .. }) = version.filter(|entry| entry.text != "1") {
            return self.report(at(*line), bad_value("version", text, "1"));
        }
        let directory = path.parent().unwrap_or(path);
        for Entry { line, name, text } in document.entries {
            match Key::ALL.into_iter().find(|key| key.name() == name) {
                Some(key) => self.set(key, &text, at(line), directory),
                None if name == "version" => {}
                None => self.report(at(line), unknown_setting(&name)),
            }
        }
        for (line, entries) in document.rules {
            let mut rule = Rule::new(at(line));
            let outcome = entries
                .iter()
                .try_for_each(|e| rule.set(&e.name, &e.text).map_err(|cause| (e.line, cause)))
                .and_then(|()| rule.check().map_err(|cause| (line, cause)));
            match outcome {
                Ok(()) => self.settings.rules.push(rule),
                Err((line, cause)) => self.report(at(line), cause),
            }
        }
    }

    fn read_secret(&mut self) {
        let Some(path) = &self.settings.key_file else { return };
        let cause = match system::read_small_file(path).map(without_line_ending) {
            Ok(secret) if secret.len() >= MIN_SECRET_BYTES => {
                self.settings.secret = Some(Secret(secret));
                return;
            }
            Ok(secret) => format!("{} holds {} bytes", path.display(), secret.len()),
            Err(error) => format!("cannot read {}: {error}", path.display()),
        };
        let cause = format!("{cause}; expected a secret of at least {MIN_SECRET_BYTES} bytes");
        self.report(self.settings.origin(Key::KeyFile).clone(), cause);
    }

    fn finish(self) -> (Settings, Vec<Problem>) {
        let Self { outside, mut settings, problems } = self;
        if !problems.is_empty() {
            settings.mode = Mode::Off;
            settings.origins[Key::Mode as usize] = Origin::Fallback;
            settings.rules.clear();
        }
        if settings.log.is_none() && settings.log_file.is_some() {
            settings.log = Some(log::LevelFilter::Info);
            settings.origins[Key::Log as usize] = settings.origin(Key::LogFile).clone();
        }
        if settings.rules.iter().any(Rule::names_programs) {
            let paths = (outside.program_paths)();
            settings.rules.iter_mut().for_each(|rule| rule.resolve_program(&paths));
        }
        settings.index_rules();
        (settings, problems)
    }

    fn set(&mut self, key: Key, text: &str, origin: Origin, directory: &Path) {
        match self.settings.set(key, text, |text| self.outside.locate(text, directory)) {
            Ok(()) => self.settings.origins[key as usize] = origin,
            Err(cause) => self.report(origin, cause),
        }
    }

    fn report(&mut self, origin: Origin, cause: String) {
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.push(Problem { origin, cause });
        }
    }
}

fn unknown_setting(name: &str) -> String {
    let known = Key::ALL.map(Key::name).join(", ");
    format!("unknown setting {}; expected version, {known} or [[rule]]", quoted(name))
}

/// A key in text must not depend on which editor saved it. A binary key is taken whole.
fn without_line_ending(secret: Vec<u8>) -> Vec<u8> {
    match str::from_utf8(&secret) {
        Ok(text) => text.trim_end_matches(['\r', '\n']).into(),
        Err(_) => secret,
    }
}
