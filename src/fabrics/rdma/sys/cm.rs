//! The connection manager's event channel.

use std::ffi::{CStr, c_void};
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::ptr::{NonNull, null, null_mut};
use std::sync::Arc;

use rdma_sys::rdma_cm_event_type::{self, *};
use rdma_sys::{rdma_addrinfo, rdma_event_channel};
use rsrust_status::{Failure, Step};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::cm_library::CmLibrary;
use super::device::DeviceList;
use super::{Device, Id, address, created, set_nonblocking, succeeded};
use crate::host::failure;
use crate::{Descriptors, Space, Tuning};

const RAI_PASSIVE: i32 = 1;

/// A copy of an event that has already been acknowledged.
pub(crate) struct CmEvent {
    pub kind: rdma_cm_event_type::Type,
    pub status: i32,
    /// Of the id concerned; for a request, of its listener.
    pub token: u64,
    /// The id that a request has created. It still has its listener's token, and no space.
    pub request: Option<Id>,
    pub private_data: Vec<u8>,
}

pub(crate) struct Channel {
    raw: NonNull<rdma_event_channel>,
    pub descriptors: &'static dyn Descriptors,
    pub(super) library: CmLibrary,
}

// SAFETY: librdmacm is thread-safe, and these fields never change after `open`.
unsafe impl Send for Channel {}
// SAFETY: as above.
unsafe impl Sync for Channel {}

impl Channel {
    pub fn open(descriptors: &'static dyn Descriptors) -> Result<Arc<Self>, Failure> {
        let library = CmLibrary::load(descriptors)?;
        // SAFETY: the library is loaded, and nothing else knows the new channel yet.
        descriptors.in_window(|| unsafe {
            let raw = created(Step::CreateChannel, (library.cm.rdma_create_event_channel)())?;
            let channel = Self { raw, descriptors, library };
            let fd = &mut (*raw.as_ptr()).fd;
            *fd = descriptors.adopt(*fd);
            set_nonblocking(Step::CreateChannel, *fd)?;
            Ok(Arc::new(channel))
        })
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor stays open until the channel is destroyed.
        unsafe { BorrowedFd::borrow_raw((*self.raw.as_ptr()).fd) }
    }

    pub fn unload_library_when_unused(&self) {
        self.library.unload_when_unused();
    }

    pub fn open_device(&self, name: &str, tuning: Tuning) -> Result<Device, Failure> {
        let (verbs, descriptors) = (self.library.verbs, self.descriptors);
        let list = DeviceList::new(verbs, descriptors);
        let device = list.find(name).ok_or(failure(Step::OpenDevice, libc::ENODEV))?;
        // SAFETY: the list keeps the device alive.
        descriptors.in_window(|| unsafe { Device::open(verbs, descriptors, device, tuning) })
    }

    pub fn create_id(self: &Arc<Self>, space: Space, token: u64) -> Result<Id, Failure> {
        let (create, mut raw) = (self.library.cm.rdma_create_id, null_mut());
        // SAFETY: the channel is alive, and the context is a number that is never dereferenced.
        let status = unsafe {
            create(self.raw.as_ptr(), &mut raw, token as *mut c_void, space.port_space())
        };
        succeeded(Step::CreateId, status)?;
        Ok(Id { raw: created(Step::CreateId, raw)?, space, channel: Arc::clone(self) })
    }

    pub fn next_event(self: &Arc<Self>) -> Result<CmEvent, Failure> {
        // Spares the window.
        let mut entry = [PollFd::from_borrowed_fd(self.fd(), PollFlags::IN)];
        if poll(&mut entry, Some(&Timespec::default())) == Ok(0) {
            return Err(failure(Step::Connect, libc::EAGAIN));
        }
        self.library.reaching_device(|| self.take_event())
    }

    fn take_event(self: &Arc<Self>) -> Result<CmEvent, Failure> {
        let (cm, mut raw) = (&self.library.cm, null_mut());
        // SAFETY: the event, its id and its private data are valid until it is acknowledged.
        unsafe {
            succeeded(Step::Connect, (cm.rdma_get_cm_event)(self.raw.as_ptr(), &mut raw))?;
            let (kind, id, carried) = ((*raw).event, (*raw).id, &(*raw).param.conn);
            let private_data = match carried.private_data.cast::<u8>() {
                data if data.is_null() => Vec::new(),
                data => std::slice::from_raw_parts(data, carried.private_data_len.into()).to_vec(),
            };
            let request = NonNull::new(id)
                .filter(|_| kind == RDMA_CM_EVENT_CONNECT_REQUEST)
                .map(|raw| Id { raw, space: Space::Stock, channel: Arc::clone(self) });
            let (status, token) = ((*raw).status, (*id).context as u64);
            (cm.rdma_ack_cm_event)(raw);
            Ok(CmEvent { kind, status, token, request, private_data })
        }
    }

    /// Asks `rdma_getaddrinfo`, which may block. Without a name, gives the wildcard address.
    pub fn look_up(&self, name: Option<&CStr>, passive: bool) -> Result<SocketAddr, Failure> {
        let (cm, mut found) = (&self.library.cm, null_mut::<rdma_addrinfo>());
        let unknown = failure(Step::ResolveAddr, libc::EADDRNOTAVAIL);
        // SAFETY: zero is valid for every hint, and the result is read before it is freed.
        unsafe {
            let mut hints: rdma_addrinfo = std::mem::zeroed();
            hints.ai_flags = if passive { RAI_PASSIVE } else { 0 };
            hints.ai_port_space = Space::Stock.port_space() as i32;
            let name = name.map_or(null(), CStr::as_ptr);
            if (cm.rdma_getaddrinfo)(name, c"0".as_ptr(), &hints, &mut found) != 0 {
                return Err(unknown);
            }
            let raw = if passive { (*found).ai_src_addr } else { (*found).ai_dst_addr };
            let address = if raw.is_null() { None } else { address::read(raw) };
            (cm.rdma_freeaddrinfo)(found);
            address.ok_or(unknown)
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: every id holds the channel, so none is left.
        self.descriptors.in_window(|| unsafe {
            self.descriptors.release((*self.raw.as_ptr()).fd);
            (self.library.cm.rdma_destroy_event_channel)(self.raw.as_ptr());
        });
    }
}
