//! The send and receive families.

use std::ffi::c_int;
use std::io::{IoSlice, IoSliceMut};
use std::ptr::{null, null_mut};

use libc::*;

use super::{Fd, Plain, Result};
use crate::data::Data;

// What `_FORTIFY_SOURCE` compiles the plain calls to.
unsafe extern "C" {
    fn __read_chk(fd: c_int, buffer: *mut c_void, length: usize, room: usize) -> isize;
    fn __recv_chk(
        fd: c_int,
        buffer: *mut c_void,
        length: usize,
        room: usize,
        flags: c_int,
    ) -> isize;
    fn __recvfrom_chk(
        fd: c_int,
        buffer: *mut c_void,
        length: usize,
        room: usize,
        flags: c_int,
        address: *mut sockaddr,
        address_length: *mut socklen_t,
    ) -> isize;
}

/// What `recvmsg` reports.
#[derive(Debug)]
#[expect(dead_code, reason = "transcripts read the fields through Debug")]
pub struct Message {
    pub data: Data,
    flags: c_int,
    address_length: socklen_t,
    control_length: usize,
    pub descriptor: Option<Fd>,
}

/// A control message with room for one descriptor.
#[repr(C)]
struct Rights {
    header: cmsghdr,
    descriptor: c_int,
}

impl Rights {
    fn new(descriptor: c_int) -> Self {
        let cmsg_len = size_of::<cmsghdr>() + size_of::<c_int>();
        Self {
            header: cmsghdr { cmsg_len, cmsg_level: SOL_SOCKET, cmsg_type: SCM_RIGHTS },
            descriptor,
        }
    }
}

/// `IoSlice` and `IoSliceMut` are laid out as `iovec`.
fn header<Slice>(parts: &mut [Slice]) -> msghdr {
    msghdr { msg_iov: parts.as_mut_ptr().cast(), msg_iovlen: parts.len(), ..Plain::zeroed() }
}

fn gather<'a>(parts: &[&'a [u8]]) -> Vec<IoSlice<'a>> {
    parts.iter().copied().map(IoSlice::new).collect()
}

fn fill(length: usize, receive: impl FnOnce(*mut c_void) -> Result) -> Result<Data> {
    let mut buffer = vec![0; length];
    let received = receive(buffer.as_mut_ptr().cast())?;
    buffer.truncate(received);
    Ok(Data(buffer))
}

fn scatter(lengths: &[usize], receive: impl FnOnce(&mut [IoSliceMut]) -> Result) -> Result<Data> {
    let mut buffers: Vec<_> = lengths.iter().map(|&length| vec![0; length]).collect();
    let received =
        receive(&mut buffers.iter_mut().map(|b| IoSliceMut::new(b)).collect::<Vec<_>>())?;
    Ok(Data(buffers.concat()[..received].to_vec()))
}

impl Fd {
    pub fn write(self, bytes: &[u8]) -> Result {
        call!(write(self.0, bytes.as_ptr().cast(), bytes.len()))
    }

    pub fn send(self, bytes: &[u8], flags: c_int) -> Result {
        call!(send(self.0, bytes.as_ptr().cast(), bytes.len(), flags))
    }

    pub fn sendto(self, bytes: &[u8]) -> Result {
        call!(sendto(self.0, bytes.as_ptr().cast(), bytes.len(), 0, null(), 0))
    }

    pub fn writev(self, parts: &[&[u8]]) -> Result {
        let parts = gather(parts);
        call!(writev(self.0, parts.as_ptr().cast(), parts.len() as c_int))
    }

    pub fn pwritev2(self, parts: &[&[u8]]) -> Result {
        let parts = gather(parts);
        call!(pwritev2(self.0, parts.as_ptr().cast(), parts.len() as c_int, -1, 0))
    }

    pub fn sendmsg(self, parts: &[&[u8]], flags: c_int) -> Result {
        let mut parts = gather(parts);
        call!(sendmsg(self.0, &header(&mut parts), flags))
    }

    pub fn send_descriptor(self, passed: Fd) -> Result {
        let (mut parts, mut rights) = (gather(&[b"!"]), Rights::new(passed.0));
        let mut message = header(&mut parts);
        (message.msg_control, message.msg_controllen) =
            ((&raw mut rights).cast(), size_of::<Rights>());
        call!(sendmsg(self.0, &message, 0))
    }

