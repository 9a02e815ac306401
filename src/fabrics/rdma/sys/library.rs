//! The functions of both libraries, looked up at run time so that neither is needed to load us.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::NonNull;

use libc::sockaddr;
use once_cell::race::OnceBox;
use rdma_sys::*;
use rsrust_status::{Failure, Reason, Step};

/// One reference to a shared object. Dropping it leaves the object loaded.
pub(super) struct Handle(NonNull<c_void>);

// SAFETY: the dynamic loader's handles may be used from any thread.
unsafe impl Send for Handle {}

impl Handle {
    pub fn open(name: &CStr) -> Result<Self, Failure> {
        Self::open_with(name, 0).ok_or(missing(libc::ENOENT))
    }

    pub fn is_loaded(name: &CStr) -> bool {
        // SAFETY: nothing was looked up through this reference.
        Self::open_with(name, libc::RTLD_NOLOAD).map(|handle| unsafe { handle.close() }).is_some()
    }

    /// # Safety
    /// Nothing that was looked up through this handle may be called afterwards.
    pub unsafe fn close(self) {
        // SAFETY: the handle came from dlopen and is consumed.
        unsafe { libc::dlclose(self.0.as_ptr()) };
    }

    fn open_with(name: &CStr, flags: c_int) -> Option<Self> {
        // SAFETY: the name is a C string, and both libraries may be loaded at any time.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW | flags) };
        // SAFETY: no arguments. This keeps our failure out of the program's next dlerror.
        unsafe { libc::dlerror() };
        NonNull::new(handle).map(Self)
    }

    fn find(&self, name_with_nul: &str) -> Result<NonNull<c_void>, Failure> {
        // SAFETY: the handle is open, and the one caller appends the NUL.
        let symbol = unsafe { libc::dlsym(self.0.as_ptr(), name_with_nul.as_ptr().cast()) };
        NonNull::new(symbol).ok_or(missing(libc::ENOSYS))
    }
}

fn missing(errno: i32) -> Failure {
    Failure::new(Step::LoadLibrary, errno).because(Reason::NoDevice)
}

macro_rules! functions {
    ($table:ident { $($name:ident($($argument:ty),*) $(-> $result:ty)?;)* }) => {
        #[derive(Clone, Copy)]
        pub(super) struct $table {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl $table {
            pub fn find_in(library: &Handle) -> Result<Self, Failure> {
                Ok(Self {$($name: {
                    type Function = unsafe extern "C" fn($($argument),*) $(-> $result)?;
                    let symbol = library.find(concat!(stringify!($name), "\0"))?;
                    // SAFETY: the signature is the one in the library's header.
                    unsafe { std::mem::transmute::<NonNull<c_void>, Function>(symbol) }
                },)*})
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
    rdma_getaddrinfo(*const c_char, *const c_char, *const rdma_addrinfo, *mut *mut rdma_addrinfo) -> c_int;
    rdma_freeaddrinfo(*mut rdma_addrinfo);
});

impl Verbs {
    /// Takes no lock, so a fork cannot leave it half done.
    pub fn load() -> Result<&'static Self, Failure> {
        static VERBS: OnceBox<Verbs> = OnceBox::new();
        VERBS.get_or_try_init(|| Self::find_in(&Handle::open(c"libibverbs.so.1")?).map(Box::new))
    }
}
