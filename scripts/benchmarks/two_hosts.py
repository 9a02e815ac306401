"""The benchmarks between the lab's hosts."""

import os
import shutil
import subprocess
from functools import cache, partial

from model import Benchmark, Sample
from running import LOADS, compiled, number, ports
from tools import RSTREAM

LAB = os.environ["RSRUST_LAB"]
STOCK = "/usr/lib/x86_64-linux-gnu/rsocket/librspreload.so"
SERVER = "192.0.2.1"


def on(host: str, command: str) -> str:
    return subprocess.run([LAB, "run", host, command], check=True, text=True, capture_output=True).stdout


def in_guests(load: str, options: str = "") -> str:
    """The guests would keep an older build in their caches, but not in the folder that they share."""
    shutil.copy(compiled(load, options), f"{os.environ['LAB_DIR']}/share/{load}")
    return f"/lab/{load}"


@cache
def smc() -> str:
    """Makes the kernel's SMC-R usable, and returns a preload that chooses it."""
    for host in "ab":
        on(host, f"python3 {LOADS}/smc_enterprise.py")
    return in_guests("smc", "-shared -fPIC")


def counters() -> tuple[float, float]:
    """TCP bytes with their headers, and RDMA packets, that both hosts have sent."""
    script = os.path.join(os.path.dirname(LAB), "lib/count-traffic.sh")
    rows = [on(host, f"bash {script}").split() for host in "ab"]
    return sum(float(row[0]) for row in rows), sum(float(row[1]) for row in rows)


def pair(preload: str, server: str, client: str, port: int) -> str:
    prefix = f"timeout 100 env LD_PRELOAD={preload}"
    listening = f"{{ ss -Hltn; rdma resource show cm_id; }} | grep -q 'LISTEN.*:{port} '"
    start = f"{prefix} {server} &>/dev/null & echo $!; until {listening}; do sleep 0.1; done"
    pid = on("a", start).strip()
    try:
        return on("b", f"{prefix} {client}")
    finally:
        on("a", f"kill {pid} 2>/dev/null; true")


def rstream(preload: str, count: int, iterations: int) -> Sample:
    port = next(ports)
    command = f"{RSTREAM} -C {count} -I {iterations} -p {port}"
    table = pair(preload, command, f"{command} -s {SERVER}", port)
    return Sample(number(r"([\d.]+)$", table), 2 * count * iterations)


def stream(preload: str) -> Sample:
    sample = rstream(preload, 10_000 if preload == STOCK else 100_000, 1)
    return Sample(1000 / sample.value, sample.work)


def iperf(preload: str) -> Sample:
    port = next(ports)
    report = pair(preload, f"iperf -s -p {port}", f"iperf -c {SERVER} -p {port} -t 5 -f b", port)
    return Sample(number(r"(\d+) bits/sec", report) / 1e6, number(r"(\d+) Bytes", report) / 65536)


def crowd(preload: str) -> Sample:
    port, program = next(ports), in_guests("shapes")
    report = pair(preload, f"{program} epoll {port}", f"{program} crowd {SERVER} {port} 500 5", port)
    # Each connection warms up with 40 round trips.
    return Sample(number(r"rate ([\d.]+)", report), 2 * (number(r"trips (\d+)", report) + 500 * 40))


def verbs(tool: str, options: str, column: int) -> float:
    port = next(ports)
    command = f"{tool} -F -p {port} {options}"
    table = pair("", command, f"{command} {SERVER}", port)
    return number(rf"^ *\d+ +\d+(?: +[\d.]+){{{column}}} +([\d.]+)", table)


BENCHMARKS = [
    Benchmark(
        "64 B latency",
        "us",
        partial(rstream, count=1, iterations=6000),
        lower_is_better=True,
        limit=partial(verbs, "ib_write_lat", "-s 64 -n 100", 2),
    ),
    Benchmark("64 B stream", "k/s", stream),
    Benchmark(
        "iperf",
        "Mb/s",
        iperf,
        limit=lambda: 1000 * verbs("ib_write_bw", "-s 65536 -n 400 --report_gbits", 1),
    ),
    Benchmark("500 connections, round trips", "1/s", crowd, cannot_run=(STOCK,)),
]
