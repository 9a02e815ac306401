//! Where a value came from, and what was wrong with it.

use std::fmt::{self, Write};
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Default,
    Variable(&'static str),
    File {
        path: PathBuf,
        line: Option<usize>,
    },
    /// The mode is off because there was a [`Problem`].
    Fallback,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::Variable(name) => f.write_str(name),
            Self::File { path, line: None } => write!(f, "{}", path.display()),
            Self::File { path, line: Some(line) } => write!(f, "{}:{line}", path.display()),
            Self::Fallback => f.write_str("forced by a bad setting"),
        }
    }
}

/// A bad value or file. It displays as one line: the place, the cause and what is accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub origin: Origin,
    pub cause: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        format!("{}: {}", self.origin, self.cause)
            .chars()
            .try_for_each(|c| f.write_char(if c.is_control() { '?' } else { c }))
    }
}

impl std::error::Error for Problem {}

/// The cause for a value that `name` does not take.
pub(crate) fn bad_value(name: &str, text: &str, accepted: &str) -> String {
    format!("bad {name} {}; expected {accepted}", quoted(text))
}

pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
