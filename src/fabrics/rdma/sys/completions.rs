//! A completion queue with its own event channel.

use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use rdma_sys::ibv_wc_status::*;
use rdma_sys::{ibv_comp_channel, ibv_cq, ibv_poll_cq, ibv_req_notify_cq, ibv_wc, ibv_wc_flags};
use rsrust_status::{CompletionStatus, Failure, Step};

use super::{Device, created, set_nonblocking, succeeded};
use crate::host::failure;

/// Request ids. A failed completion has no valid opcode to tell the two queues apart by.
pub(super) const SEND: u64 = 0;
pub(super) const RECEIVE: u64 = 1;
/// They lie on the program's stack, which may be small.
const BATCH: usize = 8;

pub(crate) enum Completion {
    Sent,
    /// `immediate` is `None` for a plain send, which rsocket uses on iWARP only.
    Received {
        immediate: Option<u32>,
        length: u32,
    },
    Failed {
        errno: i32,
        status: CompletionStatus,
        is_receive: bool,
    },
}

pub(crate) struct Completions {
    device: Arc<Device>,
    channel: NonNull<ibv_comp_channel>,
    /// Null only while `new` is failing.
    pub(super) queue: *mut ibv_cq,
    /// An event has been asked for and not yet read. There is never more than one.
    is_armed: bool,
    peeked: Option<Completion>,
}

impl Completions {
    pub(super) fn new(device: &Arc<Device>, entries: u32, token: u64) -> Result<Self, Failure> {
        let (verbs, context) = (device.verbs, device.context.as_ptr());
        // SAFETY: the context is open, and nothing else knows the new channel yet.
        unsafe {
            let channel = device.descriptors.in_window(|| {
                let channel =
                    created(Step::CreateCompChannel, (verbs.ibv_create_comp_channel)(context))?;
                let fd = &mut (*channel.as_ptr()).fd;
                *fd = device.descriptors.adopt(*fd);
                Ok::<_, Failure>(channel)
            })?;
            let mut this = Self {
                device: Arc::clone(device),
                channel,
                queue: null_mut(),
                is_armed: false,
                peeked: None,
            };
            let channel = channel.as_ptr();
            set_nonblocking(Step::CreateCompChannel, (*channel).fd)?;
            let vector = device.next_vector();
            let queue = (verbs.ibv_create_cq)(context, entries as i32, token as _, channel, vector);
            this.queue = created(Step::CreateCq, queue)?.as_ptr();
            Ok(this)
        }
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor stays open until the channel is destroyed.
        unsafe { BorrowedFd::borrow_raw((*self.channel.as_ptr()).fd) }
    }

    /// Hands over every completion that is waiting. That is bounded, since only our own posts
    /// make new ones possible.
    pub fn drain(&mut self, mut handle: impl FnMut(Completion)) -> Result<(), Failure> {
        self.peeked.take().into_iter().for_each(&mut handle);
        let mut batch = [const { MaybeUninit::<ibv_wc>::uninit() }; BATCH];
        loop {
            // SAFETY: the queue is alive, and the batch has room for this many.
            let count = unsafe { ibv_poll_cq(self.queue, BATCH as i32, batch.as_mut_ptr().cast()) };
            let count = usize::try_from(count).map_err(|_| failure(Step::Complete, libc::EIO))?;
            for entry in batch.iter().take(count) {
                // SAFETY: the provider has just filled this entry.
                handle(unsafe { interpret(entry.as_ptr()) });
            }
            if count < BATCH {
                return Ok(());
            }
        }
    }

    /// Whether the next `drain` has anything to hand over.
    pub fn has_any(&mut self) -> bool {
        let mut entry = MaybeUninit::<ibv_wc>::uninit();
        // SAFETY: the queue is alive, and the entry is read only once the provider has filled it.
        unsafe {
            if self.peeked.is_none() && ibv_poll_cq(self.queue, 1, entry.as_mut_ptr()) == 1 {
                self.peeked = Some(interpret(entry.as_ptr()));
            }
        }
        self.peeked.is_some()
    }

    pub fn arm(&mut self) -> Result<(), Failure> {
        if !self.is_armed {
            // SAFETY: the queue is alive.
            succeeded(Step::Complete, unsafe { ibv_req_notify_cq(self.queue, 0) })?;
            self.is_armed = true;
        }
        Ok(())
    }

    /// Reads and acknowledges the event, if it has come.
    pub fn take_event(&mut self) -> bool {
        let verbs = self.device.verbs;
        let (mut queue, mut context) = (null_mut(), null_mut());
        // SAFETY: the channel is alive and does not block; its one queue is `self.queue`.
        unsafe {
            let came = self.is_armed
                && (verbs.ibv_get_cq_event)(self.channel.as_ptr(), &mut queue, &mut context) == 0;
            if came {
                (verbs.ibv_ack_cq_events)(self.queue, 1);
                self.is_armed = false;
            }
            came
        }
    }
}

impl Drop for Completions {
    fn drop(&mut self) {
        let verbs = self.device.verbs;
        // SAFETY: the queue pair is gone, and every event that was read has been acknowledged.
        unsafe {
            if !self.queue.is_null() {
                (verbs.ibv_destroy_cq)(self.queue);
            }
            let fd = (*self.channel.as_ptr()).fd;
            self.device.descriptors.in_window(|| {
                self.device.descriptors.release(fd);
                // On a removed device the queue cannot be destroyed, and then neither can this.
                if (verbs.ibv_destroy_comp_channel)(self.channel.as_ptr()) != 0 {
                    rustix::io::close(fd);
                }
            });
        }
    }
}

/// # Safety
/// `entry` must come from `ibv_poll_cq`.
unsafe fn interpret(entry: *const ibv_wc) -> Completion {
    // SAFETY: each field is read only for the outcomes for which verbs defines it.
    unsafe {
        match ((*entry).status, (*entry).wr_id) {
            (IBV_WC_SUCCESS, SEND) => Completion::Sent,
            (IBV_WC_SUCCESS, _) => Completion::Received {
                immediate: ((*entry).wc_flags & ibv_wc_flags::IBV_WC_WITH_IMM.0 != 0)
                    .then(|| u32::from_be((*entry).imm_data_invalidated_rkey_union.imm_data)),
                length: (*entry).byte_len,
            },
            (status, id) => {
                let (errno, is_receive) = (errno_for(status), id == RECEIVE);
                let status = CompletionStatus::new(status, (*entry).vendor_err);
                Completion::Failed { errno, status, is_receive }
            }
        }
    }
}

fn errno_for(status: Type) -> i32 {
    match status {
        IBV_WC_RETRY_EXC_ERR | IBV_WC_RNR_RETRY_EXC_ERR | IBV_WC_RESP_TIMEOUT_ERR => {
            libc::ETIMEDOUT
        }
        IBV_WC_WR_FLUSH_ERR => libc::ECONNRESET,
        IBV_WC_REM_ACCESS_ERR | IBV_WC_REM_INV_REQ_ERR | IBV_WC_REM_OP_ERR => libc::EREMOTEIO,
        _ => libc::EIO,
    }
}
