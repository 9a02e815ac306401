"""The benchmarks on loopback, by group."""

import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import tools
from busy_host import paced
from model import RELEASE, Benchmark, Sample
from running import background, cpu_seconds, number, ports, run
from tools import bare_ring, more

ONE_CORE = "taskset -c 0"


def sixteen_threads(preload: str) -> Sample:
    """Eight pairs at once, in thousands of transfers a second for all together."""
    pin = "taskset -c 0,1"
    with ThreadPoolExecutor(8) as pool:
        runs = [pool.submit(tools.rstream, preload, 1, 30_000, pin) for _ in range(8)]
    samples = [each.result() for each in runs]
    return Sample(8000 / max(sample.value for sample in samples), 8 * samples[0].work)


def beside_hogs(preload: str) -> Sample:
    with ExitStack() as hogs:
        for _ in range(14):
            hogs.enter_context(background("taskset -c 0,1 timeout 120 sha256sum /dev/zero", ""))
        sample = tools.rstream(preload, 1, 3000, "taskset -c 0,1")
    return sample


def file_io(preload: str) -> Sample:
    report = run("dd if=/dev/zero of=/dev/null bs=64 count=1000000", preload)
    return Sample(number(r"([\d.]+) s,", report) * 500)


def pipe_io(preload: str) -> Sample:
    start = time.perf_counter()
    run(f"{RELEASE}/examples/paced pipe 500000", preload)
    return Sample((time.perf_counter() - start) * 1000)


def start_up(preload: str) -> Sample:
    def once() -> float:
        start = time.perf_counter()
        run("/bin/true", preload)
        return (time.perf_counter() - start) * 1000

    return Sample(statistics.median(once() for _ in range(200)))


@contextmanager
def redis_with_idle_clients(preload: str, count: int) -> Iterator[tuple[int, float]]:
    """Yields the server's port, and the bytes by which each client grew it."""

    def resident(pid: int) -> float:
        status = Path(f"/proc/{pid}/status").read_text()
        return 1024 * (number(r"^RssAnon:\s+(\d+)", status) + number(r"^RssShmem:\s+(\d+)", status))

    with tools.redis_server(preload) as (port, pid):
        before = resident(pid)
        with background(f"redis-benchmark -p {port} -I -c {count}", preload):
            deadline = time.monotonic() + 60
            while number(r"connected_clients:(\d+)", run(f"redis-cli -p {port} info clients")) < count:
                if time.monotonic() > deadline:
                    raise RuntimeError("the idle clients did not connect")
                time.sleep(0.05)
            yield port, (resident(pid) - before) / count


def among_idle(preload: str, connections: int) -> Sample:
    with redis_with_idle_clients(preload, connections - 50) as (port, _):
        return tools.redis_load(port, preload, 50, 100_000 * more(preload, 8))


def memory(preload: str) -> Sample:
    with redis_with_idle_clients(preload, 10_000) as (_, growth):
        return Sample(growth)


def idle_cpu(preload: str) -> Sample:
    """An echo server whose one client has been busy and falls silent."""
    port, program = next(ports), f"{RELEASE}/examples/paced"
    with background(f"{program} serve {port}", preload, port) as pid:
        with background(f"{program} rest {port}", preload):
            time.sleep(0.3)
            before = cpu_seconds(pid)
            time.sleep(1)
            return Sample((cpu_seconds(pid) - before) * 1e6)


FAST = [
    Benchmark("64 B latency", "us", tools.latency, True, partial(bare_ring, "latency")),
    Benchmark("64 B stream", "M/s", tools.message_rate, limit=partial(bare_ring, "stream")),
    Benchmark("iperf", "Gb/s", tools.iperf, limit=partial(bare_ring, "bulk")),
    Benchmark("iperf3", "Gb/s", tools.iperf3, limit=partial(bare_ring, "bulk")),
    Benchmark("Redis GET, 1 client", "k/s", lambda p: tools.redis(p, 1, 20_000 * more(p, 15))),
    Benchmark("Redis GET, 50 clients", "k/s", lambda p: tools.redis(p, 50, 100_000 * more(p, 8))),
    Benchmark("nginx under wrk", "k/s", tools.nginx),
]

NEVER_SLOWER = [
    Benchmark("One request a connection", "k/s", partial(tools.nginx, connection="close")),
    Benchmark("One core, latency", "us", partial(tools.latency, pin=ONE_CORE), True),
    Benchmark("One core, 64 B stream", "M/s", partial(tools.message_rate, pin=ONE_CORE)),
    Benchmark("One core, iperf3", "Gb/s", partial(tools.iperf3, pin=ONE_CORE)),
    Benchmark("16 busy threads on two cores", "k/s", sixteen_threads),
    Benchmark("Latency beside 14 CPU hogs", "us", beside_hogs, True),
    Benchmark("A message every 10 ms, round trip", "us", partial(paced, server="serve", column="trip"), True),
    Benchmark("A message every 10 ms, CPU", "us", partial(paced, server="serve", column="cpu"), True),
    Benchmark("Plain peer, iperf3 from a client", "Gb/s", partial(tools.iperf3, plain="server")),
    Benchmark("Plain peer, iperf3 from a server", "Gb/s", partial(tools.iperf3, plain="client")),
    Benchmark("Plain peer, Redis", "k/s", lambda p: tools.redis(p, 50, 100_000, plain_client=True)),
    Benchmark("File I/O, 64 B", "ns", file_io, True, has_traffic=False),
    Benchmark("Pipe I/O, 64 B", "ns", pipe_io, True, has_traffic=False),
    Benchmark("Process start-up", "ms", start_up, True, has_traffic=False),
    Benchmark("CPU of an idle connection", "us/s", idle_cpu, True, has_traffic=False),
]

SCALE = [
    Benchmark("Redis, 50 busy of 1,000", "k/s", partial(among_idle, connections=1000)),
    Benchmark("Redis, 50 busy of 10,000", "k/s", partial(among_idle, connections=10_000)),
    Benchmark("Redis, memory an idle connection", "B", memory, True, has_traffic=False),
]
