//! Errors that a device reports outside any completion queue.

use std::os::fd::BorrowedFd;

use rdma_sys::ibv_async_event;
use rdma_sys::ibv_event_type::*;

use super::Device;

/// `ibv_async_event`, but a newer kernel's kind of event is a valid value of it.
#[repr(C)]
struct RawEvent {
    element: rdma_sys::ibv_async_event_element_t,
    kind: u32,
}

const _: () = assert!(size_of::<RawEvent>() == size_of::<ibv_async_event>());

pub(crate) enum AsyncEvent {
    /// The queue pair or the completion queue that was made with this token has stopped.
    QueueFailed(u64),
    DeviceFailed,
    PortDown(u8),
    Other,
}

impl Device {
    pub fn async_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor stays open until the context is closed.
        unsafe { BorrowedFd::borrow_raw(self.context.as_ref().async_fd) }
    }

    pub fn next_async_event(&self) -> Option<AsyncEvent> {
        let pair_errors = [IBV_EVENT_QP_FATAL, IBV_EVENT_QP_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR];
        // SAFETY: the context is open and does not block. The kind says which member of the union
        // is set, and destroying that object waits until the event is acknowledged.
        unsafe {
            let mut raw: RawEvent = std::mem::zeroed();
            if (self.verbs.ibv_get_async_event)(self.context.as_ptr(), (&raw mut raw).cast()) != 0 {
                return None;
            }
            let event = if pair_errors.map(|kind| kind as u32).contains(&raw.kind) {
                AsyncEvent::QueueFailed((*raw.element.qp).qp_context as u64)
            } else if raw.kind == IBV_EVENT_CQ_ERR as u32 {
                AsyncEvent::QueueFailed((*raw.element.cq).cq_context as u64)
            } else if raw.kind == IBV_EVENT_DEVICE_FATAL as u32 {
                AsyncEvent::DeviceFailed
            } else if raw.kind == IBV_EVENT_PORT_ERR as u32 {
                AsyncEvent::PortDown(raw.element.port_num as u8)
            } else {
                AsyncEvent::Other
            };
            (self.verbs.ibv_ack_async_event)((&raw mut raw).cast());
            Some(event)
        }
    }
}
