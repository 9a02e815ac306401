//! How connections end.

use std::net::IpAddr;
use std::path::Path;
use std::process::Command;

use rsrust_rdma::{Event, Sizes, Space};
use rsrust_status::{Reason, Step};

use crate::bench::{Bench, Pair, carry, eventually, fresh_address};

pub fn refusals_keep_their_reasons(ip: IpAddr) {
    let mut bench = Bench::new(ip);
    let taken = bench.board.listen(Space::Lane, bench.address).unwrap_err();
    assert_eq!(taken.errno, libc::EADDRINUSE);

    for (space, address) in [(Space::Lane, fresh_address(ip)), (Space::Stock, bench.address)] {
        bench.board.dial(space, None, address, Sizes::default(), &[]).unwrap();
        let Event::Failed { failure, .. } = bench.next_event() else { panic!("no failure") };
        let expected = (Reason::PlainPeer, Step::Connect, libc::ECONNREFUSED);
        assert_eq!((failure.reason, failure.step, failure.errno), expected);
    }

    let dialled = bench.dial(Sizes::default());
    let Event::Request { cm_id, .. } = bench.next_event() else { panic!("no request") };
    bench.board.reject(cm_id, b"busy");
    let Event::Failed { cm_id, failure, extra } = bench.next_event() else { panic!("no failure") };
    assert_eq!(
        (cm_id, failure.reason, &extra[..5]),
        (dialled, Reason::SetupFailed, &b"busy\0"[..])
    );
}

pub fn a_hang_up_reaches_the_peer(ip: IpAddr) {
    let mut bench = Bench::new(ip);
    let cancelled = bench.dial(Sizes::default());
    bench.board.hang_up(cancelled);

    let Pair { mut dialler, mut acceptor, dialled, accepted } = bench.connect(Sizes::default());
    dialler.send_with(3, |vacancy| {
        vacancy.copy_from_slice(b"bye");
        3
    });
    dialler.disconnect();
    eventually(|| dialler.pump().map(|()| dialler.is_settled().then_some(())).unwrap());
    drop(dialler);
    bench.board.hang_up(dialled);

    assert!(matches!(bench.next_event(), Event::Disconnected { cm_id } if cm_id == accepted));
    acceptor.abort();
    assert!(acceptor.peer_disconnected());
    assert_eq!(acceptor.unread(), b"bye");
}

/// Deletes the lab's device, and adds it again.
pub fn device_removal_is_not_held_up(ip: IpAddr) {
    if !Path::new("/sys/class/infiniband/rxe0").exists() {
        return println!("skipped: only a software device can be deleted");
    }
    let mut bench = Bench::new(ip);
    let mut pair = bench.connect(Sizes::default());
    carry(&mut pair.dialler, &mut pair.acceptor, b"before");

    let script = "netdev=$(cat /sys/class/infiniband/rxe0/parent); rdma link delete rxe0
        rdma link add rxe0 type rxe netdev $netdev; chmod 666 /dev/infiniband/*";
    let mut removal = Command::new("sh").args(["-ec", script]).spawn().unwrap();
    let Event::DeviceRemoved { cm_ids, listeners } = bench.next_event() else {
        panic!("no removal")
    };
    assert_eq!((cm_ids, listeners.len()), (vec![pair.dialled, pair.accepted], 1));
    drop(pair);
    assert!(removal.wait().unwrap().success());

    eventually(|| bench.board.listen(Space::Lane, bench.address).ok());
    let mut pair = bench.connect(Sizes::default());
    carry(&mut pair.dialler, &mut pair.acceptor, b"after");
}
