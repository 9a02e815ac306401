//! Lanes on RDMA.
//!
//! The program's own threads move the data. One service thread, which runs only while there is
//! RDMA work, sets lanes up and tends those that the program is not calling on.

mod ending;
mod flow;
mod link;
mod mailbox;
mod recovery;
mod service;
mod setup;
pub mod stock;
mod tending;

use rsrust_status::Reason;

pub use self::link::Link;
pub use self::mailbox::{FrozenMailbox, call, cancel, freeze_mailbox, is_setting_up, pause};
pub use self::setup::{Request, Traffic};
use super::connection::pool;
use super::lane::Lane;
use crate::runtime;

/// Retires every RDMA lane and ends the service thread. Verbs objects do not survive a change of
/// credentials, and some calls fail in a process with more than one thread. Busy lanes come back.
pub fn stop(reason: Reason) {
    if !mailbox::is_running() || runtime::in_borrowed_memory() {
        return;
    }
    let on_rdma = || pool::each().filter(|conn| matches!(conn.lane, Some(Lane::Rdma(_))));
    // All at once, so that the peers' delays do not add up.
    on_rdma().for_each(|mut conn| conn.retire(reason));
    on_rdma().for_each(|mut conn| conn.retire_now(reason));
    mailbox::end_service(reason);
}
