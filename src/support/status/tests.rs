use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};

use crate::layout::{HEADER_BYTES, MAX_LINKS, board_bytes, header};
use crate::*;

const MEMLOCK: Failure = Failure {
    reason: Reason::Memlock,
    step: Step::RegMr,
    errno: 12,
    wanted: 1 << 18,
    limit: 4096,
    completion: CompletionStatus::NONE,
};

fn new_board() -> (Board, File) {
    let (board, fd) = Board::create().unwrap();
    (board, fd.into())
}

fn open(board: &Board, index: u32) -> &Slot {
    let slot = board.slot(index).unwrap();
    slot.open(7, Role::Client);
    slot
}

#[test]
fn reason_codes_are_dense_because_they_index_the_totals() {
    assert!(Reason::ALL.iter().enumerate().all(|(index, reason)| *reason as usize == index));
}

#[test]
fn a_reader_sees_what_the_writer_stored() {
    let (board, file) = new_board();
    let slot = open(&board, 3);
    slot.set_path(Path::Rdma, 1 << 20, "mlx5_0\x1b");
    slot.add_sent(Path::Tcp, 10);
    slot.add_sent(Path::Rdma, 20);
    slot.add_received(Path::Rdma, 30);

    let snapshot = Snapshot::read(&file).unwrap();
    assert_eq!(snapshot.pid, std::process::id());
    let [seen] = snapshot.open[..] else { panic!("{snapshot:?}") };
    assert_eq!((seen.index, seen.fd, seen.role), (3, 7, Role::Client));
    assert_eq!((seen.path, seen.ring_size, &*seen.device()), (Path::Rdma, 1 << 20, "mlx5_0?"));
    assert_eq!(seen.traffic(Path::Tcp), Traffic { sent: 10, received: 0 });
    assert_eq!(seen.traffic(Path::Rdma), Traffic { sent: 20, received: 30 });
}

#[test]
fn a_closed_connection_counts_once_under_the_lane_it_had() {
    let (board, file) = new_board();
    let slot = open(&board, 0);
    slot.set_path(Path::Shm, 4096, "");
    slot.set_path(Path::Tcp, 0, "");
    slot.set_reason(Reason::PeerLeft);
    board.close(0);
    board.close(0);

    let Snapshot { closed, open, .. } = Snapshot::read(&file).unwrap();
    assert_eq!(open, []);
    assert_eq!((closed.connections(Path::Shm), closed.connections(Path::Tcp)), (1, 0));
    assert_eq!(closed.kept_on_tcp(Reason::PeerLeft), 0);
}

#[test]
fn a_reused_slot_starts_clean() {
    let (board, file) = new_board();
    open(&board, 0).set_failure(MEMLOCK);
    board.close(0);
    open(&board, 0);

    let Snapshot { closed, open, .. } = Snapshot::read(&file).unwrap();
    assert_eq!(closed.last_failure(Reason::Memlock), Some(MEMLOCK));
    assert_eq!(
        (open[0].generation, open[0].reason, open[0].failure),
        (2, Some(Reason::NotBusy), None)
    );
}

#[test]
fn the_board_is_private_sealed_and_sparse_up_to_its_last_slot() {
    let (board, file) = new_board();
    let indices = [0, 255, 256, 4096, 65_536, MAX_SLOTS - 1];
    let slots = indices.map(|index| open(&board, index));
    slots.iter().for_each(|slot| _ = slot.add_sent(Path::Tcp, 1));
    assert!(board.slot(MAX_SLOTS).is_none());

    let snapshot = Snapshot::read(&file).unwrap();
    assert_eq!(snapshot.open.iter().map(|seen| seen.index).collect::<Vec<_>>(), indices);
    assert_eq!(snapshot.totals().traffic(Path::Tcp).sent, 6);
    let metadata = file.metadata().unwrap();
    assert_eq!(metadata.mode() & 0o777, 0o600);
    assert!(metadata.blocks() * 512 < metadata.len() / 8);
    assert!(file.set_len(0).is_err());
}

