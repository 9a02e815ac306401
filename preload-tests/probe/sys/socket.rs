//! Connections and their options.

use std::ffi::c_int;
use std::net::SocketAddr;
use std::ptr::null_mut;

use libc::*;
use rustix::net::SocketAddrAny;
use rustix::net::addr::SocketAddrStorage;

use super::{Fd, Plain, Result, descriptor};

type GetAddress = unsafe extern "C" fn(c_int, *mut sockaddr, *mut socklen_t) -> c_int;
type GetOption = unsafe extern "C" fn(c_int, c_int, c_int, *mut c_void, *mut socklen_t) -> c_int;

impl Fd {
    pub fn tcp_socket(address: SocketAddr, flags: c_int) -> Fd {
        let family = if address.is_ipv4() { AF_INET } else { AF_INET6 };
        descriptor(call!(socket(family, SOCK_STREAM | flags, 0)).unwrap())
    }

    pub fn bind(self, address: SocketAddr) -> Result {
        let address = SocketAddrAny::from(address);
        call!(bind(self.0, address.as_ptr().cast(), address.addr_len()))
    }

    pub fn connect(self, address: SocketAddr) -> Result {
        let address = SocketAddrAny::from(address);
        call!(connect(self.0, address.as_ptr().cast(), address.addr_len()))
    }

    /// Connects to AF_UNSPEC, which resets the connection and frees the socket for another.
    pub fn disconnect(self) -> Result {
        let nowhere = sockaddr { sa_family: AF_UNSPEC as sa_family_t, sa_data: [0; 14] };
        call!(connect(self.0, &nowhere, size_of_val(&nowhere) as socklen_t))
    }

    pub fn listen(self) -> Result {
        call!(listen(self.0, 1024))
    }

    pub fn accept(self) -> Result<Fd> {
        call!(accept(self.0, null_mut(), null_mut())).map(descriptor)
    }

    pub fn accept4(self, flags: c_int) -> Result<Fd> {
        call!(accept4(self.0, null_mut(), null_mut(), flags)).map(descriptor)
    }

    pub fn shutdown(self, how: c_int) -> Result {
        call!(shutdown(self.0, how))
    }

    pub fn local_address(self) -> Result<SocketAddr> {
        self.address(getsockname)
    }

    pub fn peer_address(self) -> Result<SocketAddr> {
        self.address(getpeername)
    }

    fn address(self, get_address: GetAddress) -> Result<SocketAddr> {
        let mut storage = [0u64; size_of::<SocketAddrStorage>() / 8];
        let mut length = size_of_val(&storage) as socklen_t;
        call!(get_address(self.0, storage.as_mut_ptr().cast(), &mut length))?;
        // SAFETY: the call stored an address of this length.
        let address = unsafe { SocketAddrAny::read(storage.as_ptr().cast(), length) };
        Ok(address.try_into().unwrap())
    }

    pub fn set_option<T: Plain>(self, level: c_int, name: c_int, value: T) -> Result {
        let length = size_of::<T>() as socklen_t;
        call!(setsockopt(self.0, level, name, (&raw const value).cast(), length))
    }

    pub fn attach_filter_that_passes_all(self) -> Result {
        let mut steps = [sock_filter { code: (BPF_RET | BPF_K) as u16, jt: 0, jf: 0, k: u32::MAX }];
        let program = sock_fprog { len: 1, filter: steps.as_mut_ptr() };
        let length = size_of_val(&program) as socklen_t;
        call!(setsockopt(self.0, SOL_SOCKET, SO_ATTACH_FILTER, (&raw const program).cast(), length))
    }

    pub fn option(self, level: c_int, name: c_int) -> Result<c_int> {
        let (mut value, mut length) = (0, size_of::<c_int>() as socklen_t);
        call!(getsockopt(self.0, level, name, (&raw mut value).cast(), &mut length)).map(|_| value)
    }

    /// `tcpi_bytes_received`, from libc's own `getsockopt`, which a preloaded library cannot replace.
    pub fn bytes_received_over_tcp(self) -> u64 {
        const BYTES_RECEIVED: usize = 16;
        // SAFETY: libc is loaded, and this is the type of its `getsockopt`.
        let libc_getsockopt = unsafe {
            let libc = dlopen(c"libc.so.6".as_ptr(), RTLD_LAZY | RTLD_NOLOAD);
            std::mem::transmute::<*mut c_void, GetOption>(dlsym(libc, c"getsockopt".as_ptr()))
        };
        let mut info = [0u64; BYTES_RECEIVED + 1];
        let mut length = size_of_val(&info) as socklen_t;
        call!(libc_getsockopt(self.0, SOL_TCP, TCP_INFO, info.as_mut_ptr().cast(), &mut length))
            .unwrap();
        info[BYTES_RECEIVED]
    }
}
