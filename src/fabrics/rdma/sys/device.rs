//! Our own context and protection domain on a device.

use std::ffi::CStr;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rdma_sys::ibv_transport_type::IBV_TRANSPORT_IB;
use rdma_sys::{ibv_context, ibv_device, ibv_device_attr};
use rdma_sys::{ibv_pd, ibv_port_attr};
use rsrust_status::{Failure, Step};

use super::library::Verbs;
use super::{created, set_nonblocking, succeeded};
use crate::path::Port;
use crate::{Descriptors, Tuning};

const IBV_LINK_LAYER_ETHERNET: u8 = 2;
/// What Soft-RoCE states, in older kernels and in newer.
const NO_VENDOR: [u32; 2] = [0, 0xff_ffff];
/// A lost last packet costs this much. Seven in a row end the link, whose lanes go on over TCP.
const ADAPTER_TIMEOUT: Duration = Duration::from_millis(67);
/// Soft-RoCE acknowledges only when it gets a core.
const SOFTWARE_TIMEOUT: Duration = Duration::from_millis(268);

/// Names a device for as long as something holds it open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DeviceKey(usize);

impl DeviceKey {
    /// # Safety
    /// The context must be alive.
    pub(super) unsafe fn of(context: NonNull<ibv_context>) -> Self {
        // SAFETY: the caller vouches for the context.
        Self(unsafe { (*context.as_ptr()).device }.addr())
    }
}

/// The devices present at one moment, each kept allocated.
pub(super) struct DeviceList {
    verbs: &'static Verbs,
    raw: *mut *mut ibv_device,
    count: usize,
}

impl DeviceList {
    pub fn new(verbs: &'static Verbs, descriptors: &dyn Descriptors) -> Self {
        let mut count = 0;
        // SAFETY: `count` outlives the call.
        let raw = descriptors.in_window(|| unsafe { (verbs.ibv_get_device_list)(&mut count) });
        Self { verbs, raw, count: if raw.is_null() { 0 } else { count as usize } }
    }

    /// It is alive for as long as the list is.
    pub fn find(&self, name: &str) -> Option<*mut ibv_device> {
        // SAFETY: the list has `count` live entries, whose names are C strings.
        unsafe {
            let mut devices = (0..self.count).map(|index| *self.raw.add(index));
            devices.find(|device| {
                CStr::from_ptr((**device).name.as_ptr()).to_bytes() == name.as_bytes()
                    && (**device).transport_type == IBV_TRANSPORT_IB
            })
        }
    }

    pub fn contains(&self, device: DeviceKey) -> bool {
        // SAFETY: the list has `count` entries.
        (0..self.count).any(|index| unsafe { *self.raw.add(index) }.addr() == device.0)
    }
}

impl Drop for DeviceList {
    fn drop(&mut self) {
        if !self.raw.is_null() {
            // SAFETY: the list is ours, and freed once.
            unsafe { (self.verbs.ibv_free_device_list)(self.raw) };
        }
    }
}

pub(crate) struct Device {
    pub(super) verbs: &'static Verbs,
    pub descriptors: &'static dyn Descriptors,
    pub(super) context: NonNull<ibv_context>,
    /// Null only while `open` is failing.
    pub(super) domain: *mut ibv_pd,
    pub(super) tuning: Tuning,
    is_software: bool,
    max_queue: u32,
    next_vector: AtomicU32,
}

// SAFETY: libibverbs is thread-safe, and the plain fields never change after `open`.
unsafe impl Send for Device {}
// SAFETY: as above.
unsafe impl Sync for Device {}

