//! Making and ending connections, and their options.

use std::ffi::c_int;
use std::net::SocketAddr;
use std::os::fd::RawFd;

use rsrust_os::time::{NEVER, Nanos};
use rsrust_os::{Result, Tcp};
use rsrust_process::{calls, connections, descriptors};
use rsrust_socket::{Socket, SocketId};
use rsrust_status::Role;
use rustix::net::Shutdown;

use super::descriptors::{FIRST_FREE, is_unseen};
use super::{Libc, Process};
use crate::machine::{self, kernel, syscall};
use crate::os::{Sim, block};

impl Libc {
    fn with_id<T>(self, fd: RawFd, work: impl FnOnce(&Process, SocketId) -> T) -> Option<T> {
        self.note(|process| Some(work(process, process.table().socket(fd)?)))?
    }

    fn with_socket<T>(self, fd: RawFd, work: impl FnOnce(&mut Socket<Sim>) -> T) -> Option<T> {
        self.note(|process| process.with_socket(process.table().mature_socket(fd)?, work))?
    }

    /// It is bound already.
    pub fn socket(self) -> RawFd {
        let fd = syscall(format_args!("socket"), |kernel, process| {
            let host = kernel.process(process).host;
            let file = kernel.create_socket(host);
            kernel.open(process, FIRST_FREE, file.for_the_program()).expect("a descriptor")
        });
        self.note(|process| descriptors::add_socket(process, fd, is_unseen));
        fd
    }

    pub fn bind(self, fd: RawFd, port: u16) {
        let bound = syscall(format_args!("bind({fd}, {port})"), |kernel, process| {
            let file = kernel.file(process, fd)?;
            kernel.socket(file).map(|socket| socket.local.set_port(port))
        });
        bound.expect("bind");
    }

    pub fn listen(self, fd: RawFd) -> SocketAddr {
        let address = syscall(format_args!("listen({fd})"), |kernel, process| {
            let file = kernel.file(process, fd)?;
            kernel.listen(file)
        });
        self.with_id(fd, |process, _| descriptors::add_listener(process, fd));
        address.expect("listen")
    }

    pub fn accept(self, listener: RawFd) -> RawFd {
        let process = machine::current_process();
        let file = kernel(|kernel| kernel.file(process, listener)).expect("a listener");
        let accepted = block(NEVER, true, |kernel| {
            let socket = kernel.accept(file)?;
            let fd = kernel.open(process, FIRST_FREE, socket.for_the_program());
            kernel.release(socket);
            fd
        });
        let fd = accepted.expect("accept");
        self.note(|process| connections::accepted(process, listener, fd, is_unseen));
        fd
    }

    pub fn connect(self, fd: RawFd, to: SocketAddr) -> Result<()> {
        let to_stock = |process: &Process, id| {
            let may = process.context().settings().has_stock_rules();
            may.then(|| connections::connect_to_rsocket(process, id, to))?
        };
        if let Some(outcome) = self.with_id(fd, to_stock).flatten() {
            return outcome;
        }
        Sim::connect(fd, to)?;
        self.with_id(fd, |process, id| connections::connected(process, id, Role::Client));
        Ok(())
    }

    pub fn shutdown(self, fd: RawFd, how: Shutdown) -> Result<()> {
        let (read, write) = (how != Shutdown::Write, how != Shutdown::Read);
        self.with_id(fd, |process, id| connections::before_shutdown(process, id, read, write));
        Sim::shutdown(fd, how)
    }

    /// getpeername
    pub fn peer(self, fd: RawFd) -> Result<SocketAddr> {
        let shown = self.with_socket(fd, |socket| socket.shown_addresses()).flatten();
        Sim::peer_address(fd).map(|real| shown.map_or(real, |(_, peer)| peer))
    }

    /// Its first int.
    pub fn option(self, fd: RawFd, level: c_int, name: c_int) -> c_int {
        let (real, own) =
            calls::get_option(self, fd, (level, name), || Sim::int_option(fd, level, name));
        own.map_or(real, |([value, _], _)| value)
    }

    pub fn set_option<const N: usize>(self, fd: RawFd, level: c_int, name: c_int, to: [c_int; N]) {
        let real = || {
            Sim::set_option(fd, level, name, to);
            Ok(0)
        };
        calls::set_option(self, fd, (level, name), || Some(to[0]), real).expect("set an option");
    }

    /// SIOCOUTQ, and what a recvmsg would be told beside its bytes.
    pub fn inspect(self, fd: RawFd) {
        self.with_id(fd, |process, id| {
            let mut conn = process.claim_if_mature(id)?;
            let socket = conn.socket();
            let left = socket.has_lane().then(|| socket.reader().left_after_receive());
            Some((socket.writer().unacknowledged(), socket.options().control_data(), left))
        });
    }

    pub fn set_blocking(self, fd: RawFd, is_nonblocking: bool, timeout: Nanos) {
        let change = || {
            syscall(format_args!("fcntl({fd}) and setsockopt"), |kernel, process| {
                let file = kernel.file(process, fd)?;
                *kernel.is_nonblocking(file) = is_nonblocking;
                let options = &mut kernel.socket(file)?.options;
                (options.receive_timeout, options.send_timeout) = (timeout, timeout);
                Result::Ok(())
            })
        };
        calls::set_flags(self, fd, false, change).expect("set options");
    }
}
