//! A reliable queue pair that the connection manager does not own.

use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use rdma_sys::ibv_qp_state::{IBV_QPS_ERR, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};
use rdma_sys::*;
use rsrust_rsocket::Transmit;
use rsrust_status::{Failure, Step};

use super::completions::{Completions, RECEIVE, SEND};
use super::memory::Source;
use super::{Device, Route, created, set_errno, succeeded};
use crate::path::Agreement;

/// 0.64 ms. The connection manager's choice would stall a sender for 655 ms.
const RECEIVER_NOT_READY_DELAY: u8 = 12;

pub(crate) struct QueuePair {
    pub(super) raw: NonNull<ibv_qp>,
    inline: u32,
    peer_number: u32,
    pub completions: Completions,
    pub(super) device: Arc<Device>,
}

// SAFETY: verbs objects are not tied to a thread.
unsafe impl Send for QueuePair {}

impl QueuePair {
    /// Receives are posted in chains of this length.
    pub const RECEIVE_BATCH: u32 = 16;

    pub fn new(
        device: &Arc<Device>,
        token: u64,
        sends: u32,
        receives: u32,
        inline: u32,
    ) -> Result<Self, Failure> {
        let completions = Completions::new(device, sends + receives, token)?;
        // SAFETY: zero is valid for every field.
        let mut wish: ibv_qp_init_attr = unsafe { std::mem::zeroed() };
        (wish.send_cq, wish.recv_cq) = (completions.queue, completions.queue);
        wish.qp_type = ibv_qp_type::IBV_QPT_RC;
        wish.qp_context = token as _;
        let mut inline = inline;
        loop {
            wish.cap = ibv_qp_cap {
                max_send_wr: sends,
                max_recv_wr: receives,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: inline,
            };
            // bnxt_re refuses too much inline data without setting errno.
            set_errno(libc::EINVAL);
            // SAFETY: the domain and the completion queue are alive.
            let raw = unsafe { (device.verbs.ibv_create_qp)(device.domain, &mut wish) };
            match created(Step::CreateQp, raw) {
                Ok(raw) => {
                    // hns grants less than was asked for, and says so only here.
                    let inline = inline.min(wish.cap.max_inline_data);
                    let device = Arc::clone(device);
                    return Ok(Self { raw, inline, peer_number: 0, completions, device });
                }
                // No query tells how much a device takes inline.
                Err(failure) if failure.errno == libc::EINVAL && inline > 0 => inline /= 2,
                Err(failure) => return Err(failure),
            }
        }
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the queue pair is alive.
        unsafe { (*self.raw.as_ptr()).qp_num }
    }

    pub fn inline(&self) -> u32 {
        self.inline
    }

    /// Known once connected.
    pub fn peer_number(&self) -> u32 {
        self.peer_number
    }

    pub fn device_name(&self) -> &str {
        self.device.name()
    }

    /// Enters the state in which receives can be posted.
    pub fn initialise(&mut self, route: &impl Route) -> Result<(), Failure> {
        let (mut attributes, mask) = route.attributes(IBV_QPS_INIT)?;
        attributes.qp_access_flags = ibv_access_flags::IBV_ACCESS_REMOTE_WRITE.0;
        self.modify(attributes, mask)
    }

    /// Joins the peer's queue pair, once the route has its number.
    pub fn connect(&mut self, route: &impl Route, path: Agreement) -> Result<(), Failure> {
        self.initialise(route)?;
        let (mut attributes, mask) = route.attributes(IBV_QPS_RTR)?;
        self.peer_number = attributes.dest_qp_num;
        attributes.path_mtu = path.mtu(attributes.path_mtu as u8, route.space())?.into();
        // The connection manager gives both ends the class of the one that dialled.
        let header = &mut attributes.ah_attr.grh;
        header.traffic_class = path.tos.unwrap_or(header.traffic_class);
        attributes.min_rnr_timer = RECEIVER_NOT_READY_DELAY;
        attributes.max_dest_rd_atomic = 0;
        self.modify(attributes, mask)?;

        let (mut attributes, mask) = route.attributes(IBV_QPS_RTS)?;
        attributes.max_rd_atomic = 0;
        attributes.retry_cnt = route.space().retry_count();
        if route.space().is_for_lanes() {
            attributes.timeout = self.device.ack_timeout();
        }
        self.modify(attributes, mask)
    }

    /// Stops all traffic. Every posted request then completes with an error.
    pub fn break_off(&mut self) -> Result<(), Failure> {
        // SAFETY: zero is valid for every field.
        let mut attributes: ibv_qp_attr = unsafe { std::mem::zeroed() };
        attributes.qp_state = IBV_QPS_ERR;
        self.modify(attributes, ibv_qp_attr_mask::IBV_QP_STATE.0 as i32)
    }

    /// Posts [`Self::RECEIVE_BATCH`] receives. They need no buffer: a write names its own.
    pub fn post_receives(&mut self) -> Result<(), Failure> {
        let blank =
            ibv_recv_wr { wr_id: RECEIVE, next: null_mut(), sg_list: null_mut(), num_sge: 0 };
        let mut chain = [blank; Self::RECEIVE_BATCH as usize];
        let first = chain.as_mut_ptr();
        // SAFETY: the links stay within the chain, which outlives the call.
        succeeded(Step::Post, unsafe {
            for index in 1..chain.len() {
                (*first.add(index - 1)).next = first.add(index);
            }
            ibv_post_recv(self.raw.as_ptr(), first, &mut null_mut())
        })
    }

    pub fn post_write(
        &mut self,
        write: &Transmit,
        mut source: Option<Source<'_>>,
    ) -> Result<(), Failure> {
        // SAFETY: zero is valid for every field.
        let mut request: ibv_send_wr = unsafe { std::mem::zeroed() };
        request.wr_id = SEND;
        request.wr.rdma = rdma_t { remote_addr: write.address, rkey: write.key };
        request.opcode = ibv_wr_opcode::IBV_WR_RDMA_WRITE;
        if let Some(message) = write.message {
            request.opcode = ibv_wr_opcode::IBV_WR_RDMA_WRITE_WITH_IMM;
            request.imm_data_invalidated_rkey_union.imm_data = message.encode().to_be();
        }
        if write.signalled {
            request.send_flags |= ibv_send_flags::IBV_SEND_SIGNALED.0;
        }
        if let Some(Source { element, .. }) = &mut source {
            if element.length <= self.inline {
                request.send_flags |= ibv_send_flags::IBV_SEND_INLINE.0;
            }
            (request.sg_list, request.num_sge) = (element, 1);
        }
        // SAFETY: the request and its source outlive the call; later the device reads the source
        // through its key, which the kernel guards.
        succeeded(Step::Post, unsafe {
            ibv_post_send(self.raw.as_ptr(), &mut request, &mut null_mut())
        })
    }

    fn modify(&mut self, mut attributes: ibv_qp_attr, mask: i32) -> Result<(), Failure> {
        // SAFETY: the queue pair is alive, and the attributes outlive the call.
        let status =
            unsafe { (self.device.verbs.ibv_modify_qp)(self.raw.as_ptr(), &mut attributes, mask) };
        succeeded(Step::ModifyQp, status)
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: the queue pair is ours, and destroyed once.
        unsafe { (self.device.verbs.ibv_destroy_qp)(self.raw.as_ptr()) };
    }
}
