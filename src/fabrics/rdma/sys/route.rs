//! The way from a queue pair to its peer: the connection manager's, or one that we have been told of.

use rdma_sys::ibv_qp_state::{IBV_QPS_INIT, IBV_QPS_RTR};
use rdma_sys::{ibv_qp_attr, ibv_qp_attr_mask as Mask, ibv_qp_state};
use rsrust_lane::exchange::{Party, RailAddress};
use rsrust_status::Failure;

use crate::Space;

const HOP_LIMIT: u8 = 64;
const LARGEST_MTU: u32 = 5;
/// For ever: a peer that is merely slow to post receives is not a failure.
pub(super) const RECEIVER_NOT_READY_RETRIES: u8 = 7;

pub(crate) trait Route {
    fn space(&self) -> Space;
    /// The attributes, with their mask, that take a queue pair to `state`.
    fn attributes(&self, state: ibv_qp_state::Type) -> Result<(ibv_qp_attr, i32), Failure>;
}

pub(crate) struct RailRoute {
    pub port: u8,
    pub gid_index: u8,
    pub first_packet: u32,
    pub peer_address: RailAddress,
    /// Until it is known, only the first state can be entered.
    pub peer: Option<Party>,
}

impl Route for RailRoute {
    fn space(&self) -> Space {
        Space::Rail
    }

    fn attributes(&self, state: ibv_qp_state::Type) -> Result<(ibv_qp_attr, i32), Failure> {
        // SAFETY: zero is valid for every attribute.
        let mut all = ibv_qp_attr { qp_state: state, ..unsafe { std::mem::zeroed() } };
        (all.port_num, all.path_mtu) = (self.port, LARGEST_MTU);
        (all.sq_psn, all.rnr_retry) = (self.first_packet, RECEIVER_NOT_READY_RETRIES);
        if let Some(peer) = self.peer {
            (all.dest_qp_num, all.rq_psn) = (peer.queue_pair, peer.first_packet);
        }
        let path = &mut all.ah_attr;
        (path.port_num, path.dlid) = (self.port, self.peer_address.lid);
        path.is_global = (self.peer_address.lid == 0).into();
        (path.grh.sgid_index, path.grh.hop_limit) = (self.gid_index, HOP_LIMIT);
        path.grh.dgid.raw = self.peer_address.gid.octets();
        let mask = match state {
            IBV_QPS_INIT => Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS,
            IBV_QPS_RTR => {
                Mask::IBV_QP_AV
                    | Mask::IBV_QP_PATH_MTU
                    | Mask::IBV_QP_DEST_QPN
                    | Mask::IBV_QP_RQ_PSN
                    | Mask::IBV_QP_MAX_DEST_RD_ATOMIC
                    | Mask::IBV_QP_MIN_RNR_TIMER
            }
            _ => {
                Mask::IBV_QP_SQ_PSN
                    | Mask::IBV_QP_TIMEOUT
                    | Mask::IBV_QP_RETRY_CNT
                    | Mask::IBV_QP_RNR_RETRY
                    | Mask::IBV_QP_MAX_QP_RD_ATOMIC
            }
        };
        Ok((all, (mask | Mask::IBV_QP_STATE).0 as i32))
    }
}
