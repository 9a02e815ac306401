//! Tables, sizes and text that is safe on a terminal.

use std::fmt::Display;
use std::io::{self, Write};

use serde_json::Value;

const TEXT_WIDTH: usize = 96;

/// Other programs choose their own names, which may hold escape sequences or reverse the text.
pub fn plain(text: &str) -> String {
    let is_plain = |c: char| c == ' ' || c.is_ascii_graphic() || c.is_alphanumeric();
    text.chars().map(|c| if is_plain(c) { c } else { '?' }).collect()
}

pub fn warn(message: impl Display) {
    let _ = writeln!(io::stderr(), "rsrust: {}", plain(&message.to_string()));
}

/// A rounded size in powers of 1024, such as `1.5M`.
pub fn short_size(bytes: u64) -> String {
    if bytes < 1024 {
        return bytes.to_string();
    }
    let power = bytes.ilog(1024);
    let scaled = bytes as f64 / 1024f64.powi(power as i32);
    let unit = char::from(b"KMGTPE"[power as usize - 1]);
    format!("{scaled:.*}{unit}", usize::from(scaled < 9.95))
}

/// One document on one line, so that a series of them can be read line by line.
pub fn print_json(out: &mut impl Write, document: &Value) -> io::Result<()> {
    writeln!(out, "{document}")
}

/// Wraps `text` after `lead`, and indents the following lines to match.
pub fn print_wrapped(out: &mut impl Write, lead: &str, text: &str) -> io::Result<()> {
    let mut line = lead.to_owned();
    for word in plain(text).split(' ') {
        if line.len() > lead.len() && line.len() + word.len() > TEXT_WIDTH {
            writeln!(out, "{}", line.trim_end())?;
            line = " ".repeat(lead.len());
        }
        line.extend([word, " "]);
    }
    writeln!(out, "{}", line.trim_end())
}

/// Columns as wide as their contents. A heading that starts with `>` is set flush right.
pub struct Table {
    flush_right: Vec<bool>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(headings: &[&str]) -> Self {
        Self {
            flush_right: headings.iter().map(|heading| heading.starts_with('>')).collect(),
            rows: vec![headings.iter().map(|text| text.trim_start_matches('>').into()).collect()],
        }
    }

    pub fn add(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().map(|cell| plain(&cell)).collect());
    }

    pub fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let width = |column: usize| {
            let cells = self.rows.iter().filter_map(|row| row.get(column));
            cells.map(|cell| cell.chars().count()).max().unwrap_or(0)
        };
        let widths: Vec<_> = (0..self.flush_right.len()).map(width).collect();
        for row in &self.rows {
            let mut line = String::new();
            for ((cell, &width), &right) in row.iter().zip(&widths).zip(&self.flush_right) {
                line +=
                    &if right { format!("{cell:>width$}  ") } else { format!("{cell:width$}  ") };
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_steer_the_terminal() {
        assert_eq!(plain("a\x1b[2J\n\u{9b}\u{202e}é b"), "a?[2J???é b");
    }

    #[test]
    fn sizes_are_short() {
        let sizes = [0, 1023, 1024, 1536 << 10, 100 << 30, u64::MAX].map(short_size);
        assert_eq!(sizes, ["0", "1023", "1.0K", "1.5M", "100G", "16E"]);
    }
}
