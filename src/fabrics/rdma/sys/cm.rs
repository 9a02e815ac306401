//! The connection manager's event channel and its ids.

use std::ffi::{CStr, c_void};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::ptr::{NonNull, null, null_mut};
use std::sync::Arc;

use rdma_sys::rdma_cm_event_type::{self, *};
use rdma_sys::{ibv_context, ibv_qp_attr, ibv_qp_state, rdma_addrinfo};
use rdma_sys::{rdma_cm_id, rdma_conn_param, rdma_event_channel};
use rsrust_status::{Failure, Step};

use super::address::{self, RawAddress};
use super::cm_library::CmLibrary;
use super::{DeviceKey, created, set_nonblocking, succeeded};
use crate::host::failure;
use crate::{Descriptors, Space};

const BACKLOG: i32 = 1024;
const RESOLVE_TIMEOUT_MS: i32 = 2000;
const RDMA_OPTION_ID: i32 = 0;
const RDMA_OPTION_ID_REUSEADDR: i32 = 1;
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
    pub(super) descriptors: &'static dyn Descriptors,
    pub(super) library: CmLibrary,
}

// SAFETY: librdmacm is thread-safe, and these fields never change after `open`.
unsafe impl Send for Channel {}
// SAFETY: as above.
unsafe impl Sync for Channel {}

impl Channel {
    pub fn open(descriptors: &'static dyn Descriptors) -> Result<Arc<Self>, Failure> {
        let library = CmLibrary::load()?;
        // SAFETY: the library is loaded, and nothing else knows the new channel yet.
        unsafe {
            let raw = created(Step::CreateChannel, (library.cm.rdma_create_event_channel)())?;
            let channel = Self { raw, descriptors, library };
            let fd = &mut (*raw.as_ptr()).fd;
            *fd = descriptors.adopt(*fd);
            set_nonblocking(Step::CreateChannel, *fd)?;
            Ok(Arc::new(channel))
        }
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor stays open until the channel is destroyed.
        unsafe { BorrowedFd::borrow_raw((*self.raw.as_ptr()).fd) }
    }

    pub fn unload_library_when_unused(&self) {
        self.library.unload_when_unused();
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
        let (cm, mut raw) = (&self.library.cm, null_mut());
        // SAFETY: the event, its id and its private data are valid until it is acknowledged.
        unsafe {
            succeeded(Step::Connect, (cm.rdma_get_cm_event)(self.raw.as_ptr(), &mut raw))?;
            let (kind, id, carried) = ((*raw).event, (*raw).id, &(*raw).param.conn);
            if let Some(context) = NonNull::new((*id).verbs) {
                self.library.notice(context, self.descriptors);
            }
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
        unsafe {
            self.descriptors.release((*self.raw.as_ptr()).fd);
            (self.library.cm.rdma_destroy_event_channel)(self.raw.as_ptr());
        }
    }
}

/// Dropping an id cancels, refuses or disconnects, whichever fits its state.
pub(crate) struct Id {
    raw: NonNull<rdma_cm_id>,
    pub space: Space,
    pub(super) channel: Arc<Channel>,
}

// SAFETY: an id is not tied to a thread.
unsafe impl Send for Id {}

impl Id {
    /// Gives the id of a request an identity of its own.
    pub fn assign(&mut self, space: Space, token: u64) {
        self.space = space;
        // SAFETY: the id is alive, and its context field is the user's.
        unsafe { (*self.raw.as_ptr()).context = token as *mut c_void };
    }

    pub fn device(&self) -> Option<DeviceKey> {
        // SAFETY: the id keeps its context alive.
        self.context().map(|context| unsafe { DeviceKey::of(context) })
    }

    /// Closes what librdmacm holds on this id's device, which is being removed.
    pub fn let_go_of_device(&self) {
        if let Some(device) = self.device() {
            // SAFETY: this id is alive and on that device.
            unsafe { self.channel.library.let_go_of(device) };
        }
    }

    /// The local address, then the peer's.
    pub fn addresses(&self) -> [SocketAddr; 2] {
        // SAFETY: the id is alive, and each union has room for any family.
        unsafe {
            let both = &raw const (*self.raw.as_ptr()).route.addr;
            [(&raw const (*both).src_addr_union).cast(), (&raw const (*both).dst_addr_union).cast()]
                .map(|raw| address::read(raw).unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into()))
        }
    }

