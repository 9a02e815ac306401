//! The cases, by topic. To add one, write a function and name it in its module's `CASES`.

macro_rules! cases {
    ($($function:ident),+ $(,)?) => {
        &[$(Case { module: module_path!(), function: stringify!($function), run: $function }),+]
    };
}

mod bulk;
mod bypass;
mod calls;
mod closing;
mod connecting;
mod descriptors;
mod epoll;
mod exec;
mod fine_print;
mod forking;
mod options;
mod peer_death;
mod random;
mod readiness;
mod signals;
mod threads;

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
        bulk::CASES,
        bypass::CASES,
        calls::CASES,
        closing::CASES,
        connecting::CASES,
        descriptors::CASES,
        epoll::CASES,
        exec::CASES,
        fine_print::CASES,
        forking::CASES,
        options::CASES,
        peer_death::CASES,
        random::CASES,
        readiness::CASES,
        signals::CASES,
        threads::CASES,
    ]
    .into_iter()
    .flatten()
}
