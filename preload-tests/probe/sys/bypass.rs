//! Ways to a descriptor other than libc's usual functions.

use std::ffi::CStr;
use std::ptr::{null, null_mut};

use io_uring::{IoUring, opcode, squeue, types};
use libc::*;

use super::{Errno, Fd, Plain, Result, new_file};
use crate::data::Data;

unsafe extern "C" {
    fn __read(fd: c_int, buffer: *mut c_void, length: usize) -> isize;
    fn __write(fd: c_int, buffer: *const c_void, length: usize) -> isize;
    // Newer architectures have no such alias.
    #[cfg_attr(not(target_arch = "x86_64"), link_name = "send")]
    fn __send(fd: c_int, buffer: *const c_void, length: usize, flags: c_int) -> isize;
}

impl Plain for aiocb {}

/// Moves bytes to or from a descriptor.
pub type Transfer = fn(Fd, &mut [u8]) -> Result;

type Plainly = unsafe extern "C" fn(c_int, *mut u8, usize) -> isize;

/// Those that the library can see.
pub const SEEN_WRITERS: [(&str, Transfer); 7] = [
    ("libc's write", |fd, bytes| in_libc(c"write", fd, bytes)),
    ("libc's __write", |fd, bytes| in_libc(c"__write", fd, bytes)),
    ("__write", |fd, bytes| call!(__write(fd.0, bytes.as_ptr().cast(), bytes.len()))),
    ("__send", |fd, bytes| call!(__send(fd.0, bytes.as_ptr().cast(), bytes.len(), 0))),
    ("SYS_write", |fd, bytes| call!(syscall(SYS_write, fd.0, bytes.as_ptr(), bytes.len()))),
    ("SYS_writev", |fd, bytes| by_vector(SYS_writev, fd, bytes)),
    ("SYS_pwritev2", |fd, bytes| by_vector(SYS_pwritev2, fd, bytes)),
];

pub const SEEN_READERS: [(&str, Transfer); 5] = [
    ("libc's read", |fd, bytes| in_libc(c"read", fd, bytes)),
    ("__read", |fd, bytes| call!(__read(fd.0, bytes.as_mut_ptr().cast(), bytes.len()))),
    ("SYS_read", |fd, bytes| call!(syscall(SYS_read, fd.0, bytes.as_mut_ptr(), bytes.len()))),
    ("SYS_readv", |fd, bytes| by_vector(SYS_readv, fd, bytes)),
    ("SYS_preadv2", |fd, bytes| by_vector(SYS_preadv2, fd, bytes)),
];

/// Those for which the socket must go back to the kernel. They move 8 bytes.
pub const PINNING_WRITERS: [(&str, Transfer); 7] = [
    ("aio_write", |fd, bytes| posix_aio(fd, bytes, |request| call!(aio_write(request)))),
    ("lio_listio", |fd, bytes| listed_aio(LIO_WRITE, fd, bytes)),
    ("io_submit", |fd, bytes| kernel_aio(1, fd, bytes)),
    ("io_uring", |fd, bytes| Ring::new()?.write(fd, bytes)),
    ("a registered file", |fd, bytes| {
        let mut ring = Ring::new()?;
        ring.0.submitter().register_files(&[fd.0]).unwrap();
        ring.run(opcode::Send::new(types::Fixed(0), bytes.as_ptr(), bytes.len() as u32).build())
    }),
    ("eventfd_write", |fd, bytes| {
        call!(eventfd_write(fd.0, u64::from_ne_bytes(bytes.try_into().unwrap())))
    }),
    ("pidfd_getfd", |fd, bytes| {
        let process = call!(syscall(SYS_pidfd_open, getpid(), 0))?;
        let copy = Fd(call!(syscall(SYS_pidfd_getfd, process, fd.0, 0))? as c_int);
        copy.write(bytes).and_then(|_| copy.close())
    }),
];

pub const PINNING_READERS: [(&str, Transfer); 5] = [
    ("aio_read", |fd, bytes| posix_aio(fd, bytes, |request| call!(aio_read(request)))),
    ("lio_listio", |fd, bytes| listed_aio(LIO_READ, fd, bytes)),
    ("io_submit", |fd, bytes| kernel_aio(0, fd, bytes)),
    ("io_uring", |fd, bytes| {
        let entry = opcode::Recv::new(types::Fd(fd.0), bytes.as_mut_ptr(), bytes.len() as u32);
        Ring::new()?.run(entry.build())
    }),
    ("eventfd_read", |fd, bytes| call!(eventfd_read(fd.0, bytes.as_mut_ptr().cast()))),
];

pub fn receive_with(transfer: Transfer, fd: Fd, length: usize) -> (Result, Data) {
    let mut bytes = vec![0; length];
    (transfer(fd, &mut bytes), Data(bytes))
}