#[test]
fn threads_that_take_turns_to_close_lose_no_counts() {
    let ((board, file), turn) = (new_board(), &std::sync::Mutex::new(()));
    std::thread::scope(|scope| {
        for index in [0, 300, 301, 5000] {
            let board = &board;
            scope.spawn(move || {
                for _ in 0..5000 {
                    open(board, index).add_received(Path::Tcp, 2);
                    let _turn = turn.lock().unwrap();
                    board.close(index);
                }
            });
        }
    });
    let closed = Snapshot::read(&file).unwrap().closed;
    assert_eq!(closed.kept_on_tcp(Reason::NotBusy), 20_000);
    assert_eq!(closed.traffic(Path::Tcp).received, 40_000);
}

#[test]
fn the_summary_line_covers_open_and_closed_connections() {
    let (board, file) = new_board();
    open(&board, 0).set_failure(MEMLOCK);
    board.close(0);
    open(&board, 1).add_sent(Path::Shm, 99);

    let line = board.summary_line();
    assert!(line.ends_with(" reason.memlock=1 failure.memlock=reg_mr:12:262144:4096\n"), "{line}");
    let summary = Summary::parse(&format!("{line} later.addition=1")).unwrap();
    assert_eq!(summary.totals, Snapshot::read(&file).unwrap().totals());
    assert_eq!(summary.totals.connections(Path::Tcp), 2);
    assert_eq!(Summary::parse("something else"), None);
}

#[test]
fn a_scribbled_board_is_read_without_harm() {
    let (_board, file) = new_board();
    let mut noise = vec![0xff; board_bytes(22)];
    noise[HEADER_BYTES..].fill(1);
    file.write_all_at(&noise[16..], 16).unwrap();
    file.write_all_at(&100u64.to_ne_bytes(), header::SLOTS_USED as u64 * 8).unwrap();
    assert_eq!(Snapshot::read(&file).unwrap().totals().traffic(Path::Shm).both_ways(), u64::MAX);

    file.write_all_at(&2u64.to_ne_bytes(), header::VERSION as u64 * 8).unwrap();
    assert!(matches!(Snapshot::read(&file), Err(ReadError::Version(2))));
    let other_file = File::open("/proc/self/status").unwrap();
    assert!(matches!(Snapshot::read(&other_file), Err(ReadError::NotABoard)));
}

fn charges(totals: &Totals) -> Vec<(Reason, u64)> {
    let all = Reason::ALL.iter().map(|&reason| (reason, totals.tcp_bytes(reason)));
    all.filter(|(_, bytes)| *bytes > 0).collect()
}

#[test]
fn tcp_bytes_are_charged_to_the_reason_of_their_time() {
    let (board, file) = new_board();
    let slot = open(&board, 0);
    slot.add_sent(Path::Tcp, 1);
    slot.set_reason(Reason::PlainPeer);
    slot.add_received(Path::Tcp, 2);
    for (reason, bytes) in [(Reason::LinkFailed, 100), (Reason::Idle, 7), (Reason::LinkFailed, 200)]
    {
        slot.set_path(Path::Rdma, 4096, "");
        slot.add_sent(Path::Rdma, 5000);
        slot.add_sent(Path::Tcp, 10);
        slot.set_path(Path::Tcp, 0, "");
        slot.set_reason(reason);
        slot.add_received(Path::Tcp, bytes);
    }
    let never_on_a_lane = open(&board, 1);
    never_on_a_lane.add_sent(Path::Tcp, 4);
    never_on_a_lane.set_failure(MEMLOCK);
    never_on_a_lane.add_sent(Path::Tcp, 40);

    let expected = [
        (Reason::Connecting, 3),
        (Reason::Memlock, 44),
        (Reason::LinkFailed, 300),
        (Reason::Idle, 7),
        (Reason::Overflow, 30),
    ];
    assert_eq!(charges(&Snapshot::read(&file).unwrap().totals()), expected);
    board.close(0);
    assert_eq!(charges(&Summary::parse(&board.summary_line()).unwrap().totals), expected);
}