    pub fn listen(&self, address: SocketAddr) -> Result<(), Failure> {
        let (cm, raw) = (&self.channel.library.cm, self.raw.as_ptr());
        let (address, mut on) = (RawAddress::new(self.space, address), 1_i32);
        // SAFETY: the id is alive, and the arguments outlive the calls.
        unsafe {
            // Connections of an earlier listener may still hold the port. A second listener is
            // refused all the same.
            let on = (&raw mut on).cast();
            (cm.rdma_set_option)(
                raw,
                RDMA_OPTION_ID,
                RDMA_OPTION_ID_REUSEADDR,
                on,
                size_of::<i32>(),
            );
            succeeded(Step::Bind, (cm.rdma_bind_addr)(raw, address.as_ptr()))?;
            self.notice_context();
            succeeded(Step::Listen, (cm.rdma_listen)(raw, BACKLOG))
        }
    }

    pub fn resolve_address(
        &self,
        source: Option<SocketAddr>,
        destination: SocketAddr,
    ) -> Result<(), Failure> {
        let resolve = self.channel.library.cm.rdma_resolve_addr;
        let source = source.map(|source| RawAddress::new(self.space, source));
        let source = source.as_ref().map_or(null(), RawAddress::as_ptr);
        let destination = RawAddress::new(self.space, destination);
        // SAFETY: the id is alive, and the addresses outlive the call.
        let status =
            unsafe { resolve(self.raw.as_ptr(), source, destination.as_ptr(), RESOLVE_TIMEOUT_MS) };
        succeeded(Step::ResolveAddr, status)
    }

    pub fn resolve_route(&self) -> Result<(), Failure> {
        let resolve = self.channel.library.cm.rdma_resolve_route;
        // SAFETY: the id is alive.
        succeeded(Step::ResolveRoute, unsafe { resolve(self.raw.as_ptr(), RESOLVE_TIMEOUT_MS) })
    }

    pub fn connect(&self, queue_pair: u32, private_data: &[u8]) -> Result<(), Failure> {
        let connect = self.channel.library.cm.rdma_connect;
        let mut parameters = self.parameters(queue_pair, private_data);
        // SAFETY: the id is alive, and the private data outlives the call.
        succeeded(Step::Connect, unsafe { connect(self.raw.as_ptr(), &mut parameters) })
    }

    pub fn accept(&self, queue_pair: u32, private_data: &[u8]) -> Result<(), Failure> {
        let accept = self.channel.library.cm.rdma_accept;
        let mut parameters = self.parameters(queue_pair, private_data);
        // SAFETY: the id is alive, and the private data outlives the call.
        succeeded(Step::Accept, unsafe { accept(self.raw.as_ptr(), &mut parameters) })
    }

    /// Tells the accepting side that our queue pair is ready.
    pub fn establish(&self) -> Result<(), Failure> {
        // SAFETY: the id is alive.
        succeeded(Step::Connect, unsafe {
            (self.channel.library.cm.rdma_establish)(self.raw.as_ptr())
        })
    }

    /// If this fails, dropping the id still refuses the request, without the data.
    pub fn reject(self, private_data: &[u8]) {
        let reject = self.channel.library.cm.rdma_reject;
        // SAFETY: the id is alive, and the length is at most that of the slice.
        unsafe {
            reject(self.raw.as_ptr(), private_data.as_ptr().cast(), private_data.len() as u8)
        };
    }

    /// The attributes, with their mask, that take a queue pair to `state` on this id's path.
    pub(super) fn queue_pair_attributes(
        &self,
        state: ibv_qp_state::Type,
    ) -> Result<(ibv_qp_attr, i32), Failure> {
        let query = self.channel.library.cm.rdma_init_qp_attr;
        // SAFETY: the id is alive, and zero is valid for every attribute.
        unsafe {
            let (mut attributes, mut mask) =
                (ibv_qp_attr { qp_state: state, ..std::mem::zeroed() }, 0);
            succeeded(Step::ModifyQp, query(self.raw.as_ptr(), &mut attributes, &mut mask))?;
            Ok((attributes, mask))
        }
    }

    pub(super) fn context(&self) -> Option<NonNull<ibv_context>> {
        // SAFETY: the id is alive.
        NonNull::new(unsafe { (*self.raw.as_ptr()).verbs })
    }

    fn notice_context(&self) {
        if let Some(context) = self.context() {
            // SAFETY: it is the context of this live id.
            unsafe { self.channel.library.notice(context, self.channel.descriptors) };
        }
    }

    fn parameters(&self, queue_pair: u32, private_data: &[u8]) -> rdma_conn_param {
        rdma_conn_param {
            private_data: private_data.as_ptr().cast(),
            private_data_len: private_data.len() as u8,
            responder_resources: 0,
            initiator_depth: 0,
            flow_control: 1,
            retry_count: self.space.retry_count(),
            // For ever: a peer that is merely slow to post receives is not a failure.
            rnr_retry_count: 7,
            srq: 0,
            qp_num: queue_pair,
        }
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: the id is ours. All its events are acknowledged, so this does not wait.
        unsafe { (self.channel.library.cm.rdma_destroy_id)(self.raw.as_ptr()) };
    }
}
