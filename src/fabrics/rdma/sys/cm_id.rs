//! One listener or connection of the connection manager.

use std::ffi::c_void;
use std::net::{Ipv4Addr, SocketAddr};
use std::ptr::{NonNull, null};
use std::sync::Arc;

use rdma_sys::ibv_transport_type::{IBV_TRANSPORT_IB, IBV_TRANSPORT_UNKNOWN};
use rdma_sys::{ibv_context, ibv_device, ibv_event_type, ibv_qp_attr, ibv_qp_state};
use rdma_sys::{rdma_cm_id, rdma_conn_param};
use rsrust_status::{Failure, Reason, Step};

use super::address::{self, RawAddress};
use super::route::RECEIVER_NOT_READY_RETRIES;
use super::{Channel, Device, DeviceKey, Route, succeeded};
use crate::{Space, Tuning};

const BACKLOG: i32 = 1024;
const RESOLVE_TIMEOUT_MS: i32 = 2000;
const RDMA_OPTION_ID: i32 = 0;
const RDMA_OPTION_ID_TOS: i32 = 0;
const RDMA_OPTION_ID_REUSEADDR: i32 = 1;

/// Dropping an id cancels, refuses or disconnects, whichever fits its state.
pub(crate) struct Id {
    pub(super) raw: NonNull<rdma_cm_id>,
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

    pub fn token(&self) -> u64 {
        // SAFETY: the id is alive.
        unsafe { (*self.raw.as_ptr()).context as u64 }
    }

    /// On iWARP an id takes a real TCP port, and a lane's is held by its own TCP connection.
    pub fn refuse_iwarp(&self) -> Result<(), Failure> {
        // SAFETY: the id keeps its context and that context's device alive.
        match self.context().map(|context| unsafe { (*context.as_ref().device).transport_type }) {
            None | Some(IBV_TRANSPORT_IB) => Ok(()),
            _ => {
                Err(Failure::new(Step::OpenDevice, libc::EPROTONOSUPPORT).because(Reason::NoDevice))
            }
        }
    }

    pub fn open_device(&self, tuning: Tuning) -> Result<Device, Failure> {
        let no_device = Failure::new(Step::OpenDevice, libc::ENODEV).because(Reason::NoDevice);
        let (verbs, shared) = (self.channel.library.verbs, self.context().ok_or(no_device)?);
        self.refuse_iwarp()?;
        let descriptors = self.channel.descriptors;
        // SAFETY: the id keeps its context alive, and that its device.
        descriptors.in_window(|| unsafe {
            Device::open(verbs, descriptors, shared.as_ref().device, tuning)
        })
    }

    /// The port that it is bound to.
    pub fn port(&self) -> u8 {
        // SAFETY: the id is alive.
        unsafe { (*self.raw.as_ptr()).port_num }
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
        let address = RawAddress::new(self.space, address);
        // Connections of an earlier listener may still hold the port. A second listener is
        // refused all the same.
        self.set_option(RDMA_OPTION_ID_REUSEADDR, 1_i32);
        // SAFETY: the id is alive, and the address outlives the call.
        let bind = || succeeded(Step::Bind, unsafe { (cm.rdma_bind_addr)(raw, address.as_ptr()) });
        self.channel.library.reaching_device(bind)?;
        self.refuse_iwarp()?;
        // SAFETY: the id is alive.
        succeeded(Step::Listen, unsafe { (cm.rdma_listen)(raw, BACKLOG) })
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

    /// The traffic class, and with it the service level, is part of the route.
    ///
    /// For an InfiniBand or RoCE device librdmacm would first ask ibacm, blocking, on a socket that
    /// it never closes and that we cannot hide. For any other it asks only the kernel, which
    /// consults ibacm by itself. So for this one call the id shows a device of no known kind.
    pub fn resolve_route(&self, tos: Option<u8>) -> Result<(), Failure> {
        self.refuse_iwarp()?;
        tos.map_or(Ok(()), |tos| {
            succeeded(Step::ResolveRoute, self.set_option(RDMA_OPTION_ID_TOS, tos))
        })?;
        let (resolve, raw) = (self.channel.library.cm.rdma_resolve_route, self.raw.as_ptr());
        // SAFETY: the id is alive, and only its owner's calls read its context, of which this one
        // reads the device's transport alone. Zero is valid for every field of both stand-ins.
        succeeded(Step::ResolveRoute, unsafe {
            let mut device =
                ibv_device { transport_type: IBV_TRANSPORT_UNKNOWN, ..std::mem::zeroed() };
            let mut context = ibv_context { device: &raw mut device, ..std::mem::zeroed() };
            let own = (&raw mut (*raw).verbs).replace(&raw mut context);
            let status = resolve(raw, RESOLVE_TIMEOUT_MS);
            (*raw).verbs = own;
            status
        })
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

    /// Traffic has come, which stands for the dialler's last packet if that was lost. It fails
    /// only if that packet has come after all.
    pub fn notify_of_traffic(&self) {
        let notify = self.channel.library.cm.rdma_notify;
        // SAFETY: the id is alive.
        unsafe { notify(self.raw.as_ptr(), ibv_event_type::IBV_EVENT_COMM_EST) };
    }

    /// If this fails, dropping the id still refuses the request, without the data.
    pub fn reject(self, private_data: &[u8]) {
        let reject = self.channel.library.cm.rdma_reject;
        // SAFETY: the id is alive, and the length is at most that of the slice.
        unsafe {
            reject(self.raw.as_ptr(), private_data.as_ptr().cast(), private_data.len() as u8)
        };
    }

    fn context(&self) -> Option<NonNull<ibv_context>> {
        // SAFETY: the id is alive.
        NonNull::new(unsafe { (*self.raw.as_ptr()).verbs })
    }

    fn set_option<T>(&self, name: i32, mut value: T) -> i32 {
        let set = self.channel.library.cm.rdma_set_option;
        // SAFETY: the id is alive, and the value outlives the call.
        unsafe {
            set(self.raw.as_ptr(), RDMA_OPTION_ID, name, (&raw mut value).cast(), size_of::<T>())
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
            rnr_retry_count: RECEIVER_NOT_READY_RETRIES,
            srq: 0,
            qp_num: queue_pair,
        }
    }
}

impl Route for Id {
    fn space(&self) -> Space {
        self.space
    }

    fn attributes(&self, state: ibv_qp_state::Type) -> Result<(ibv_qp_attr, i32), Failure> {
        let query = self.channel.library.cm.rdma_init_qp_attr;
        // SAFETY: the id is alive, and zero is valid for every attribute.
        unsafe {
            let (mut attributes, mut mask) =
                (ibv_qp_attr { qp_state: state, ..std::mem::zeroed() }, 0);
            succeeded(Step::ModifyQp, query(self.raw.as_ptr(), &mut attributes, &mut mask))?;
            Ok((attributes, mask))
        }
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: the id is ours. All its events are acknowledged, so this does not wait.
        unsafe { (self.channel.library.cm.rdma_destroy_id)(self.raw.as_ptr()) };
    }
}