impl Device {
    /// librdmacm's own context would stop working after a fork or a change of credentials.
    ///
    /// # Safety
    /// `device` must be alive.
    pub(super) unsafe fn open(
        verbs: &'static Verbs,
        descriptors: &'static dyn Descriptors,
        device: *mut ibv_device,
        tuning: Tuning,
    ) -> Result<Self, Failure> {
        // SAFETY: the caller vouches for the device.
        let context = unsafe {
            let context = created(Step::OpenDevice, (verbs.ibv_open_device)(device))?;
            adopt_context(context, descriptors);
            context
        };
        // Processes with one lane each must not all start at the same vector.
        let next_vector = AtomicU32::new(std::process::id());
        let mut device = Self {
            verbs,
            descriptors,
            context,
            domain: null_mut(),
            max_queue: 0,
            next_vector,
            tuning,
            is_software: false,
        };
        // SAFETY: the context is open, and zero is valid for every field of the attributes.
        unsafe {
            set_nonblocking(Step::OpenDevice, context.as_ref().async_fd)?;
            let mut limits: ibv_device_attr = std::mem::zeroed();
            succeeded(Step::OpenDevice, (verbs.ibv_query_device)(context.as_ptr(), &mut limits))?;
            device.max_queue = limits.max_qp_wr.unsigned_abs();
            device.is_software = NO_VENDOR.contains(&limits.vendor_id);
            device.domain =
                created(Step::AllocPd, (verbs.ibv_alloc_pd)(context.as_ptr()))?.as_ptr();
        }
        Ok(device)
    }

    pub fn name(&self) -> &str {
        // SAFETY: the open context keeps its device, whose name is a C string.
        let name = unsafe { CStr::from_ptr((*(*self.context.as_ptr()).device).name.as_ptr()) };
        name.to_str().unwrap_or_default()
    }

    pub fn key(&self) -> DeviceKey {
        // SAFETY: the context is open.
        unsafe { DeviceKey::of(self.context) }
    }

    /// Whether it has been removed. Another may have its name by now.
    pub fn is_lost(&self) -> bool {
        self.port(1).is_err()
    }

    /// The most entries that a work queue may have.
    pub fn max_queue(&self) -> u32 {
        self.max_queue
    }

    /// The port as it is now.
    pub fn port(&self, number: u8) -> Result<Port, Failure> {
        // SAFETY: the context is open, and zero is valid for every field of the attributes.
        unsafe {
            let mut port: ibv_port_attr = std::mem::zeroed();
            let status = (self.verbs.ibv_query_port)(self.context.as_ptr(), number, &mut port);
            succeeded(Step::OpenDevice, status)?;
            let is_ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET;
            Ok(Port { mtu: port.active_mtu as u8, is_ethernet })
        }
    }

    /// The wait for an acknowledgement is 4.096 us times two to this power.
    pub(super) fn ack_timeout(&self) -> u8 {
        let usual = if self.is_software { SOFTWARE_TIMEOUT } else { ADAPTER_TIMEOUT };
        let steps = self.tuning.ack_timeout.unwrap_or(usual).as_nanos().div_ceil(4096);
        steps.next_power_of_two().ilog2().clamp(1, 31) as u8
    }

    /// Takes the interrupt vectors in turn.
    pub(super) fn next_vector(&self) -> i32 {
        // SAFETY: the context is open.
        let vectors = unsafe { self.context.as_ref() }.num_comp_vectors.max(1);
        (self.next_vector.fetch_add(1, Relaxed) % vectors.unsigned_abs()) as i32
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: everything made on this device holds it, so nothing is left that uses it.
        unsafe {
            if !self.domain.is_null() {
                (self.verbs.ibv_dealloc_pd)(self.domain);
            }
            close_context(self.verbs, self.context, self.descriptors);
        }
    }
}

/// # Safety
/// The context must be alive, and no other thread may be using it.
pub(super) unsafe fn adopt_context(context: NonNull<ibv_context>, to: &dyn Descriptors) {
    // SAFETY: the caller vouches for exclusive access.
    let context = unsafe { &mut *context.as_ptr() };
    for fd in [&mut context.cmd_fd, &mut context.async_fd] {
        if *fd >= 0 {
            *fd = to.adopt(*fd);
        }
    }
}

/// # Safety
/// The context must be alive and adopted, and must not be used again.
pub(super) unsafe fn close_context(
    verbs: &Verbs,
    context: NonNull<ibv_context>,
    descriptors: &dyn Descriptors,
) {
    // SAFETY: the caller vouches for the context.
    descriptors.in_window(|| unsafe {
        release_context(context, descriptors);
        (verbs.ibv_close_device)(context.as_ptr());
    });
}

/// # Safety
/// The context must be alive.
pub(super) unsafe fn release_context(context: NonNull<ibv_context>, from: &dyn Descriptors) {
    // SAFETY: the caller vouches for the context.
    let context = unsafe { context.as_ref() };
    for fd in [context.cmd_fd, context.async_fd] {
        if fd >= 0 {
            from.release(fd);
        }
    }
}
