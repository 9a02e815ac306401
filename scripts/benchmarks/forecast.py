"""What `observe` mode foretells for some of the benchmarks, beside what lanes then give."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import busy_host
import one_host
import running
import unix_sockets
from model import LIBRARY, Benchmark
from running import cpu_of_children, number

NAMES = ["iperf3", "Redis GET, 50 clients", "nginx under wrk", "PostgreSQL, select 1, 4 clients"]
NAMES += ["gRPC in Python, unary, 64 B"]
HEADINGS = ["Work", "Time in socket calls", "Forecast", "Measured"]


def time_share(benchmark: Benchmark) -> float:
    """Of all its processes together."""
    with tempfile.TemporaryDirectory() as folder:
        summary = Path(folder, "summary")
        summary.touch()
        for path, mode in ((summary, 0o666), (summary.parent, 0o711)):
            path.chmod(mode)
        running.settings.update(RSRUST_MODE="observe", RSRUST_SUMMARY=str(summary))
        try:
            benchmark.measure(LIBRARY)
        finally:
            running.settings.clear()
        latest = {number(r"board=(\d+)", line): line for line in summary.read_text().splitlines()}
    timed = [line for line in latest.values() if "time." in line]
    in_sockets, whole = (sum(number(rf"time\.{it}=(\d+)", line) for line in timed) for it in ("sockets", "all"))
    # As in the tools: a sample cannot tell a larger share from this one.
    return min(0.99, in_sockets / whole)


def cpu_for_work(benchmark: Benchmark, preload: str) -> float:
    before = cpu_of_children()
    work = benchmark.measure(preload).work
    return (cpu_of_children() - before) / work


def rows(rounds: int) -> Iterator[list[str]]:
    for benchmark in one_host.FAST + unix_sockets.BENCHMARKS + busy_host.BENCHMARKS:
        if benchmark.name in NAMES:
            share = time_share(benchmark)
            gain = median(cpu_for_work(benchmark, "") / cpu_for_work(benchmark, LIBRARY) for _ in range(rounds))
            yield [benchmark.name, f"{share:.0%}", f"{1 / (1 - share):.1f}", f"{gain:.1f}"]
