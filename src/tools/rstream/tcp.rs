//! `-T s`: ordinary socket calls.

use std::io::{self, ErrorKind};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use socket2::{Domain, Socket, TcpKeepalive, Type};

use crate::address::Role;
use crate::link::{Link, PEER_CLOSED, Transport};
use crate::options::{Format, Options, TestOption};
use crate::sys;

pub struct Tcp<'a> {
    options: &'a Options,
    side: Side,
}

enum Side {
    Listening(Socket),
    Dialling { source: Option<SocketAddr>, server: SocketAddr },
}

impl<'a> Tcp<'a> {
    pub fn new(options: &'a Options) -> Result<Self> {
        ensure!(options.format != Format::Gid, "-f gid needs rsockets: leave out -T s and -T f");
        let side = match Role::new(options)? {
            Role::Client { source, server } => Side::Dialling { source, server },
            Role::Server(address) => Side::Listening(
                listen(options, address).with_context(|| format!("cannot listen on {address}"))?,
            ),
        };
        Ok(Self { options, side })
    }
}

impl Transport for Tcp<'_> {
    fn connect(&mut self) -> Result<impl Link> {
        let options = self.options;
        let socket = match &self.side {
            Side::Listening(listener) => accept(options, listener).context("accept")?,
            Side::Dialling { source, server } => dial(options, *source, *server)
                .with_context(|| format!("cannot connect to {server}"))?,
        };
        socket.set_nonblocking(!options.blocks()).context("fcntl")?;
        Ok(TcpLink { socket, blocks: options.blocks(), polls: options.has(TestOption::Async) })
    }
}

fn listen(options: &Options, address: SocketAddr) -> io::Result<Socket> {
    let listener = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    listener.set_reuse_address(true)?;
    // The window scale is fixed by the handshake, before accept.
    configure(options, &listener)?;
    listener.bind(&address.into())?;
    listener.listen(1)?;
    Ok(listener)
}

fn accept(options: &Options, listener: &Socket) -> io::Result<Socket> {
    while options.has(TestOption::Async)
        && sys::poll([listener.as_fd()], libc::POLLIN, -1)? == [false]
    {}
    let (socket, _) = listener.accept_raw()?;
    configure(options, &socket)?;
    Ok(socket)
}

fn dial(options: &Options, source: Option<SocketAddr>, server: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(server), Type::STREAM, None)?;
    configure(options, &socket)?;
    if let Some(source) = source {
        socket.bind(&source.into())?;
    }
    socket.connect(&server.into())?;
    Ok(socket)
}

fn configure(options: &Options, socket: &Socket) -> io::Result<()> {
    socket.set_send_buffer_size(options.buffer_size)?;
    socket.set_recv_buffer_size(options.buffer_size)?;
    socket.set_tcp_nodelay(true)?;
    if options.keepalive > 0 {
        let idle = Duration::from_secs(options.keepalive.into());
        socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(idle))?;
    }
    Ok(())
}

struct TcpLink {
    socket: Socket,
    blocks: bool,
    polls: bool,
}

impl TcpLink {
    /// Repeats `call`, with the offset reached so far, until `length` bytes have moved.
    fn transfer(
        &self,
        length: usize,
        event: i16,
        mut call: impl FnMut(usize) -> io::Result<usize>,
    ) -> Result<()> {
        let timeout = if self.blocks { -1 } else { 0 };
        let mut done = 0;
        while done < length {
            if self.polls
                && sys::poll([self.socket.as_fd()], event, timeout).context("poll")? == [false]
            {
                continue;
            }
            match call(done) {
                Ok(0) => bail!(PEER_CLOSED),
                Ok(count) => done += count,
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(error) => return Err(error).context("the connection to the peer failed"),
            }
        }
        Ok(())
    }
}

impl Link for TcpLink {
    fn send(&mut self, bytes: &[u8]) -> Result<()> {
        let flags = if self.blocks { 0 } else { libc::MSG_DONTWAIT };
        self.transfer(bytes.len(), libc::POLLOUT, |done| {
            self.socket.send_with_flags(&bytes[done..], flags)
        })
    }

    fn receive(&mut self, buffer: &mut [u8]) -> Result<()> {
        let flags = if self.blocks { libc::MSG_WAITALL } else { libc::MSG_DONTWAIT };
        self.transfer(buffer.len(), libc::POLLIN, |done| {
            sys::recv(self.socket.as_fd(), &mut buffer[done..], flags)
        })
    }

    fn close(self) -> Result<()> {
        match self.socket.shutdown(Shutdown::Both) {
            Err(error) if error.kind() != ErrorKind::NotConnected => Err(error).context("shutdown"),
            _ => Ok(()),
        }
    }
}
