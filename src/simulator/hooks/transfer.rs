//! The calls that move bytes.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::os::fd::RawFd;

use rsrust_os::{Buffers, Files, Queue, Result, Tcp};
use rsrust_process::calls;
use rsrust_readiness::Caller;
use rsrust_readiness::blocking::splice::Splice;
use rsrust_readiness::blocking::{self, splice, young};

use super::Libc;
use crate::kernel::Kind;
use crate::os::{Sim, append};

fn real_send(fd: RawFd, bytes: &[u8], flags: c_int) -> Result<usize> {
    Buffers::over(&mut bytes.to_vec(), |from| Sim::send(fd, from, usize::MAX, flags).0)
}

fn real_recv(fd: RawFd, len: usize, flags: c_int) -> Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    let len = Buffers::over(&mut bytes, |into| Sim::recv(fd, into, usize::MAX, flags).0)?;
    bytes.truncate(len);
    Ok(bytes)
}

impl Libc {
    fn transfer(
        self,
        number: RawFd,
        serve: impl FnOnce(Caller<'_, Sim>) -> Option<Result<usize>>,
        real: impl FnOnce() -> Result<usize>,
    ) -> Result<usize> {
        let is_known = |outcome: &_| *outcome != Err(blocking::UNKNOWN);
        self.serve(|caller| serve(Caller { number, ..caller }).filter(is_known), real)
    }

    pub fn send(self, fd: RawFd, bytes: &[u8], flags: c_int) -> Result<usize> {
        let real = || real_send(fd, bytes, flags);
        let serve = |caller: Caller<'_, Sim>| {
            let id = caller.registry.table().socket_after_close(fd)?;
            young::send(caller, id, bytes.len(), real).or_else(|| {
                Some(Buffers::over(&mut bytes.to_vec(), |from| {
                    blocking::send(caller, id, from, flags, Some(&real))
                }))
            })
        };
        self.transfer(fd, serve, real)
    }

    pub fn recv(self, fd: RawFd, buffer: &mut [u8], flags: c_int) -> Result<usize> {
        // The core has borrowed the buffer, so the kernel's bytes are copied in afterwards.
        let (room, from_kernel) = (buffer.len(), RefCell::new(Vec::new()));
        let real =
            || real_recv(fd, room, flags).map(|bytes| (bytes.len(), from_kernel.replace(bytes)).0);
        let serve = |caller: Caller<'_, Sim>| {
            let id = caller.registry.table().socket_after_close(fd)?;
            young::recv(caller, id, room, flags, real).or_else(|| {
                Some(Buffers::over(buffer, |into| {
                    blocking::recv(caller, id, into, flags, Some(&real))
                }))
            })
        };
        let received = self.transfer(fd, serve, real);
        let bytes = from_kernel.take();
        buffer[..bytes.len()].copy_from_slice(&bytes);
        received
    }

    /// FIONREAD
    pub fn unread(self, fd: RawFd) -> Result<usize> {
        calls::unread(self, fd).map_or_else(|| Sim::queued(fd, Queue::Unread), Ok)
    }

    pub fn sendfile(self, fd: RawFd, bytes: &[u8]) -> Result<usize> {
        let (file, offset) = (self.open(Kind::Memory(bytes.to_vec())), Cell::new(0));
        let real = |fd, _, offset: Option<&Cell<i64>>, len| {
            let offset = offset.expect("the programs give an offset");
            let part = &bytes[offset.get() as usize..][..len];
            let sent = if part.is_empty() { 0 } else { real_send(fd, part, 0)? };
            offset.update(|offset| offset + sent as i64);
            Ok(sent)
        };
        let serve = |caller: Caller<'_, Sim>| {
            let id = caller.registry.table().socket_after_close(fd)?;
            Some(blocking::sendfile(caller, id, file, Some(&offset), bytes.len(), &real))
        };
        let sent = self.transfer(fd, serve, || real(fd, file, Some(&offset), bytes.len()));
        assert_eq!(offset.get() as usize, sent.unwrap_or(0), "sendfile's offset is wrong");
        self.close(file);
        sent
    }

    /// From a pipe that holds these bytes.
    pub fn splice_to(self, fd: RawFd, bytes: &[u8]) -> Result<usize> {
        let pipe = self.open(Kind::Pipe(bytes.to_vec()));
        let asked = Splice { socket: fd, pipe, len: bytes.len(), hurry: false };
        let real = |Splice { socket, pipe, len, .. }| {
            let left = &bytes[bytes.len() - Sim::queued(pipe, Queue::Unread)?..];
            let sent = real_send(socket, &left[..len], 0)?;
            Sim::read_pipe(pipe, &mut vec![0; sent])
        };
        let serve = |caller: Caller<'_, Sim>| {
            let id = caller.registry.table().socket_after_close(fd)?;
            Some(splice::from_pipe(caller, id, asked, &real))
        };
        let sent = self.transfer(fd, serve, || real(asked));
        let left = Sim::queued(pipe, Queue::Unread);
        assert_eq!(left, Ok(bytes.len() - sent.unwrap_or(0)), "splice lost bytes from its pipe");
        self.close(pipe);
        sent
    }

    /// Through a pipe.
    pub fn splice_from(self, fd: RawFd, buffer: &mut [u8]) -> Result<usize> {
        let pipe = self.open(Kind::Pipe(Vec::new()));
        let asked = Splice { socket: fd, pipe, len: buffer.len(), hurry: false };
        let real = |Splice { socket, pipe, len, .. }| append(pipe, &real_recv(socket, len, 0)?);
        let serve = |caller: Caller<'_, Sim>| {
            let id = caller.registry.table().socket_after_close(fd)?;
            Some(splice::to_pipe(caller, id, asked, &real))
        };
        let moved = self.transfer(fd, serve, || real(asked));
        let in_the_pipe = Sim::read_pipe(pipe, buffer).unwrap_or(0);
        assert_eq!(in_the_pipe, moved.unwrap_or(0), "splice counted its bytes wrongly");
        self.close(pipe);
        moved
    }
}
