//! Tells what happens in a run, line by line, with the library's own log among the lines.

use std::cell::Cell;
use std::fmt::Arguments;

use log::{LevelFilter, Log, Metadata, Record};

use super::world::try_world;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    Nothing,
    /// The programs' calls, the faults, and the library's log.
    Calls,
    /// Also the library's system calls and shared words.
    Steps,
}

thread_local! {
    static DETAIL: Cell<Detail> = const { Cell::new(Detail::Nothing) };
}

/// Takes a [`Detail`], and then what `println!` takes.
macro_rules! tell {
    ($detail:expr, $($line:tt)+) => {
        if $crate::machine::narrates($detail) {
            $crate::machine::Story::line(format_args!($($line)+));
        }
    };
}
pub(crate) use tell;

pub fn narrates(detail: Detail) -> bool {
    DETAIL.get() >= detail
}

pub struct Story;

impl Story {
    pub fn begin(detail: Detail) {
        DETAIL.set(detail);
        log::set_logger(&Self).expect("one story is told");
        log::set_max_level(LevelFilter::Trace);
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            Self::line(format_args!("FAILS"));
            usual(panic);
        }));
    }

    pub fn line(line: Arguments<'_>) {
        let (now, subject) = try_world(|world| {
            let subject = world.current.map(|id| {
                format!("process {} {}#{id}", world.current_process(), world.threads[id].name)
            });
            (world.kernel.now() - crate::kernel::BOOT, subject)
        })
        .unwrap_or_default();
        // An errno's debug form ends in its message, which says it all.
        let mut line = line.to_string();
        while let Some((before, errno)) = line.split_once("Os { code: ")
            && let [_, message, after] = errno.splitn(3, '"').collect::<Vec<_>>()[..]
        {
            line = format!("{before}{message}{}", after.trim_start_matches([' ', '}']));
        }
        println!("{:>12.3} ms  {:<24} {line}", now as f64 / 1e6, subject.as_deref().unwrap_or("*"));
    }
}

impl Log for Story {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        Self::line(format_args!("  [{}]", record.args()));
    }

    fn flush(&self) {}
}
