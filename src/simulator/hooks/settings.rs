//! The library's settings in a simulated process.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use rsrust_settings::{Mode, RULES_VARIABLE, Settings, Surroundings};

/// Most rings are far smaller than a user could ask for, so that short conversations fill them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Preset {
    TinyRings,
    SmallRings,
    LargeRings,
    Auto,
    Defaults,
    /// There is memory for one lane.
    TightBudget,
    /// A link has few rows, and a pool that a few lanes can empty.
    SmallLinks,
    Require,
    StockRsocket,
}

impl Preset {
    pub(super) fn settings(self, has_folder: bool) -> &'static Settings {
        thread_local! {
            static MADE: RefCell<BTreeMap<(Preset, bool), &'static Settings>> = RefCell::default();
        }
        let make = || &*Box::leak(Box::new(self.make(has_folder)));
        MADE.with_borrow_mut(|made| *made.entry((self, has_folder)).or_insert_with(make))
    }

    fn make(self, has_folder: bool) -> Settings {
        let has_rule = |name: &str| self == Self::StockRsocket && name == RULES_VARIABLE;
        let (mut settings, problems) = Settings::load_from(Surroundings {
            variable: &|name| {
                has_rule(name).then(|| "role=server stock=on; role=client stock=on".into())
            },
            program_paths: &Vec::new,
            system_file: Path::new(""),
            privileged: false,
        });
        assert!(problems.is_empty(), "{problems:?}");
        let spin;
        (settings.mode, settings.ring_size, spin) = match self {
            Self::TinyRings => (Mode::Eager, Some(512), 0),
            Self::SmallRings | Self::StockRsocket => (Mode::Eager, Some(2048), 5),
            Self::LargeRings => (Mode::Eager, Some(8192), 2),
            Self::Auto => (Mode::Auto, Some(1024), 2),
            Self::Defaults => (Mode::Auto, None, 50),
            Self::TightBudget => (Mode::Eager, None, 2),
            Self::SmallLinks => (Mode::Eager, Some(4096), 2),
            Self::Require => (Mode::Require, Some(2048), 2),
        };
        settings.spin = Duration::from_micros(spin);
        settings.rendezvous = has_folder.then(|| "/rendezvous".into());
        match self {
            Self::TightBudget => settings.memory_budget = 48 << 10,
            Self::SmallLinks => settings.memory_budget = 512 << 10,
            _ => {}
        }
        settings
    }
}
