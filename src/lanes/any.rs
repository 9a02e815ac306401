//! A lane of any kind. It is an enum, so that the data path stays inlined.

use rsrust_lane::ring::Stamp;
use rsrust_lane::{Corrupt, Next};
use rsrust_os::time::Nanos;
use rsrust_os::{Buffers, Os};
use rsrust_status::{Path, Reason};

use crate::lane::{Carried, Claim, Cursor, Effects, Lane, NextVisit, Waiters, Wake};
use crate::rdma::RdmaLane;
use crate::remote::RemoteLane;
use crate::shm::ShmLane;
use crate::state::StreamState;

pub enum AnyLane<O: Os> {
    Shm(Box<ShmLane<O>>),
    Rdma(Box<RdmaLane<O>>),
    Remote(Box<RemoteLane>),
}

/// A method marked `verbs` may enter the RDMA libraries, whose use of the stack has no bound.
macro_rules! forward {
    (@rdma $call:expr) => { $call };
    (@rdma $call:expr, verbs) => { O::on_spare_stack(|| $call) };
    ($($(#[$mark:ident])? fn $name:ident([$($borrow:tt)*] $(, $arg:ident: $type:ty)*) $(-> $output:ty)?;)*) => {$(
        #[inline(always)]
        fn $name(self: $($borrow)* Self $(, $arg: $type)*) $(-> $output)? {
            match self {
                Self::Shm(lane) => lane.$name($($arg),*),
                Self::Rdma(lane) => forward!(@rdma lane.$name($($arg),*) $(, $mark)?),
                Self::Remote(lane) => lane.$name($($arg),*),
            }
        }
    )*};
}

impl<O: Os> Lane for AnyLane<O> {
    forward! {
        fn path([&]) -> Path;
        fn ring_size([&]) -> usize;
        fn device([&]) -> &str;
        fn is_taken([&]) -> bool;
        fn has_effects([&]) -> bool;
        fn take_effects([&mut]) -> Option<Effects>;
        #[verbs] fn refresh([&mut], state: &mut StreamState) -> bool;
        fn cursor([&], state: &StreamState) -> Cursor;
        fn next([&], state: &StreamState, cursor: &mut Cursor) -> Result<Next, Corrupt>;
        fn copy([&], cursor: &mut Cursor, into: &mut Buffers<'_>, len: usize);
        #[verbs] fn consume([&mut], cursor: &Cursor);
        fn has_known_backlog([&], state: &StreamState) -> bool;
        fn has_backlog([&], state: &StreamState) -> bool;
        fn arrivals([&]) -> u64;
        fn stamp([&], state: &StreamState) -> Option<Stamp>;
        fn heard_lately([&], now: Nanos) -> Option<Nanos>;
        #[verbs] fn receive_at_once([&mut], state: &mut StreamState, into: &mut Buffers<'_>, claim: Claim<'_>) -> bool;
        fn is_silent([&], state: &StreamState) -> bool;
        fn shares_cache_lines([&]) -> bool;
        fn check_peer_if_due([&mut], state: &mut StreamState, now: Nanos, sending: bool);
        fn window([&], state: &StreamState) -> usize;
        #[verbs] fn room([&mut], state: &mut StreamState, wanted: usize) -> Option<usize>;
        #[verbs] fn send_at_once([&mut], state: &mut StreamState, from: &mut Buffers<'_>, now: Nanos) -> Carried;
        #[verbs] fn send([&mut], state: &mut StreamState, from: &mut Buffers<'_>, room: usize, now: Nanos) -> Carried;
        fn owes_nonce([&], state: &StreamState) -> bool;
        #[verbs] fn send_nonce([&mut], state: &mut StreamState, from: &mut Buffers<'_>) -> usize;
        #[verbs] fn yield_to_tcp([&mut], state: &mut StreamState) -> bool;
        fn announce([&], state: &StreamState);
        #[verbs] fn push([&mut]);
        fn reader_progress([&], state: &StreamState) -> Option<(u64, Nanos)>;
        fn widen([&mut], state: &mut StreamState) -> bool;
        fn unacknowledged([&mut], state: &mut StreamState) -> usize;
        fn invite([&mut], state: &mut StreamState, waiters: Waiters);
        fn can_wake_socket([&]) -> bool;
        fn signals_room([&]) -> bool;
        #[verbs] fn arm([&mut], state: &mut StreamState) -> Wake;
        fn add_watcher([&mut]);
        fn remove_watcher([&mut]);
        fn channel_fired([&mut]);
        fn heard_from_peer([&mut], now: Nanos);
        fn check_options([&mut], state: &mut StreamState);
        fn check_peer([&mut], state: &mut StreamState);
        #[verbs] fn saw_end([&mut], state: &mut StreamState, by_reset: bool);
        fn retire([&mut], state: &mut StreamState, reason: Reason);
        fn settle([&mut], state: &mut StreamState);
        fn stop([&mut], state: &mut StreamState);
        fn close([&mut], state: &mut StreamState, leaving: bool);
        fn shed([&mut], state: &mut StreamState);
        fn abandon([&mut]);
        fn is_drained([&], state: &StreamState) -> bool;
        fn sweep([&mut], state: &mut StreamState);
        fn attend([&mut], urgent: bool);
        fn service([&mut], state: &mut StreamState, now: Nanos, shared: bool, watched: bool) -> NextVisit;
    }
}
