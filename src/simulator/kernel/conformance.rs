//! Runs seeded scripts on the model and on a loopback connection. Linux is the oracle.

use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use fastrand::Rng;
use libc::{EPOLL_CTL_ADD, EPOLL_CTL_MOD, EPOLLET, EPOLLIN, EPOLLONESHOT, EPOLLRDHUP, epoll_event};
use rsrust_os::{Errno, Result};
use rustix::event::{PollFd, PollFlags, Timespec, epoll};
use rustix::net::{self, RecvFlags, SendFlags, Shutdown, sockopt};

use super::{FileId, HOSTS, Kernel, Kind, Network};

const SCRIPTS: u64 = 2000;
const NOW: Option<&Timespec> = Some(&Timespec { tv_sec: 0, tv_nsec: 0 });
const POLLED: PollFlags = PollFlags::IN.union(PollFlags::OUT).union(PollFlags::RDHUP);
const WATCHED: u32 = (EPOLLIN | EPOLLRDHUP) as u32;

#[derive(Clone, Copy, Debug)]
enum Call {
    Send(usize),
    Receive { limit: usize, is_peek: bool },
    Shutdown(Shutdown),
    Poll,
    Unread,
    TakeError,
    HasPeer,
    Watch { mode: u32 },
    Wait,
    Disconnect,
    Close { is_abortive: bool },
}

fn random_call(rng: &mut Rng) -> Call {
    match rng.u8(..24) {
        0..5 => Call::Send(rng.usize(1..100)),
        5..10 => Call::Receive { limit: rng.usize(1..150), is_peek: rng.u8(..4) == 0 },
        10 | 11 => {
            Call::Shutdown([Shutdown::Write, Shutdown::Read, Shutdown::Both][rng.usize(..3)])
        }
        12..15 => Call::Poll,
        15 => Call::Unread,
        16 => Call::TakeError,
        17 => Call::HasPeer,
        18 => Call::Watch { mode: [0, EPOLLET, EPOLLONESHOT][rng.usize(..3)] as u32 },
        19..22 => Call::Wait,
        22 => Call::Disconnect,
        _ => Call::Close { is_abortive: rng.bool() },
    }
}

fn on_linux(socket: &mut Option<TcpStream>, set: &OwnedFd, call: Call) -> Result<usize> {
    let fd = socket.as_ref().expect("an open socket");
    match call {
        Call::Send(len) => net::send(fd, &vec![0; len], SendFlags::DONTWAIT | SendFlags::NOSIGNAL),
        Call::Receive { limit, is_peek } => {
            let peek = if is_peek { RecvFlags::PEEK } else { RecvFlags::empty() };
            net::recv(fd, &mut vec![0; limit], RecvFlags::DONTWAIT | peek).map(|(len, _)| len)
        }
        Call::Shutdown(how) => net::shutdown(fd, how).map(|()| 0),
        Call::Poll => {
            let mut entry = [PollFd::new(fd, POLLED)];
            rustix::event::poll(&mut entry, NOW).map(|_| entry[0].revents().bits().into())
        }
        Call::Unread => rustix::io::ioctl_fionread(fd).map(|bytes| bytes as usize),
        Call::TakeError => sockopt::socket_error(fd)?.map(|()| 0),
        Call::HasPeer => net::getpeername(fd).map(|_| 0),
        Call::Watch { mode } => {
            let data = epoll::EventData::new_u64(0);
            let flags = epoll::EventFlags::from_bits_retain(WATCHED | mode);
            epoll::add(set, fd, data, flags).or_else(|_| epoll::modify(set, fd, data, flags))?;
            Ok(0)
        }
        Call::Wait => {
            let mut events = Vec::with_capacity(1);
            epoll::wait(set, rustix::buffer::spare_capacity(&mut events), NOW)?;
            Ok(events.first().map_or(0, |event| { event.flags }.bits() as usize))
        }
        Call::Disconnect => net::connect_unspec(fd).map(|()| 0),
        Call::Close { is_abortive } => {
            sockopt::set_socket_linger(fd, is_abortive.then_some(Duration::ZERO))?;
            *socket = None;
            Ok(0)
        }
    }
}

