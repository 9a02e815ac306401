//! Programs that CI does not install: `scripts/test --full` does.

use preload_tests::{Site, quote};

use crate::{LANE_SHARE, PAYLOAD, serve};

const MESSAGE: u64 = 64 << 10;
/// Each sends one message either way.
const ROUNDS: u64 = 4 * PAYLOAD / MESSAGE;

/// Runs the script as two ranks, with `size` and `rounds` set.
fn two_ranks(launch: impl Fn(&str) -> String, script: &str) {
    let site = Site::shm();
    let script = quote(&format!("size, rounds = {MESSAGE}, {ROUNDS}\n{script}"));
    let meter = site.meter();
    site.a.sh(launch(&format!("python3 -c {script}"))).preload().succeed();
    meter.assert_lane_share(2 * ROUNDS * MESSAGE, LANE_SHARE);
}

fn side_by_side(program: &str) -> String {
    format!("RANK=0 {program} & RANK=1 {program}; wait $!")
}

#[test]
#[ignore = "needs Open MPI"]
fn open_mpi_over_tcp() {
    let mpirun = "mpirun --allow-run-as-root --oversubscribe -n 2 \
                  --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo";
    let script = "
from mpi4py import MPI
world, got = MPI.COMM_WORLD, bytearray(size)
for turn in range(rounds):
    message = bytes([turn % 256]) * size
    world.Sendrecv(message, 1 - world.rank, recvbuf=got)
    assert got == message";
    two_ranks(|program| format!("{mpirun} {program}"), script);
}

#[test]
#[ignore = "needs PyTorch"]
fn pytorch_gloo() {
    let group = "export GLOO_SOCKET_IFNAME=lo WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=5000";
    let script = "
import torch, torch.distributed as group
group.init_process_group('gloo')
for turn in range(rounds):
    values = torch.full([size // 4], turn + group.get_rank(), dtype=torch.int32)
    group.all_reduce(values)
    assert (values == 2 * turn + 1).all()
group.barrier()";
    two_ranks(|program| format!("{group} OMP_NUM_THREADS=1; {}", side_by_side(program)), script);
}

#[test]
#[ignore = "needs ZeroMQ"]
fn zeromq() {
    let script = "
import os, zmq
with zmq.Context() as context, context.socket(zmq.PAIR) as pair:
    (pair.bind if os.environ['RANK'] == '0' else pair.connect)('tcp://127.0.0.1:5000')
    for turn in range(rounds):
        message = bytes([turn % 256]) * size
        pair.send(message)
        assert pair.recv() == message";
    two_ranks(side_by_side, script);
}

#[test]
#[ignore = "needs MariaDB"]
fn mariadb() {
    const ROWS: u64 = PAYLOAD / MESSAGE;
    let site = Site::shm();
    let server = "mkdir data; mariadbd --no-defaults --user $(id -un) --datadir $PWD/data \
                  --socket $PWD/socket --skip-grant-tables --bind-address 127.0.0.1";
    let _server = serve(&site, 3306, server.into());
    let meter = site.meter();
    let queries = format!("printf \"select repeat('x', {MESSAGE}); -- %s\\n\" $(seq {ROWS})");
    let client = format!("{queries} | mariadb --no-defaults -N -h 127.0.0.1 | tr -cd x | wc -c");
    assert_eq!(site.b.sh(client).preload().succeed(), format!("{}\n", ROWS * MESSAGE));
    meter.assert_lane_share(ROWS * MESSAGE, LANE_SHARE);
}

#[test]
#[ignore = "needs Netty"]
fn netty() {
    let site = Site::shm();
    site.a.write_file("NettyEcho.java", include_str!("../fixtures/NettyEcho.java"));
    site.b.write_file("chat.py", include_str!("../fixtures/chat.py"));
    let jars =
        "$(printf %s: /usr/share/java/{netty-{buffer,common,resolver,transport},jctools-core}.jar)";
    let _server = serve(&site, 5000, format!("java -cp {jars} NettyEcho.java 5000"));
    let meter = site.meter();
    site.b.sh("python3 chat.py client 127.0.0.1 5000 netty 4000").preload().succeed();
    meter.assert_lane_share(2 * 4000 * (16 << 10), LANE_SHARE);
}