fn in_libc(name: &CStr, fd: Fd, bytes: &mut [u8]) -> Result {
    // SAFETY: the names are C strings, and the functions have this type.
    let function = unsafe {
        let libc = dlopen(c"libc.so.6".as_ptr(), RTLD_NOW);
        std::mem::transmute::<*mut c_void, Plainly>(dlsym(libc, name.as_ptr()))
    };
    call!(function(fd.0, bytes.as_mut_ptr(), bytes.len()))
}

fn by_vector(number: c_long, fd: Fd, bytes: &mut [u8]) -> Result {
    let part = iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    call!(syscall(number, fd.0, &part, 1_usize, -1_i64, 0_usize, 0_usize))
}

fn posix_aio(fd: Fd, bytes: &mut [u8], start: impl FnOnce(&mut aiocb) -> Result) -> Result {
    let mut request = aiocb::zeroed();
    request.aio_sigevent.sigev_notify = SIGEV_NONE;
    (request.aio_fildes, request.aio_buf) = (fd.0, bytes.as_mut_ptr().cast());
    request.aio_nbytes = bytes.len();
    start(&mut request)?;
    call!(aio_suspend(&(&raw const request), 1, null()))?;
    call!(aio_return(&mut request))
}

fn listed_aio(operation: c_int, fd: Fd, bytes: &mut [u8]) -> Result {
    posix_aio(fd, bytes, |request| {
        request.aio_lio_opcode = operation;
        let list = [null_mut(), &raw mut *request];
        call!(lio_listio(LIO_NOWAIT, list.as_ptr(), 2, null_mut()))
    })
}

fn kernel_aio(operation: u64, fd: Fd, bytes: &mut [u8]) -> Result {
    let (mut context, mut event) = (0_usize, [0_i64; 4]);
    let (buffer, length) = (bytes.as_mut_ptr() as u64, bytes.len() as u64);
    let request = [0, 0, operation | (fd.0 as u64) << 32, buffer, length, 0, 0, 0];
    call!(syscall(SYS_io_setup, 1, &mut context))?;
    call!(syscall(SYS_io_submit, context, 1_usize, &request.as_ptr()))?;
    call!(syscall(SYS_io_getevents, context, 1_usize, 1_usize, &mut event, 0_usize))?;
    usize::try_from(event[2]).map_err(|_| Errno(-event[2] as c_int))
}

/// An io_uring instance that is driven through `syscall()`.
pub struct Ring(IoUring);

impl Ring {
    pub fn new() -> Result<Self> {
        IoUring::new(4).map(Self).map_err(|error| Errno(error.raw_os_error().unwrap()))
    }

    pub fn write(&mut self, fd: Fd, bytes: &[u8]) -> Result {
        self.run(opcode::Write::new(types::Fd(fd.0), bytes.as_ptr(), bytes.len() as u32).build())
    }

    pub fn await_readable(&mut self, fd: Fd) -> Result {
        self.run(opcode::PollAdd::new(types::Fd(fd.0), POLLIN as u32).build())
    }

    /// Leaves a request waiting, which keeps `fd`'s file open for as long as the ring lasts.
    pub fn watch(&mut self, fd: Fd) {
        self.start(opcode::PollAdd::new(types::Fd(fd.0), POLLPRI as u32).build());
        self.0.submit().unwrap();
    }

    fn start(&mut self, entry: squeue::Entry) {
        // SAFETY: each caller that passes a buffer waits for the request to end.
        unsafe { self.0.submission().push(&entry) }.unwrap();
    }

    fn run(&mut self, entry: squeue::Entry) -> Result {
        self.start(entry);
        while self.0.submit_and_wait(1).is_err() {}
        let result = self.0.completion().next().unwrap().result();
        usize::try_from(result).map_err(|_| Errno(-result))
    }
}

/// Waits by ppoll or pselect6, through `syscall()`. Says also whether the time-out was counted down.
pub fn await_by_syscall(number: c_long, fd: Fd) -> (Result, bool) {
    let (mut time, mask) = (timespec { tv_sec: 600, tv_nsec: 0 }, 0_u64);
    let result = if number == SYS_ppoll {
        let mut entry = pollfd { fd: fd.0, events: POLLIN, revents: 0 };
        call!(syscall(number, &mut entry, 1_usize, &mut time, &mask, 8_usize))
    } else {
        let (mut set, mask) = (1_u64 << fd.0, [&raw const mask as usize, 8]);
        call!(syscall(number, fd.0 + 1, &mut set, 0_usize, 0_usize, &mut time, &mask))
    };
    (result, time.tv_sec < 600)
}

/// A stream that was opened on a file, and whose number names `socket` now.
pub fn stream_over(socket: Fd, mode: &CStr) -> super::Stream {
    let file = new_file(b"");
    let stream = super::Stream::fdopen(file, mode);
    socket.dup2(file).unwrap();
    stream
}
