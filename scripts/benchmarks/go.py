"""A static, stripped Go program, plain and under `rsrust run`."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path

from model import RELEASE, Benchmark, Sample
from running import TIME_LIMIT, background, number, ports, run
from tools import bare_ring, more

SOURCE = Path(__file__).parents[2] / "preload-tests/tests/fixtures/go"


@cache
def program() -> str:
    """Built by the `go` on PATH."""
    path = f"{RELEASE}/gopher"
    build = ["go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", path]
    subprocess.run(build, cwd=SOURCE, env=os.environ | {"CGO_ENABLED": "0"}, check=True, timeout=TIME_LIMIT)
    return path


def launch(preload: str) -> str:
    return f"{RELEASE}/rsrust run --library {preload} -- {program()}" if preload else program()


@contextmanager
def serving(preload: str, command: str, by_proxy: bool) -> Iterator[str]:
    """Yields the address for clients."""
    back, front = next(ports), next(ports)
    with ExitStack() as servers:
        servers.enter_context(background(f"{launch(preload)} {command} 127.0.0.1:{back}", "", back))
        if by_proxy:
            proxy = f"{launch(preload)} proxy 127.0.0.1:{front} 127.0.0.1:{back}"
            servers.enter_context(background(proxy, "", front))
        yield f"127.0.0.1:{front if by_proxy else back}"


def round_trip(preload: str, by_proxy: bool = False) -> Sample:
    count = 15_000 if by_proxy else 30_000 * more(preload, 5)
    with serving(preload, "echo", by_proxy) as address:
        report = run(f"{launch(preload)} ask {address} {count} 64")
    return Sample(number(r"([\d.]+) us", report), count)


def bulk(preload: str, by_proxy: bool = False) -> Sample:
    mebibytes = 2000 * (1 if by_proxy else more(preload, 5))
    with serving(preload, "sink", by_proxy) as address:
        report = run(f"{launch(preload)} flood {address} {mebibytes}")
    return Sample(number(r"([\d.]+) Gb/s", report), mebibytes)


def http(preload: str) -> Sample:
    port = next(ports)
    with background(f"{launch(preload)} http 127.0.0.1:{port} 600", "", port):
        report = run(f"wrk -t 1 -c 16 -d 1 http://127.0.0.1:{port}/", preload)
    return Sample(number(r"^Requests/sec: +([\d.]+)", report) / 1000, number(r"(\d+) requests", report))


BENCHMARKS = [
    Benchmark("Go, 64 B round trip", "us", round_trip, True),
    Benchmark("Go, bulk", "Gb/s", bulk, limit=partial(bare_ring, "bulk")),
    Benchmark("Go, net/http under wrk", "k/s", http),
]