#[test]
fn no_byte_is_left_out_when_a_connection_meets_every_reason() {
    let (board, file) = new_board();
    let slot = open(&board, 0);
    for &reason in Reason::ALL {
        slot.set_reason(reason);
        slot.add_sent(Path::Tcp, if reason == Reason::Rule { 1000 } else { 1 });
    }
    let totals = Snapshot::read(&file).unwrap().totals();
    let charged: u64 = charges(&totals).iter().map(|(_, bytes)| bytes).sum();
    assert_eq!(charged, totals.traffic(Path::Tcp).sent);
    assert_eq!(totals.tcp_bytes(Reason::Rule), 1003);
}

#[test]
fn links_are_listed_while_they_last() {
    let (board, file) = new_board();
    let (board, host) = (std::sync::Arc::new(board), Remote::Host([10, 1, 2, 3].into()));
    let open = |remote, device| LinkEntry::open(&board, Role::Server, remote, device);
    let (first, second) = (open(Remote::Process(77), "").unwrap(), open(host, "mlx5_0").unwrap());
    second.set_load(2000, 4096);
    drop(first);
    let [seen] = Snapshot::read(&file).unwrap().links[..] else { panic!("not one link") };
    assert_eq!((seen.path, seen.remote, seen.lanes, seen.memory), (Path::Rdma, host, 2000, 4096));
    assert_eq!((seen.role, seen.device().as_str()), (Role::Server, "mlx5_0"));

    let others: Vec<_> = std::iter::from_fn(|| open(Remote::Process(78), "")).collect();
    assert_eq!(others.len(), MAX_LINKS - 1);
}

#[test]
fn a_peer_that_has_had_a_lane_is_not_called_plain() {
    let (board, file) = new_board();
    for (index, ending) in [(0, Reason::LinkFailed), (1, Reason::Idle)] {
        let slot = open(&board, index);
        slot.set_path(Path::Rdma, 4096, "");
        slot.set_path(Path::Tcp, 0, "");
        slot.set_reason(ending);
        slot.set_failure(Failure::new(Step::Connect, libc::ETIMEDOUT).because(Reason::PlainPeer));
    }
    let reasons: Vec<_> = Snapshot::read(&file).unwrap().open.iter().map(|c| c.reason).collect();
    assert_eq!(reasons, [Some(Reason::LinkFailed), Some(Reason::PeerLeft)]);
}

#[test]
fn a_service_keeps_what_its_processes_have_counted_and_never_counts_less() {
    let (service, file) = Service::create("mode auto").unwrap();
    let (service, file) = (std::sync::Arc::new(service), File::from(file));
    let totals = || ServiceSnapshot::read(&file).unwrap().totals;
    let [killed, leaving] = [(); 2].map(|()| new_board().0.within(Some(service.clone())));

    killed.add_bytes(open(&killed, 0), (Path::Tcp, false), 5000);
    killed.close(0);
    let busy = open(&killed, 1);
    busy.set_path(Path::Shm, 4096, "");
    (0..1000).for_each(|_| killed.add_bytes(busy, (Path::Shm, true), 100));
    drop(killed);
    assert_eq!(totals().traffic(Path::Tcp), Traffic { sent: 0, received: 5000 });
    assert_eq!(
        (totals().kept_on_tcp(Reason::NotBusy), totals().tcp_bytes(Reason::NotBusy)),
        (1, 5000)
    );
    assert_eq!(totals().traffic(Path::Shm).sent, 100_000 / 4096 * 4096);

    open(&leaving, 0).set_failure(MEMLOCK);
    leaving.add_bytes(leaving.slot(0).unwrap(), (Path::Tcp, true), 7);
    leaving.leave_service();
    leaving.close(0);
    assert_eq!((totals().traffic(Path::Tcp).sent, totals().kept_on_tcp(Reason::Memlock)), (7, 1));
    assert_eq!(ServiceSnapshot::read(&file).unwrap().settings, "mode auto");
}