    /// Returns the length sent of each message.
    pub fn sendmmsg(self, messages: &[&[u8]]) -> Result<Vec<c_uint>> {
        let mut parts = gather(messages);
        let mut headers = one_message_each(&mut parts);
        let sent = call!(sendmmsg(self.0, headers.as_mut_ptr(), headers.len() as c_uint, 0))?;
        Ok(headers[..sent].iter().map(|header| header.msg_len).collect())
    }

    pub fn read(self, length: usize) -> Result<Data> {
        fill(length, |buffer| call!(read(self.0, buffer, length)))
    }

    pub fn recv(self, length: usize, flags: c_int) -> Result<Data> {
        fill(length, |buffer| call!(recv(self.0, buffer, length, flags)))
    }

    /// Allocates nothing, so a signal handler may use it.
    pub fn recv_into(self, buffer: &mut [u8], flags: c_int) -> Result {
        call!(recv(self.0, buffer.as_mut_ptr().cast(), buffer.len(), flags))
    }

    /// Also returns the length of the source address.
    pub fn recvfrom(self, length: usize) -> Result<(Data, socklen_t)> {
        let (mut address, mut room) = ([0u64; 16], 128);
        let address = address.as_mut_ptr().cast();
        let data =
            fill(length, |buffer| call!(recvfrom(self.0, buffer, length, 0, address, &mut room)))?;
        Ok((data, room))
    }

    pub fn read_chk(self, length: usize) -> Result<Data> {
        fill(length, |buffer| call!(__read_chk(self.0, buffer, length, length)))
    }

    pub fn recv_chk(self, length: usize) -> Result<Data> {
        fill(length, |buffer| call!(__recv_chk(self.0, buffer, length, length, 0)))
    }

    pub fn recvfrom_chk(self, length: usize) -> Result<Data> {
        fill(length, |buffer| {
            call!(__recvfrom_chk(self.0, buffer, length, length, 0, null_mut(), null_mut()))
        })
    }

    pub fn readv(self, lengths: &[usize]) -> Result<Data> {
        scatter(lengths, |parts| call!(readv(self.0, parts.as_ptr().cast(), parts.len() as c_int)))
    }

    pub fn preadv2(self, lengths: &[usize], flags: c_int) -> Result<Data> {
        scatter(lengths, |parts| {
            call!(preadv2(self.0, parts.as_ptr().cast(), parts.len() as c_int, -1, flags))
        })
    }

    pub fn recvmsg(self, lengths: &[usize], flags: c_int) -> Result<Message> {
        let (mut address, mut rights) = ([0u64; 16], Rights::new(-1));
        let mut message = msghdr::zeroed();
        let data = scatter(lengths, |parts| {
            message = msghdr {
                msg_name: address.as_mut_ptr().cast(),
                msg_namelen: size_of_val(&address) as socklen_t,
                msg_control: (&raw mut rights).cast(),
                msg_controllen: size_of::<Rights>(),
                msg_flags: -1,
                ..header(parts)
            };
            call!(recvmsg(self.0, &mut message, flags))
        })?;
        Ok(Message {
            data,
            flags: message.msg_flags,
            address_length: message.msg_namelen,
            control_length: message.msg_controllen,
            descriptor: (rights.descriptor >= 0).then_some(Fd(rights.descriptor)),
        })
    }

    pub fn recvmmsg(self, lengths: &[usize], flags: c_int) -> Result<Vec<Data>> {
        let mut buffers: Vec<_> = lengths.iter().map(|&length| vec![0; length]).collect();
        let mut parts: Vec<_> = buffers.iter_mut().map(|buffer| IoSliceMut::new(buffer)).collect();
        let mut headers = one_message_each(&mut parts);
        let count = headers.len() as c_uint;
        let received = call!(recvmmsg(self.0, headers.as_mut_ptr(), count, flags, null_mut()))?;
        let messages = buffers.iter().zip(&headers[..received]);
        Ok(messages
            .map(|(buffer, header)| Data(buffer[..header.msg_len as usize].to_vec()))
            .collect())
    }

    pub fn sendfile_from(self, source: Fd, offset: Option<&mut off_t>, length: usize) -> Result {
        let offset = offset.map_or(null_mut(), std::ptr::from_mut);
        call!(sendfile(self.0, source.0, offset, length))
    }

    pub fn splice_from(self, source: Fd, length: usize, flags: c_uint) -> Result {
        call!(splice(source.0, null_mut(), self.0, null_mut(), length, flags))
    }
}

fn one_message_each<Slice>(parts: &mut [Slice]) -> Vec<mmsghdr> {
    parts.chunks_mut(1).map(|part| mmsghdr { msg_hdr: header(part), msg_len: 0 }).collect()
}
