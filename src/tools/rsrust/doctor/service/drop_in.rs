//! Collects the lines that mend a unit, each with the finding that calls for it.

use std::fmt::{Display, Write};

use crate::doctor::Findings;

pub struct DropIn<'a> {
    pub findings: &'a mut Findings,
    lines: String,
}

impl<'a> DropIn<'a> {
    pub fn new(findings: &'a mut Findings) -> Self {
        Self { findings, lines: String::new() }
    }

    /// No lane comes up without this line.
    pub fn require(&mut self, check: &'static str, text: impl Display, line: impl Display) {
        self.findings.fail(check, text, format_args!("Add {line}"));
        let _ = writeln!(self.lines, "{line}");
    }

    /// The line is needed only for `purpose`.
    pub fn suggest(&mut self, check: &'static str, text: impl Display, line: &str, purpose: &str) {
        self.findings.warn(check, text, format_args!("For {purpose}, add {line}"));
        let _ = writeln!(self.lines, "# Only for {purpose}.\n{line}");
    }

    pub fn finish(&mut self, unit: &str) {
        if !self.lines.is_empty() {
            let heading = format!("# Add with `systemctl edit {unit}`, and restart the service.");
            self.findings.drop_in = Some(format!("{heading}\n[Service]\n{}", self.lines));
        }
    }
}
