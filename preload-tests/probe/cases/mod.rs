//! The cases, by topic. To add one, write a function and name it in its module's `CASES`.

macro_rules! cases {
    ($($function:ident),+ $(,)?) => {
        &[$(Case { module: module_path!(), function: stringify!($function), run: $function }),+]
    };
}

mod bad_buffers;
mod bare_forks;
mod bulk;
mod bypass;
mod calls;
mod children;
mod closed_meanwhile;
mod closing;
mod connecting;
mod descriptors;
mod epoll;
mod event_order;
mod every_option;
mod exec;
mod failed_calls;
mod fine_print;
mod foreign_code;
mod forking;
mod handed_on;
mod inline_calls;
mod one_host;
mod options;
mod peer_death;
mod random;
mod readiness;
mod relatives;
mod relay;
mod signals;
mod splicing;
mod threads;
mod tight_process;
mod waiting;
mod young;

mod prelude {
    pub use libc::*;

    pub use super::Case;
    pub use crate::data::*;
    pub use crate::families::*;
    pub use crate::pair::{Pair, Side, pause};
    pub use crate::stream::wait_until;
    pub use crate::sys::*;
}

use crate::pair::Pair;

pub struct Case {
    module: &'static str,
    function: &'static str,
    pub run: fn(&Pair),
}

impl Case {
    /// Such as `epoll::one_shot`.
    pub fn name(&self) -> String {
        let topic = self.module.rsplit("::").next().unwrap_or_default();
        format!("{topic}::{}", self.function)
    }
}

pub fn all() -> impl Iterator<Item = &'static Case> {
    [
        bad_buffers::CASES,
        bare_forks::CASES,
        bulk::CASES,
        bypass::CASES,
        calls::CASES,
        children::CASES,
        closed_meanwhile::CASES,
        closing::CASES,
        connecting::CASES,
        descriptors::CASES,
        epoll::CASES,
        event_order::CASES,
        every_option::CASES,
        exec::CASES,
        failed_calls::CASES,
        fine_print::CASES,
        foreign_code::CASES,
        forking::CASES,
        handed_on::CASES,
        inline_calls::CASES,
        one_host::CASES,
        options::CASES,
        peer_death::CASES,
        random::CASES,
        readiness::CASES,
        relatives::CASES,
        relay::CASES,
        signals::CASES,
        splicing::CASES,
        threads::CASES,
        tight_process::CASES,
        waiting::CASES,
        young::CASES,
    ]
    .into_iter()
    .flatten()
}
