//! Limits, failed set-up, dead peers, broken links and other users cost speed, and nothing else.

mod adapters;
mod arrivals;
mod crowds;
mod deaths;
mod endings;
mod growth;
mod leaks;
mod limits;
mod links;
mod releases;
mod scenes;
mod setup;
mod soak;
mod strangers;
mod stress;
