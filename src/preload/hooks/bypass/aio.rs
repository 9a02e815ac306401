//! POSIX AIO, which glibc's threads carry out, and the kernel's AIO.

use std::ffi::c_int;

use libc::aiocb;

use crate::hooks::memory;
use crate::hooks::pin;

/// Where `aio_fildes` is in the kernel's `struct iocb`.
const DESCRIPTOR_AT: usize = 20;

shims! {
    aio_read => |[request, ..]| before_request(request);
    aio_read64 => |[request, ..]| before_request(request);
    aio_write => |[request, ..]| before_request(request);
    aio_write64 => |[request, ..]| before_request(request);
    lio_listio => before_list;
    lio_listio64 => before_list;
}

fn before_request(request: usize) {
    // SAFETY: the program's own request.
    unsafe { memory::read(request as *const aiocb) }
        .inspect(|request| pin::unseen(request.aio_fildes));
}

fn before_list([_, list, count, _]: [usize; 4]) {
    let count = usize::try_from(count as c_int).unwrap_or(0);
    // SAFETY: the program's own list, in which an entry may be null.
    unsafe { memory::each(list as *const usize, count) }.for_each(before_request);
}

/// # Safety
/// As io_submit.
pub unsafe fn before_submit(count: isize, list: *const usize) {
    // SAFETY: the caller's promise.
    unsafe {
        memory::each(list, usize::try_from(count).unwrap_or(0))
            .map_while(|request| memory::read(request.wrapping_add(DESCRIPTOR_AT) as *const c_int))
            .for_each(pin::unseen);
    }
}
