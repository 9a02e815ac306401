"""The shapes of load in which a lane has least to gain, or most to lose."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import go
import tools
from model import RELEASE, Benchmark, Sample, Unavailable
from running import LOADS, background, compiled, number, ports, run


def sendfile(preload: str) -> Sample:
    port = next(ports)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "page").write_bytes(os.urandom(1_000_000))
        Path(folder, "conf").write_text(tools.nginx_configuration(port, "root .; sendfile on;"))
        with background(f"nginx -e stderr -p {folder} -c conf", preload, port):
            return tools.wrk(f"wrk -t 1 -c 16 -d 1 http://127.0.0.1:{port}/page", preload)


def ask(preload: str, port: int, client: str, figure: str, scale: float = 1) -> Sample:
    role, amounts = client.split(maxsplit=1)
    report = run(f"{compiled('shapes')} {role} 127.0.0.1 {port} {amounts}", preload)
    return Sample(number(rf"{figure} ([\d.]+)", report) * scale, number(r"trips (\d+)", report))


def pair(preload: str, server: str, client: str, figure: str, scale: float = 1) -> Sample:
    port = next(ports)
    with background(f"{compiled('shapes')} {server.format(port=port)}", preload, port):
        return ask(preload, port, client, figure, scale)


def ticking(preload: str) -> Sample:
    """Every run has as many ticks, which are most of its work."""
    return Sample(pair(preload, "epoll {port}", "ticks 1000", "median").value)


def virtual_threads(preload: str, connections: int) -> Sample:
    if not shutil.which("javac") or number(r"javac (\d+)", run("javac -version")) < 21:
        raise Unavailable("it needs JDK 21 on the PATH")
    if not Path(RELEASE, "VirtualEcho.class").exists():
        run(f"javac -d {RELEASE} {LOADS}/VirtualEcho.java")
    port = next(ports)
    with background(f"java -cp {RELEASE} VirtualEcho {port}", preload, port):
        # The first run is for the compiler.
        warm, timed = (ask(preload, port, f"crowd {connections} 1", "rate", 1e-3) for _ in range(2))
    return Sample(timed.value, warm.work + timed.work)


@contextmanager
def half_a_core(pid: int) -> Iterator[None]:
    is_unified = Path("/sys/fs/cgroup/cgroup.controllers").exists()
    group = Path("/sys/fs/cgroup" if is_unified else "/sys/fs/cgroup/cpu", f"rsrust-bench-{os.getpid()}")
    try:
        group.mkdir()
    except OSError as error:
        raise Unavailable(f"it needs a cgroup: {error}") from error
    try:
        (group / ("cpu.max" if is_unified else "cpu.cfs_quota_us")).write_text("50000")
        (group / "cgroup.procs").write_text(str(pid))
        yield
    finally:
        (group.parent / "cgroup.procs").write_text(str(pid))
        group.rmdir()


def under_quota(preload: str) -> Sample:
    port = next(ports)
    with background(f"{compiled('shapes')} epoll {port}", preload, port) as pid, half_a_core(pid):
        return ask(preload, port, "paced 22000", "worst", 1e-3)


BENCHMARKS = [
    Benchmark("nginx, sendfile of 1 MB", "k/s", sendfile),
    Benchmark("Go's io.Copy between sockets, bulk", "Gb/s", partial(go.bulk, by_proxy=True)),
    Benchmark("Go's io.Copy between sockets, 64 B round trip", "us", partial(go.round_trip, by_proxy=True), True),
    Benchmark(
        "64 B records to a reader that works between reads",
        "k/s",
        partial(pair, server="slow {port}", client="records 300000", figure="rate", scale=1e-3),
    ),
    Benchmark("Latency beside 1,000 connections that tick", "us", ticking, True),
    Benchmark("JDK 21 virtual threads, 1 connection", "k/s", partial(virtual_threads, connections=1)),
    Benchmark("JDK 21 virtual threads, 50 connections", "k/s", partial(virtual_threads, connections=50)),
    Benchmark(
        "A prefork server with 16 workers, p99",
        "us",
        partial(pair, server="prefork {port} 16", client="crowd 16 1", figure="p99"),
        lower_is_better=True,
    ),
    Benchmark("Worst round trip under a CPU quota of 50%", "ms", under_quota, True),
]
