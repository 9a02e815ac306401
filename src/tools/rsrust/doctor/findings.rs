//! The doctor's results.

use std::fmt::Display;
use std::io::{self, Write};

use rsrust_status::{Failure, Reason};
use serde_json::{Value, json};

use crate::advice::{advice, describe};
use crate::output::{plain, print_json, print_wrapped};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Fine,
    /// Programs work, though not as fast or as safely as they might.
    Warning,
    /// Something that is present is broken.
    Failed,
}

impl Verdict {
    fn name(self) -> &'static str {
        match self {
            Self::Fine => "ok",
            Self::Warning => "warn",
            Self::Failed => "fail",
        }
    }
}

struct Finding {
    check: &'static str,
    verdict: Verdict,
    text: String,
    remedy: Option<String>,
}

impl Finding {
    fn to_json(&self) -> Value {
        let Self { check, verdict, text, remedy } = self;
        json!({ "check": check, "verdict": verdict.name(), "text": text, "remedy": remedy })
    }
}

#[derive(Default)]
pub struct Findings {
    all: Vec<Finding>,
    /// For a unit, the lines that mend it.
    pub drop_in: Option<String>,
}

impl Findings {
    pub fn fine(&mut self, check: &'static str, text: impl Display) {
        self.add(check, Verdict::Fine, text, None);
    }

    pub fn warn(&mut self, check: &'static str, text: impl Display, remedy: impl Display) {
        self.add(check, Verdict::Warning, text, Some(remedy.to_string()));
    }

    pub fn fail(&mut self, check: &'static str, text: impl Display, remedy: impl Display) {
        self.add(check, Verdict::Failed, text, Some(remedy.to_string()));
    }

    /// A failed RDMA step. The usual advice for most reasons is to run the doctor, which is no help here.
    pub fn fail_at(&mut self, check: &'static str, subject: impl Display, failure: &Failure) {
        let remedy = match failure.reason {
            Reason::Memlock | Reason::DeviceLimit | Reason::Descriptors => {
                advice(failure.reason).remedy
            }
            Reason::NoDevice => {
                "Install librdmacm1, libibverbs1 and ibverbs-providers (rdma-core on other \
                 distributions), and check that `ibv_devices` lists the device."
            }
            _ => "Look for the driver's complaint in `dmesg`, and try `rping` on the same address.",
        };
        self.fail(check, format_args!("{subject}: {}", describe(failure)), remedy);
    }

    pub fn any_failed(&self) -> bool {
        self.all.iter().any(|finding| finding.verdict == Verdict::Failed)
    }

    pub fn print(&self, json: bool, out: &mut impl Write) -> io::Result<()> {
        if json {
            let findings: Vec<_> = self.all.iter().map(Finding::to_json).collect();
            let ok = !self.any_failed();
            return print_json(
                out,
                &json!({ "ok": ok, "findings": findings, "drop_in": self.drop_in }),
            );
        }
        for Finding { check, verdict, text, remedy } in &self.all {
            print_wrapped(out, &format!("{:6}{check:15}", verdict.name()), text)?;
            if let Some(remedy) = remedy {
                print_wrapped(out, &format!("{:21}To do: ", ""), remedy)?;
            }
        }
        if let Some(drop_in) = &self.drop_in {
            writeln!(out)?;
            drop_in.lines().try_for_each(|line| writeln!(out, "{}", plain(line)))?;
        }
        Ok(())
    }

    fn add(
        &mut self,
        check: &'static str,
        verdict: Verdict,
        text: impl Display,
        remedy: Option<String>,
    ) {
        self.all.push(Finding { check, verdict, text: plain(&text.to_string()), remedy });
    }
}
