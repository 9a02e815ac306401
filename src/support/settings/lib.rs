//! Settings from the environment and the configuration file.
//!
//! For each value the first of these that gives one wins: a matching rule in `RSRUST_RULES`, the
//! setting's own variable, a matching rule in the file, the file's plain value, the default.
//! This code runs inside other people's programs: it reports [`Problem`]s and never prints.

mod file;
mod index;
mod key;
mod load;
mod origin;
mod policy;
mod rails;
mod rule;
mod subnet;
mod switch;
mod system;
mod value;

use std::path::PathBuf;
use std::time::Duration;

pub use key::Key;
pub use load::{CONFIG_VARIABLE, RULES_VARIABLE, Surroundings};
pub use origin::{Origin, Problem};
pub use policy::Policy;
pub use rails::Rails;
pub use rsrust_status::Role;
pub use rule::Rule;
pub use switch::{HOST_SWITCH, Switch};
pub use value::{Fabrics, Mode, format_size, parse_size};

#[derive(Clone, Debug)]
pub struct Settings {
    /// The mode of connections that no rule covers. See also [`Settings::is_off`].
    pub mode: Mode,
    pub fabrics: Fabrics,
    pub log: Option<log::LevelFilter>,
    pub log_file: Option<PathBuf>,
    /// How long a receiver may poll an empty ring before it sleeps.
    pub spin: Duration,
    /// A power of two from 16 KiB to 64 MiB, or `None` to let the library choose.
    pub ring_size: Option<usize>,
    /// The most memory that a process may hold in rings.
    pub memory_budget: usize,
    pub key_file: Option<PathBuf>,
    /// It is accepted, and has no effect.
    pub trust_hosts: bool,
    /// The traffic class of RDMA lanes, or `None` for each socket's own.
    pub tos: Option<u8>,
    pub rails: Rails,
    /// Whether adapters negotiate their vendor's options.
    pub ece: bool,
    /// How long an RDMA link waits for an acknowledgement, or `None` to let the library choose.
    pub ack_timeout: Option<Duration>,
    pub summary_file: Option<PathBuf>,
    /// The folder in which programs in different network namespaces meet.
    pub rendezvous: Option<PathBuf>,
    /// The configuration file that was read.
    pub file: Option<PathBuf>,
    secret: Option<Secret>,
    rules: Vec<Rule>,
    own_rules: policy::OwnRules,
    origins: [Origin; Key::ALL.len()],
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            mode: Mode::Auto,
            fabrics: Fabrics::BOTH,
            log: None,
            log_file: None,
            spin: Duration::from_micros(50),
            ring_size: None,
            memory_budget: 256 << 20,
            key_file: None,
            trust_hosts: false,
            tos: None,
            rails: Rails::Auto,
            ece: true,
            ack_timeout: None,
            summary_file: None,
            rendezvous: None,
            file: None,
            secret: None,
            rules: Vec::new(),
            own_rules: policy::OwnRules::default(),
            origins: [const { Origin::Default }; Key::ALL.len()],
        }
    }
}

impl Settings {
    /// The contents of `key_file`, read at load, before the program could give up its privileges.
    pub fn secret(&self) -> Option<&[u8]> {
        self.secret.as_ref().map(|secret| &secret.0[..])
    }

    /// Every rule in order of precedence, including those for other programs.
    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    pub fn origin(&self, key: Key) -> &Origin {
        &self.origins[key as usize]
    }

    /// One line: the mode, the fabrics, the rules and the file, and then whatever else is not the default.
    pub fn describe(&self) -> String {
        let file = self.file.as_ref().map_or("no file".into(), |file| file.display().to_string());
        let (mode, fabrics, rules) = (self.mode.name(), self.fabrics, self.rules.len());
        let mut line = format!("mode {mode}, fabric {fabrics}, rules {rules}, {file}");
        for key in Key::ALL.into_iter().filter(|key| *self.origin(*key) != Origin::Default) {
            let value = self.show(key).unwrap_or_default();
            line += &format!("; {} {value} from {}", key.name(), self.origin(key));
        }
        line
    }
}

/// Keeps the shared key out of debug output.
#[derive(Clone)]
struct Secret(Vec<u8>);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("<secret>")
    }
}
