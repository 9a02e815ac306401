//! Data on an established stream.

use std::io::IoSlice;
use std::net::IpAddr;

use rsrust_rdma::{Sizes, Wire};
use rsrust_status::{Reason, Step};

use crate::bench::{Bench, Pair, becomes_readable, carry, eventually};

pub fn bytes_arrive_in_order(ip: IpAddr) {
    let sizes = Sizes { send_ring: 16 << 10, recv_ring: 8 << 10, sq: 16, rq: 16, inline: 0 };
    let mut bench = Bench::new(ip);
    let Pair { mut dialler, mut acceptor, .. } = bench.connect(sizes);
    let data: Vec<u8> = (0..300_000).map(|position| (position % 251) as u8).collect();
    let mut arrived = Vec::new();
    let mut lengths = [1, 7, 5000, 64, 64, 64, 20_000].into_iter().cycle();

    eventually(|| {
        for length in lengths.by_ref().take(3) {
            let rest = &data[dialler.sent() as usize..];
            let (head, tail) = rest[..length.min(rest.len())].split_at(length.min(rest.len()) / 3);
            dialler.send(&[head, &[], tail].map(IoSlice::new));
        }
        dialler.pump().and(acceptor.pump()).unwrap();
        arrived.extend(acceptor.unread());
        acceptor.consume(usize::MAX);
        (arrived.len() == data.len()).then_some(())
    });
    assert!(arrived == data);
}

pub fn a_sleeper_wakes_for_data_but_not_for_its_own_answer(ip: IpAddr) {
    let mut bench = Bench::new(ip);
    let Pair { mut dialler, mut acceptor, .. } = bench.connect(Sizes::default());
    carry(&mut dialler, &mut acceptor, b"first");
    carry(&mut acceptor, &mut dialler, b"first answer");
    acceptor.arm();
    dialler.send(&[IoSlice::new(b"question")]);
    assert!(becomes_readable(acceptor.channel_fd(), 60) && acceptor.drain_events());
    acceptor.pump().unwrap();

    let before = acceptor.work_requests();
    acceptor.arm();
    carry(&mut acceptor, &mut dialler, b"answer");
    assert_eq!(acceptor.work_requests(), before + 1);
    assert!(!becomes_readable(acceptor.channel_fd(), 1) && !acceptor.drain_events());

    acceptor.flush();
    assert!(becomes_readable(acceptor.channel_fd(), 60));
    acceptor.pump().unwrap();
    assert!(acceptor.is_settled());
}

pub fn a_dead_link_keeps_the_unconfirmed_bytes(ip: IpAddr) {
    let mut bench = Bench::new(ip);
    let Pair { mut dialler, mut acceptor, .. } = bench.connect(Sizes::default());
    carry(&mut dialler, &mut acceptor, b"delivered");
    eventually(|| dialler.pump().map(|()| dialler.is_settled().then_some(())).unwrap());
    drop(acceptor);

    dialler.send(&[IoSlice::new(b"lost ")]);
    dialler.send(&[IoSlice::new(b"and staged")]);
    let failure = eventually(|| dialler.pump().err());
    let expected = (Reason::LinkFailed, Step::Complete, libc::ETIMEDOUT);
    assert_eq!((failure.reason, failure.step, failure.errno), expected);
    dialler.abort();
    assert_eq!(dialler.unconfirmed().concat(), b"lost and staged");
    assert_eq!((dialler.send_room(), dialler.pump()), (0, Err(failure)));
}
