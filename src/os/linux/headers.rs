//! Saved SYNs, looped packets and TCP timestamps.

use std::ffi::c_int;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use libc::{IPPROTO_TCP, MSG_DONTWAIT, MSG_EOR, MSG_NOSIGNAL, SOL_SOCKET, TCP_SAVE_SYN, cmsghdr};
use once_cell::race::OnceBool;
use rustix::net::{self, RecvFlags};

use super::Linux;
use super::raw::{borrow, syscall};
use crate::time::MILLISECOND;
use crate::{Buffers, Clock, Errno, Headers, Result, Segment, Tcp};

/// The value of TCP_SAVE_SYN that keeps the link header too. Programs use 1, so this marks a socket
/// as ours, in whichever process it turns up.
const WITH_LINK_HEADER: c_int = 2;
/// Two hashes that are closer than this many milliseconds are taken to be the same.
const SAME_HASH: u32 = 60_000;

static PROGRAM_SAVES_SYNS: AtomicBool = AtomicBool::new(false);

/// The program has set TCP_SAVE_SYN, so every saved SYN may be its own.
pub fn note_program_saves_syns() {
    PROGRAM_SAVES_SYNS.store(true, Relaxed);
}

/// Whether it was we who had the kernel save this socket's SYNs.
pub fn saves_syns_for_us(fd: RawFd) -> bool {
    !PROGRAM_SAVES_SYNS.load(Relaxed)
        && Linux::int_option(fd, IPPROTO_TCP, TCP_SAVE_SYN) == WITH_LINK_HEADER
}

impl Headers for Linux {
    fn keep_syns(listener: RawFd) -> bool {
        if Self::option(listener, IPPROTO_TCP, TCP_SAVE_SYN) == Ok([0]) {
            Self::set_option(listener, IPPROTO_TCP, TCP_SAVE_SYN, [WITH_LINK_HEADER]);
        }
        saves_syns_for_us(listener)
    }

    fn take_syn(fd: RawFd) -> Option<Segment> {
        saves_syns_for_us(fd).then_some(())?;
        let words = Self::option::<{ Segment::LONGEST / 4 }>(fd, IPPROTO_TCP, libc::TCP_SAVED_SYN);
        Segment::parse(words.ok()?.map(c_int::to_ne_bytes).as_flattened())
    }

    fn send_looped(fd: RawFd, from: &Buffers<'_>, limit: usize, flags: c_int) -> Result<usize> {
        #[repr(C)]
        struct Request(cmsghdr, u32);
        let header = cmsghdr {
            cmsg_len: size_of::<cmsghdr>() + size_of::<u32>(),
            cmsg_level: SOL_SOCKET,
            cmsg_type: libc::SO_TIMESTAMPING,
        };
        let mut request = Request(header, libc::SOF_TIMESTAMPING_TX_SCHED);
        // MSG_EOR keeps later bytes out of the packet, so that it ends where these do.
        let flags = flags | MSG_DONTWAIT | MSG_NOSIGNAL | MSG_EOR;
        from.with_message(limit, |message, _| {
            message.msg_control = (&raw mut request).cast();
            message.msg_controllen = size_of::<Request>();
            let args = [fd as usize, std::ptr::from_mut(message) as usize, flags as usize];
            // SAFETY: the message describes memory that `Buffers` vouches for, and `request`.
            unsafe { syscall(libc::SYS_sendmsg, args) }
        })
    }

    fn take_looped(fd: RawFd) -> Result<Option<Segment>> {
        let mut frame = [0; Segment::LONGEST];
        let (len, _) =
            net::recv(borrow(fd), &mut frame, RecvFlags::ERRQUEUE | RecvFlags::DONTWAIT)?;
        Ok(Segment::parse(&frame[..len]))
    }

    fn timestamp(fd: RawFd) -> Option<u32> {
        let [timestamp] = Self::option(fd, IPPROTO_TCP, libc::TCP_TIMESTAMP).ok()?;
        let clock = (Self::now() / MILLISECOND) as u32;
        Some(timestamp.cast_unsigned()).filter(|timestamp| differ(*timestamp, clock))
    }

    /// Compares the timestamps of two sockets that are each connected to itself.
    fn timestamps_cover_ports() -> bool {
        static ANSWER: OnceBool = OnceBool::new();
        let sample = || {
            let socket = Self::bound_near(SocketAddr::from((Ipv4Addr::LOCALHOST, 0)), true).ok()?;
            let fd = socket.as_raw_fd();
            // It then leaves nothing in TIME_WAIT.
            Self::reset_on_close(fd);
            let outcome = Self::connect(fd, Self::local_address(fd).ok()?);
            matches!(outcome, Ok(()) | Err(Errno::INPROGRESS)).then(|| Self::timestamp(fd))?
        };
        let compare = || sample().zip(sample()).map(|(one, other)| differ(one, other)).ok_or(());
        ANSWER.get_or_try_init(compare).unwrap_or(false)
    }
}

fn differ(one: u32, other: u32) -> bool {
    one.wrapping_sub(other).cast_signed().unsigned_abs() >= SAME_HASH
}
