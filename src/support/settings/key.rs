//! The plain settings: their names, and how each is read and shown.

use std::path::PathBuf;
use std::time::Duration;

use crate::origin::bad_value;
use crate::value::{TOS_ACCEPTED, parse_switch, parse_tos};
use crate::value::{format_size, format_switch, format_tos, parse_duration, parse_size};
use crate::{Fabrics, Mode, Rails, Settings, rails};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Mode,
    Fabric,
    Log,
    LogFile,
    Spin,
    RingSize,
    Memory,
    KeyFile,
    TrustHosts,
    Tos,
    Rails,
    Ece,
    AckTimeout,
    Summary,
    Rendezvous,
}

impl Key {
    pub const ALL: [Self; 15] = [
        Self::Mode,
        Self::Fabric,
        Self::Log,
        Self::LogFile,
        Self::Spin,
        Self::RingSize,
        Self::Memory,
        Self::KeyFile,
        Self::TrustHosts,
        Self::Tos,
        Self::Rails,
        Self::Ece,
        Self::AckTimeout,
        Self::Summary,
        Self::Rendezvous,
    ];

    /// Its name in the file.
    pub fn name(self) -> &'static str {
        self.names().0
    }

    pub fn variable(self) -> &'static str {
        self.names().1
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Mode => ("mode", "RSRUST_MODE"),
            Self::Fabric => ("fabric", "RSRUST_FABRIC"),
            Self::Log => ("log", "RSRUST_LOG"),
            Self::LogFile => ("log_file", "RSRUST_LOG_FILE"),
            Self::Spin => ("spin", "RSRUST_SPIN"),
            Self::RingSize => ("ring_size", "RSRUST_RING_SIZE"),
            Self::Memory => ("memory", "RSRUST_MEMORY"),
            Self::KeyFile => ("key_file", "RSRUST_KEY_FILE"),
            Self::TrustHosts => ("trust_hosts", "RSRUST_TRUST_HOSTS"),
            Self::Tos => ("tos", "RSRUST_TOS"),
            Self::Rails => ("rails", "RSRUST_RAILS"),
            Self::Ece => ("ece", "RSRUST_ECE"),
            Self::AckTimeout => ("ack_timeout", "RSRUST_ACK_TIMEOUT"),
            Self::Summary => ("summary", "RSRUST_SUMMARY"),
            Self::Rendezvous => ("rendezvous", "RSRUST_RENDEZVOUS"),
        }
    }

    fn accepted(self) -> &'static str {
        match self {
            Self::Mode => Mode::ACCEPTED,
            Self::Fabric => Fabrics::ACCEPTED,
            Self::Log => "off, error, warn, info, debug or trace",
            Self::Spin => "a time from 0 to 10ms, such as 50us",
            Self::RingSize => "auto, or a power of two from 16 KiB to 64 MiB",
            Self::Memory => "a size up to 1 TiB, such as 256 MiB",
            Self::TrustHosts | Self::Ece => "on or off",
            Self::Rails => rails::ACCEPTED,
            Self::AckTimeout => "auto, or a time from 1ms to 300ms",
            Self::Tos => TOS_ACCEPTED,
            Self::LogFile | Self::KeyFile | Self::Summary => "the path of a file",
            Self::Rendezvous => "the path of a folder",
        }
    }
}

impl Settings {
    /// `locate` makes a path absolute.
    pub(crate) fn set(
        &mut self,
        key: Key,
        text: &str,
        locate: impl Fn(&str) -> Option<PathBuf>,
    ) -> Result<(), String> {
        self.try_set(key, text, locate).ok_or_else(|| bad_value(key.name(), text, key.accepted()))
    }

    fn try_set(
        &mut self,
        key: Key,
        text: &str,
        locate: impl Fn(&str) -> Option<PathBuf>,
    ) -> Option<()> {
        let size = |valid: fn(&u64) -> bool| usize::try_from(parse_size(text).filter(valid)?).ok();
        match key {
            Key::Mode => self.mode = Mode::parse(text)?,
            Key::Fabric => self.fabrics = Fabrics::parse(text)?,
            Key::Log => self.log = Some(text.parse().ok()?),
            Key::LogFile => self.log_file = Some(locate(text)?),
            Key::Spin => {
                self.spin = parse_duration(text).filter(|t| *t <= Duration::from_millis(10))?;
            }
            Key::RingSize if text.eq_ignore_ascii_case("auto") => self.ring_size = None,
            Key::RingSize => {
                let valid = |n: &u64| n.is_power_of_two() && (16 << 10..=64 << 20).contains(n);
                self.ring_size = Some(size(valid)?);
            }
            Key::Memory => self.memory_budget = size(|bytes| *bytes <= 1 << 40)?,
            Key::KeyFile => self.key_file = Some(locate(text)?),
            Key::TrustHosts => self.trust_hosts = parse_switch(text)?,
            Key::Tos => self.tos = parse_tos(text)?,
            Key::Rails => self.rails = Rails::parse(text)?,
            Key::Ece => self.ece = parse_switch(text)?,
            Key::AckTimeout if text.eq_ignore_ascii_case("auto") => self.ack_timeout = None,
            Key::AckTimeout => {
                let accepted = Duration::from_millis(1)..=Duration::from_millis(300);
                self.ack_timeout = Some(parse_duration(text).filter(|it| accepted.contains(it))?);
            }
            Key::Summary => self.summary_file = Some(locate(text)?),
            Key::Rendezvous => self.rendezvous = Some(locate(text)?),
        }
        Some(())
    }

    /// The value as it could be written, or `None` for a path that is not set.
    pub fn show(&self, key: Key) -> Option<String> {
        let path = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
        let microseconds = |time: Duration| format!("{}us", time.as_nanos() as f64 / 1000.0);
        Some(match key {
            Key::Mode => self.mode.name().into(),
            Key::Fabric => self.fabrics.to_string(),
            Key::Log => self.log.unwrap_or(log::LevelFilter::Off).as_str().to_ascii_lowercase(),
            Key::LogFile => path(&self.log_file)?,
            Key::Spin => microseconds(self.spin),
            Key::RingSize => self.ring_size.map_or("auto".into(), |n| format_size(n as u64)),
            Key::Memory => format_size(self.memory_budget as u64),
            Key::KeyFile => path(&self.key_file)?,
            Key::TrustHosts => format_switch(self.trust_hosts),
            Key::Tos => format_tos(self.tos),
            Key::Rails => self.rails.show().1,
            Key::Ece => format_switch(self.ece),
            Key::AckTimeout => self.ack_timeout.map_or("auto".into(), microseconds),
            Key::Summary => path(&self.summary_file)?,
            Key::Rendezvous => path(&self.rendezvous)?,
        })
    }
}

/// `Ring-Size` names the same setting as `ring_size`.
pub(crate) fn normal_name(name: &str) -> String {
    name.trim().to_ascii_lowercase().replace('-', "_")
}
