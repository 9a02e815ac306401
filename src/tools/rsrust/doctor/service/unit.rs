//! The `[Service]` section of a systemd unit and its drop-ins. systemd need not be running.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::Environment;

/// In order of precedence.
const FOLDERS: [&str; 9] = [
    "/etc/systemd/system.control",
    "/run/systemd/system.control",
    "/run/systemd/transient",
    "/etc/systemd/system",
    "/run/systemd/system",
    "/run/systemd/generator",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

pub struct Unit {
    pub name: String,
    pub files: Vec<PathBuf>,
    assignments: Vec<(String, String)>,
}

impl Unit {
    /// Takes a unit's name, with or without `.service`, or the path of its file.
    pub fn load(given: &str) -> anyhow::Result<Self> {
        let mut folders = FOLDERS.map(PathBuf::from).to_vec();
        let (name, file) = if given.contains('/') || Path::new(given).is_file() {
            let file = std::path::absolute(given)?;
            folders.extend(file.parent().map(PathBuf::from));
            (file_name(&file), file)
        } else {
            let name = format!("{}.service", given.trim_end_matches(".service"));
            let places = [name.clone()].into_iter().chain(template(&name));
            let file =
                places.flat_map(|n| FOLDERS.map(|f| Path::new(f).join(&n))).find(|f| f.exists());
            (name, file.with_context(|| format!("found no unit {given}; give its file's path"))?)
        };
        let real =
            file.canonicalize().with_context(|| format!("cannot read {}", file.display()))?;
        ensure!(real.is_file(), "{} is masked, or not a file", file.display());

        let files = [file].into_iter().chain(drop_ins(&[&name, &file_name(&real)], &folders));
        let mut unit = Self { name, files: files.collect(), assignments: Vec::new() };
        for file in &unit.files {
            let bytes =
                fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
            unit.assignments.extend(assignments(&String::from_utf8_lossy(&bytes)));
        }
        ensure!(!unit.assignments.is_empty(), "{given} has no settings under [Service]");
        Ok(unit)
    }

    /// The values since the last empty one, which clears a setting.
    pub fn values(&self, key: &str) -> Vec<&str> {
        let own = self.assignments.iter().rev().filter(|(name, _)| name == key);
        let mut values: Vec<_> = own.map(|(_, v)| &**v).take_while(|v| !v.is_empty()).collect();
        values.reverse();
        values
    }

    pub fn value(&self, key: &str) -> Option<&str> {
        self.values(key).pop()
    }

    pub fn words(&self, key: &str) -> Vec<String> {
        self.values(key).into_iter().filter_map(shlex::split).flatten().collect()
    }

    /// Set to anything but a word for "no".
    pub fn is_on(&self, key: &str) -> bool {
        let is_no = |value: &str| ["0", "no", "n", "false", "f", "off"].contains(&value);
        self.value(key).is_some_and(|value| !is_no(&value.to_ascii_lowercase()))
    }

    pub fn environment(&self) -> Environment {
        let mut words = self.words("Environment");
        for file in self.values("EnvironmentFile") {
            let text = fs::read_to_string(file.trim_start_matches('-')).unwrap_or_default();
            words.extend(text.lines().filter_map(shlex::split).map(|line| line.join(" ")));
        }
        let pairs = words.iter().filter_map(|word| word.split_once('='));
        pairs.map(|(name, value)| (name.trim().into(), value.trim().into())).collect()
    }
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// `redis@.service` for `redis@main.service`.
fn template(name: &str) -> Option<String> {
    name.split_once('@').map(|(stem, _)| format!("{stem}@.service"))
}

/// Sorted by their own names. Of two with one name, the first found wins.
fn drop_ins(names: &[&str], folders: &[PathBuf]) -> impl Iterator<Item = PathBuf> + use<> {
    let mut owners = Vec::new();
    for name in names {
        let prefixes = name.rmatch_indices('-').map(|(at, _)| format!("{}.service", &name[..=at]));
        owners.extend([name.to_string()].into_iter().chain(template(name)).chain(prefixes));
    }
    let own = folders.iter().flat_map(|f| owners.iter().map(|name| f.join(format!("{name}.d"))));
    let places = own.chain(folders.iter().map(|folder| folder.join("service.d")));
    let mut found = BTreeMap::new();
    for entry in places.flat_map(fs::read_dir).flatten().flatten() {
        if entry.path().extension().is_some_and(|extension| extension == "conf") {
            found.entry(entry.file_name()).or_insert(entry.path());
        }
    }
    found.into_values()
}

fn assignments(text: &str) -> Vec<(String, String)> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let lines: Vec<_> = lines.filter(|line| !line.starts_with(['#', ';'])).collect();
    let (mut found, mut in_service) = (Vec::new(), false);
    for line in lines.join("\n").replace("\\\n", " ").lines() {
        if line.starts_with('[') {
            in_service = line == "[Service]";
        } else if let Some((key, value)) = line.split_once('=').filter(|_| in_service) {
            found.push((key.trim().into(), value.trim().into()));
        }
    }
    found
}
