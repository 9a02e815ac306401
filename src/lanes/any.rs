//! A lane of any kind. It is an enum, so that the data path stays inlined.

use rsrust_lane::{Corrupt, Next};
use rsrust_os::time::Nanos;
use rsrust_os::{Buffers, Os};
use rsrust_status::{Path, Reason};

use crate::lane::{Carried, Claim, Cursor, Effects, Lane, Waiters, Wake};
use crate::rdma::RdmaLane;
use crate::shm::ShmLane;
use crate::state::StreamState;
use crate::timers::RELATIVE_CHECK;

pub enum AnyLane<O: Os> {
    Shm(Box<ShmLane<O>>),
    Rdma(Box<RdmaLane<O>>),
    /// The stream's next bytes are in a relative's hands. Nothing moves until that has let go.
    Remote(Box<Option<Effects>>),
}

impl<O: Os> AnyLane<O> {
    #[inline(always)]
    pub fn shm(&self) -> Option<&ShmLane<O>> {
        if let Self::Shm(lane) = self { Some(lane) } else { None }
    }

    #[inline(always)]
    pub fn rdma(&self) -> Option<&RdmaLane<O>> {
        if let Self::Rdma(lane) = self { Some(lane) } else { None }
    }
}

/// Each method ends in its answer for [`AnyLane::Remote`]. One marked `verbs` may enter the RDMA
/// libraries, whose use of the stack has no bound.
macro_rules! forward {
    (@rdma $call:expr) => { $call };
    (@rdma $call:expr, verbs) => { O::on_spare_stack(|| $call) };
    ($($(#[$mark:ident])? fn $name:ident([$($borrow:tt)*] $(, $arg:ident: $type:ty)*) $(-> $output:ty)? $(= $remote:expr)?;)*) => {$(
        #[inline(always)]
        fn $name(self: $($borrow)* Self $(, $arg: $type)*) $(-> $output)? {
            match self {
                Self::Shm(lane) => lane.$name($($arg),*),
                Self::Rdma(lane) => forward!(@rdma lane.$name($($arg),*) $(, $mark)?),
                Self::Remote(_) => { $($remote)? }
            }
        }
    )*};
}

impl<O: Os> Lane for AnyLane<O> {
    #[inline(always)]
    fn effects(&mut self) -> &mut Option<Effects> {
        match self {
            Self::Shm(lane) => lane.effects(),
            Self::Rdma(lane) => lane.effects(),
            Self::Remote(effects) => effects,
        }
    }

    forward! {
        fn path([&]) -> Path = Path::Tcp;
        fn ring_size([&]) -> usize = 1 << 10;
        #[verbs] fn refresh([&mut], state: &mut StreamState) -> bool = true;
        #[verbs] fn receive_at_once([&mut], state: &mut StreamState, into: &mut Buffers<'_>, claim: Claim<'_>) -> bool = false;
        fn next([&], state: &StreamState, cursor: &mut Cursor) -> Result<Next, Corrupt> = Ok(Next::Nothing);
        fn copy([&], cursor: &mut Cursor, into: &mut Buffers<'_>, len: usize);
        #[verbs] fn consume([&mut], cursor: &Cursor);
        fn has_backlog([&], state: &StreamState) -> bool = false;
        fn arrivals([&]) -> u64 = 0;
        #[verbs] fn send_at_once([&mut], state: &mut StreamState, from: &mut Buffers<'_>, now: Nanos) -> Carried = Carried::default();
        #[verbs] fn room([&mut], state: &mut StreamState, wanted: usize) -> Option<usize> = Some(0);
        #[verbs] fn send([&mut], state: &mut StreamState, from: &mut Buffers<'_>, room: usize, now: Nanos) -> Carried = Carried::default();
        fn reader_progress([&], state: &StreamState) -> Option<(u64, Nanos)> = None;
        #[verbs] fn yield_to_tcp([&mut], state: &mut StreamState) -> bool = false;
        fn owes_nonce([&], state: &StreamState) -> bool = false;
        #[verbs] fn send_nonce([&mut], state: &mut StreamState, from: &mut Buffers<'_>) -> usize = 0;
        fn invite([&mut], state: &mut StreamState, waiters: Waiters);
        #[verbs] fn arm([&mut], state: &mut StreamState) -> Wake = Wake::After(RELATIVE_CHECK);
        #[verbs] fn check_peer([&mut], state: &mut StreamState);
        #[verbs] fn saw_end([&mut], state: &mut StreamState, by_reset: bool);
        #[verbs] fn retire([&mut], state: &mut StreamState, reason: Reason);
        fn is_drained([&], state: &StreamState) -> bool = false;
        #[verbs] fn close([&mut], state: &mut StreamState, leaving: bool);
    }
}
