//! Starts a relay: this library's file, run as a program by the dynamic loader.
//!
//! Where that cannot be done, as after a chroot or an upgrade, a forked copy of the caller serves.

use std::ffi::{CStr, CString};
use std::os::fd::{AsRawFd, RawFd};
use std::ptr;

use once_cell::race::OnceBox;
use rustix::mm::MapFlags;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType};

use super::clone::{detach, exit};
use super::hidden::Transient;
use super::raw::{self, syscall};
use super::signals;
use super::window::Window;
use crate::{Errno, RelayJob, Result};

/// The relay's numbers for its two sockets, and for the one on which its orders come.
const NUMBERS: [RawFd; 3] = [3, 4, 5];
const STARTS_WITHIN: std::time::Duration = std::time::Duration::from_secs(10);

struct Program {
    loader: CString,
    library: CString,
    /// The setting of `LD_LIBRARY_PATH` that finds the C library which goes with that loader.
    search: CString,
    identity: Option<[[u64; 2]; 2]>,
}

static PROGRAM: OnceBox<Program> = OnceBox::new();

/// The path by which the library was loaded.
pub fn library() -> Option<&'static CStr> {
    PROGRAM.get().map(|program| &*program.library)
}

/// Runs at load, while both paths mean what they meant to the loader.
pub fn note_program(loader: &CStr, library: &CStr, folders: &[&[u8]]) {
    let search = [b"LD_LIBRARY_PATH=", &folders.join(&b':')[..]].concat();
    let search = CString::new(search).unwrap_or_default();
    let (loader, identity) = (loader.into(), identity(library));
    let _ = PROGRAM.set(Box::new(Program { loader, library: library.into(), search, identity }));
}

/// Of the library's file, and of the root folder in which the loader will look for libc.
fn identity(library: &CStr) -> Option<[[u64; 2]; 2]> {
    let of = |path| rustix::fs::stat(path).ok().map(|status| [status.st_dev, status.st_ino]);
    Some([of(library)?, of(c"/")?])
}

pub(super) fn start(job: RelayJob<'_>, main: fn(RelayJob<'_>)) -> Result<()> {
    let program =
        PROGRAM.get().filter(|it| it.identity.is_some() && it.identity == identity(&it.library));
    signals::with_all_blocked(|| {
        program.map_or(Err(Errno::NOENT), |program| execute(program, job)).or_else(|_| {
            detach(false, &mut || {
                keep_only(job.sockets);
                serve(job, main)
            })
        })
    })
}

fn execute(program: &Program, RelayJob { sockets, orders }: RelayJob<'_>) -> Result<()> {
    let window = Window::open();
    let (ours, theirs) =
        net::socketpair(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    let [ours, theirs] = [ours, theirs].map(|end| Transient::new(end, &window));
    drop(window);
    let kept = [sockets[0], sockets[1], theirs.as_raw_fd()];
    let arguments = [c"rsrust-relay".as_ptr(), program.library.as_ptr(), ptr::null()];
    let environment = [program.search.as_ptr(), ptr::null()];
    detach(true, &mut || {
        keep_only(kept);
        let copies =
            kept.map(|fd| rustix::io::fcntl_dupfd_cloexec(raw::borrow(fd), NUMBERS[2] + 1));
        kept.into_iter().for_each(raw::close_fd);
        for (copy, number) in copies.iter().zip(NUMBERS) {
            let _ = raw::dup3(copy.as_ref().map_or(-1, AsRawFd::as_raw_fd), number, false);
        }
        std::mem::forget(copies);
        let args =
            [program.loader.as_ptr() as usize, arguments.as_ptr() as _, environment.as_ptr() as _];
        // SAFETY: C strings, in lists that end with null.
        let _ = unsafe { syscall(libc::SYS_execve, args) };
    })?;
    drop(theirs);
    let outcome = instruct(ours.as_raw_fd(), orders);
    let _ = net::shutdown(raw::borrow(ours.as_raw_fd()), Shutdown::Both);
    outcome
}

/// The relay begins only when it has been told a second time, so that two never run.
fn instruct(relay: RawFd, orders: &[u8]) -> Result<()> {
    for timeout in [Timeout::Send, Timeout::Recv] {
        set_socket_timeout(raw::borrow(relay), timeout, Some(STARTS_WITHIN))?;
    }
    send_all(relay, &orders.len().to_ne_bytes())?;
    send_all(relay, orders)?;
    receive_all(relay, &mut [0])?;
    send_all(relay, &[0])
}

/// The relay's program. Nothing of the library has been set up in this process.
pub fn enter(main: fn(RelayJob<'_>)) -> ! {
    let [real, inner, channel] = NUMBERS;
    let orders = || {
        let mut len = [0; size_of::<usize>()];
        receive_all(channel, &mut len)?;
        let len = usize::from_ne_bytes(len);
        // SAFETY: a new mapping of that length, which is never unmapped.
        let orders =
            unsafe { std::slice::from_raw_parts_mut(raw::map(len, MapFlags::PRIVATE)?, len) };
        receive_all(channel, orders)?;
        send_all(channel, &[0])?;
        receive_all(channel, &mut [0]).map(|()| orders)
    };
    if let Ok(orders) = orders() {
        raw::close_fd(channel);
        serve(RelayJob { sockets: [real, inner], orders }, main);
    }
    exit(0)
}

fn serve(job: RelayJob<'_>, main: fn(RelayJob<'_>)) {
    let _ = rustix::process::setsid();
    let _ = rustix::process::chdir(c"/");
    let _ = rustix::thread::set_name(c"rsrust-relay");
    main(job);
}

fn send_all(socket: RawFd, mut bytes: &[u8]) -> Result<()> {
    while !bytes.is_empty() {
        let send = || net::send(raw::borrow(socket), bytes, SendFlags::NOSIGNAL);
        bytes = &bytes[rustix::io::retry_on_intr(send)?..];
    }
    Ok(())
}

fn receive_all(socket: RawFd, mut into: &mut [u8]) -> Result<()> {
    while !into.is_empty() {
        match net::recv(raw::borrow(socket), &mut *into, RecvFlags::WAITALL) {
            Ok((0, _)) => return Err(Errno::PIPE),
            Ok((len, _)) => into = &mut into[len..],
            Err(Errno::INTR) => {}
            Err(errno) => return Err(errno),
        }
    }
    Ok(())
}

fn keep_only<const N: usize>(mut kept: [RawFd; N]) {
    kept.sort_unstable();
    let mut first = 0;
    for end in kept.into_iter().map(|fd| fd as u32).chain([u32::MAX]) {
        if first < end && raw::close_range(first, end - 1, 0).is_err() {
            (first..end.min(1 << 16)).for_each(|fd| raw::close_fd(fd as RawFd));
        }
        first = end.saturating_add(1);
    }
}
