//! Single values, spelt as people spell them: any letter case, with or without a space before a unit.

use std::fmt;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// A connection gets a lane once it proves busy.
    Auto,
    /// A connection gets a lane as early as possible.
    Eager,
    /// A connection that cannot get a lane fails.
    Require,
    /// A connection stays on TCP, and says whether it could have had a lane.
    Observe,
    Off,
}

impl Mode {
    pub(crate) const ACCEPTED: &str = "auto, eager, require, observe or off";

    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Eager => "eager",
            Self::Require => "require",
            Self::Observe => "observe",
            Self::Off => "off",
        }
    }

    /// Whether a connection tries for a lane before it is busy.
    #[inline]
    pub fn is_eager(self) -> bool {
        matches!(self, Self::Eager | Self::Require)
    }

    pub fn allows_lanes(self) -> bool {
        !matches!(self, Self::Observe | Self::Off)
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        [Self::Auto, Self::Eager, Self::Require, Self::Observe, Self::Off]
            .into_iter()
            .find(|mode| text.eq_ignore_ascii_case(mode.name()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fabrics {
    pub shm: bool,
    pub rdma: bool,
}

impl Fabrics {
    pub const BOTH: Self = Self { shm: true, rdma: true };
    pub(crate) const ACCEPTED: &str = "shm, rdma or both";

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut fabrics = Self { shm: false, rdma: false };
        for name in text.split(',') {
            match &*name.trim().to_ascii_lowercase() {
                "shm" => fabrics.shm = true,
                "rdma" => fabrics.rdma = true,
                "both" => fabrics = Self::BOTH,
                _ => return None,
            }
        }
        Some(fabrics)
    }
}

impl fmt::Display for Fabrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match (self.shm, self.rdma) {
            (true, true) => "both",
            (true, false) => "shm",
            (false, true) => "rdma",
            (false, false) => "none",
        })
    }
}

pub(crate) fn parse_switch(text: &str) -> Option<bool> {
    match &*text.to_ascii_lowercase() {
        "on" | "true" | "yes" | "1" => Some(true),
        "off" | "false" | "no" | "0" => Some(false),
        _ => None,
    }
}

pub(crate) fn format_switch(on: bool) -> String {
    if on { "on" } else { "off" }.into()
}

pub(crate) const TOS_ACCEPTED: &str = "auto, or a number from 0 to 255, such as 106 or 0x6a";

/// The inner `None` is `auto`.
pub(crate) fn parse_tos(text: &str) -> Option<Option<u8>> {
    let text = text.to_ascii_lowercase();
    let (digits, radix) = text.strip_prefix("0x").map_or((&*text, 10), |digits| (digits, 16));
    if text == "auto" { Some(None) } else { u8::from_str_radix(digits, radix).ok().map(Some) }
}

pub(crate) fn format_tos(tos: Option<u8>) -> String {
    tos.map_or("auto".into(), |tos| tos.to_string())
}

/// Bytes from `65536`, `64k`, `64 KiB` or `1.5G`. Every unit is a power of 1024.
pub fn parse_size(text: &str) -> Option<u64> {
    scaled(text, |unit| match unit {
        "" | "b" => Some(1),
        "k" | "kb" | "kib" => Some(1 << 10),
        "m" | "mb" | "mib" => Some(1 << 20),
        "g" | "gb" | "gib" => Some(1 << 30),
        "t" | "tb" | "tib" => Some(1 << 40),
        _ => None,
    })
}

/// The exact size in the largest unit that divides it, in a form that [`parse_size`] reads.
pub fn format_size(bytes: u64) -> String {
    let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(shift, _)| bytes != 0 && bytes.trailing_zeros() >= *shift) {
        Some((shift, unit)) => format!("{} {unit}", bytes >> shift),
        None => format!("{bytes} B"),
    }
}

/// A bare number is in microseconds.
pub(crate) fn parse_duration(text: &str) -> Option<Duration> {
    let nanoseconds = scaled(text, |unit| match unit {
        "ns" => Some(1),
        "" | "us" | "usec" | "\u{b5}s" | "\u{3bc}s" => Some(1_000),
        "ms" | "msec" => Some(1_000_000),
        "s" => Some(1_000_000_000),
        _ => None,
    });
    nanoseconds.map(Duration::from_nanos)
}

/// A decimal number times its unit. The product must be whole, so `65.536` is refused, not misread.
fn scaled(text: &str, unit_size: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let text = text.trim().replace('_', "").to_ascii_lowercase();
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = text.strip_suffix(unit)?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let product = digits.checked_mul(unit_size(unit.trim())?.into())?;
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    (product % divisor == 0).then_some(product / divisor)?.try_into().ok()
}