fn on_the_model(kernel: &mut Kernel, socket: FileId, set: FileId, call: Call) -> Result<usize> {
    match call {
        Call::Send(len) => kernel.send(socket, &vec![0; len]),
        Call::Receive { limit, is_peek } => Ok(kernel.receive(socket, limit, is_peek)?.len()),
        Call::Shutdown(how) => {
            kernel.shutdown(socket, how != Shutdown::Write, how != Shutdown::Read).map(|()| 0)
        }
        Call::Poll => Ok(kernel.events(socket) as usize),
        Call::Unread => Ok(kernel.socket(socket)?.unread()),
        Call::TakeError => kernel.socket(socket)?.error.take().map_or(Ok(0), Err::<_, Errno>),
        Call::HasPeer => kernel.socket(socket)?.peer_address().map(|_| 0),
        Call::Watch { mode } => {
            let mut control = |how| kernel.epoll_control(set, how, (socket, 0), WATCHED | mode, 0);
            control(EPOLL_CTL_ADD).or_else(|_| control(EPOLL_CTL_MOD)).map(|()| 0)
        }
        Call::Wait => {
            let mut events = [epoll_event { events: 0, u64: 0 }];
            kernel.epoll_take(set, &mut events).map(|_| events[0].events as usize)
        }
        Call::Disconnect => kernel.disconnect(socket).map(|()| 0),
        Call::Close { is_abortive } => {
            kernel.socket(socket)?.options.linger = [is_abortive.into(), 0];
            kernel.release(socket);
            Ok(0)
        }
    }
}

/// Loopback nearly always delivers before a call returns, but a busy kernel may put that off. So
/// the model's view is awaited, though only as far as looking changes nothing.
fn settle(
    sockets: &mut [Option<TcpStream>; 2],
    kernel: &mut Kernel,
    files: [FileId; 2],
    set: &OwnedFd,
) {
    let deadline = Instant::now() + Duration::from_secs(2);
    for (socket, file) in sockets.iter_mut().zip(files).filter(|(socket, _)| socket.is_some()) {
        for look in [Call::Poll, Call::Unread, Call::HasPeer] {
            let expected = on_the_model(kernel, file, file, look);
            while on_linux(socket, set, look) != expected && Instant::now() < deadline {
                std::thread::yield_now();
            }
        }
    }
}

#[test]
fn tcp_and_epoll_behave_as_on_linux() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    for seed in 0..SCRIPTS {
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let mut sockets = [client, listener.accept().unwrap().0].map(Some);
        sockets.iter().flatten().for_each(|socket| socket.set_nodelay(true).unwrap());
        let real_sets = [(); 2].map(|()| epoll::create(epoll::CreateFlags::empty()).unwrap());

        let network = Network {
            buffer: 1 << 16,
            delay: 0,
            has_rdma: false,
            has_front_end: false,
            has_folder: false,
            nat: super::Nat::None,
            saves_syns: true,
            has_equal_sequence_numbers: false,
            loops_packets: true,
            timestamps_cover_ports: true,
            has_one_user: true,
        };
        let mut kernel = Kernel::new(Rng::with_seed(0), network);
        let [client, listener] = [(); 2].map(|()| kernel.create_socket(HOSTS[0]));
        let sets = [(); 2].map(|()| kernel.create(Kind::Epoll(Default::default())));
        let address = kernel.listen(listener).unwrap();
        kernel.retain(client);
        kernel.connect(client, address).unwrap();
        let files = [client, kernel.accept(listener).unwrap()];

        let (mut rng, mut script) = (Rng::with_seed(seed), String::new());
        for _ in 0..25 {
            let (end, call) = (rng.usize(..2), random_call(&mut rng));
            if sockets[end].is_some() {
                let real = on_linux(&mut sockets[end], &real_sets[end], call);
                script += &format!("end {end}: {call:?} -> {real:?}\n");
                let modelled = on_the_model(&mut kernel, files[end], sets[end], call);
                assert_eq!(modelled, real, "seed {seed}:\n{script}");
                settle(&mut sockets, &mut kernel, files, &real_sets[end]);
            }
        }
    }
}
