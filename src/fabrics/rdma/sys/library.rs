//! The functions of both libraries, looked up at run time so that neither is needed to load us.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::mem::ManuallyDrop;

use libc::sockaddr;
use libloading::os::unix::Library;
use once_cell::race::OnceBox;
use rdma_sys::*;
use rsrust_status::{Failure, Reason, Step};

/// `struct ibv_ece`
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(super) struct RawEce {
    pub vendor: u32,
    pub options: u32,
    pub comp_mask: u32,
}

const VERBS_NAME: &str = "libibverbs.so.1";

/// One reference to a shared object. Dropping it leaves the object loaded.
pub(super) struct Handle(ManuallyDrop<Library>);

impl Handle {
    pub fn open(name: &str) -> Result<Self, Failure> {
        // SAFETY: both libraries may be loaded at any time.
        let library = unsafe { Library::open(Some(name), libc::RTLD_NOW) };
        library.map(|library| Self(ManuallyDrop::new(library))).or(Err(missing(libc::ENOENT)))
    }

    pub fn is_loaded(name: &str) -> bool {
        // SAFETY: this loads nothing, and so runs no initialiser.
        unsafe { Library::open(Some(name), libc::RTLD_NOW | libc::RTLD_NOLOAD) }.is_ok()
    }

    /// # Safety
    /// Nothing that was looked up through this handle may be called afterwards.
    pub unsafe fn close(self) {
        drop(ManuallyDrop::into_inner(self.0));
    }

    /// # Safety
    /// `F` must be the type of that function.
    unsafe fn find<F: Copy>(&self, name: &str) -> Result<F, Failure> {
        // SAFETY: the caller vouches for the type.
        let symbol = unsafe { self.0.get::<F>(name.as_bytes()) };
        symbol.map(|function| *function).or(Err(missing(libc::ENOSYS)))
    }
}

fn missing(errno: i32) -> Failure {
    Failure::new(Step::LoadLibrary, errno).because(Reason::NoDevice)
}

macro_rules! functions {
    ($table:ident { $($name:ident($($argument:ty),*) $(-> $result:ty)?;)* }
     optional { $($newer:ident($($takes:ty),*);)* }) => {
        #[derive(Clone, Copy)]
        pub(super) struct $table {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            $(pub $newer: Option<unsafe extern "C" fn($($takes),*) -> c_int>,)*
        }

        impl $table {
            pub fn find_in(library: &Handle) -> Result<Self, Failure> {
                // SAFETY: each signature is the one in the library's header.
                unsafe {
                    Ok(Self {
                        $($name: library.find(stringify!($name))?,)*
                        $($newer: library.find(stringify!($newer)).ok(),)*
                    })
                }
            }
        }
    };
}

functions!(Verbs {
    ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    ibv_free_device_list(*mut *mut ibv_device);
    ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    ibv_close_device(*mut ibv_context) -> c_int;
    ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
    ibv_get_async_event(*mut ibv_context, *mut ibv_async_event) -> c_int;
    ibv_ack_async_event(*mut ibv_async_event);
    ibv_fork_init() -> c_int;
    ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
    ibv_dealloc_pd(*mut ibv_pd) -> c_int;
    ibv_reg_mr(*mut ibv_pd, *mut c_void, usize, c_uint) -> *mut ibv_mr;
    ibv_dereg_mr(*mut ibv_mr) -> c_int;
    ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
    ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
    ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
    ibv_destroy_cq(*mut ibv_cq) -> c_int;
    ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
    ibv_ack_cq_events(*mut ibv_cq, c_uint);
    ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
    ibv_destroy_qp(*mut ibv_qp) -> c_int;
} optional {
    ibv_query_ece(*mut ibv_qp, *mut RawEce);
    ibv_set_ece(*mut ibv_qp, *mut RawEce);
});

functions!(Cm {
    rdma_create_event_channel() -> *mut rdma_event_channel;
    rdma_destroy_event_channel(*mut rdma_event_channel);
    rdma_get_cm_event(*mut rdma_event_channel, *mut *mut rdma_cm_event) -> c_int;
    rdma_ack_cm_event(*mut rdma_cm_event) -> c_int;
    rdma_create_id(*mut rdma_event_channel, *mut *mut rdma_cm_id, *mut c_void, c_uint) -> c_int;
    rdma_destroy_id(*mut rdma_cm_id) -> c_int;
    rdma_set_option(*mut rdma_cm_id, c_int, c_int, *mut c_void, usize) -> c_int;
    rdma_bind_addr(*mut rdma_cm_id, *const sockaddr) -> c_int;
    rdma_listen(*mut rdma_cm_id, c_int) -> c_int;
    rdma_resolve_addr(*mut rdma_cm_id, *const sockaddr, *const sockaddr, c_int) -> c_int;
    rdma_resolve_route(*mut rdma_cm_id, c_int) -> c_int;
    rdma_init_qp_attr(*mut rdma_cm_id, *mut ibv_qp_attr, *mut c_int) -> c_int;
    rdma_connect(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;
    rdma_accept(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;
    rdma_reject(*mut rdma_cm_id, *const c_void, u8) -> c_int;
    rdma_establish(*mut rdma_cm_id) -> c_int;
    rdma_notify(*mut rdma_cm_id, ibv_event_type) -> c_int;
    rdma_getaddrinfo(*const c_char, *const c_char, *const rdma_addrinfo, *mut *mut rdma_addrinfo) -> c_int;
    rdma_freeaddrinfo(*mut rdma_addrinfo);
} optional {
    rdma_set_local_ece(*mut rdma_cm_id, *mut RawEce);
    rdma_get_remote_ece(*mut rdma_cm_id, *mut RawEce);
});

impl Verbs {
    /// Takes no lock, so a fork cannot leave it half done.
    pub fn load() -> Result<&'static Self, Failure> {
        static VERBS: OnceBox<Verbs> = OnceBox::new();
        VERBS.get_or_try_init(|| {
            let is_foreign = Handle::is_loaded(VERBS_NAME);
            let library = Handle::open(VERBS_NAME)?;
            let verbs = Self::find_in(&library)?;
            verbs.make_fork_safe(&library, is_foreign)?;
            Ok(Box::new(verbs))
        })
    }

    /// Before Linux 5.9, a write after a fork parts the parent from its pinned queues, unless the
    /// providers were told to keep them from the child. On later kernels the call does nothing.
    /// If the program uses libibverbs itself, the choice is the program's: it would take pages of
    /// its own from its children.
    fn make_fork_safe(&self, library: &Handle, is_foreign: bool) -> Result<(), Failure> {
        type Query = unsafe extern "C" fn() -> ibv_fork_status;
        // SAFETY: neither function takes an argument. The query came in rdma-core 35.
        let errno = unsafe {
            match library.find::<Query>("ibv_is_fork_initialized").map(|query| query()) {
                Ok(IBV_FORK_ENABLED | IBV_FORK_UNNEEDED) => 0,
                _ if is_foreign => libc::EOPNOTSUPP,
                _ => (self.ibv_fork_init)(),
            }
        };
        if errno == 0 { Ok(()) } else { Err(Failure::new(Step::LoadLibrary, errno)) }
    }
}
