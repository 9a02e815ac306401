"""Runs programs on this machine."""

import itertools
import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

TIME_LIMIT = 120
ports = itertools.count(15000)


def environment(preload: str) -> dict[str, str]:
    """Default settings only."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("RSRUST_")}
    return kept | {"LD_PRELOAD": preload}


def run(command: str, preload: str = "") -> str:
    return subprocess.run(
        command.split(),
        env=environment(preload),
        check=True,
        text=True,
        timeout=TIME_LIMIT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ).stdout


@contextmanager
def background(command: str, preload: str, port: int | None = None) -> Iterator[int]:
    """Yields the process id, once the command listens on `port`."""
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(command.split(), env=environment(preload), stdout=quiet, stderr=quiet)
    try:
        deadline = time.monotonic() + TIME_LIMIT
        while port and not run(f"ss -Hltn sport = :{port}"):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"it did not listen: {command}")
            time.sleep(0.01)
        yield process.pid
    finally:
        process.terminate()
        process.wait()


def number(pattern: str, text: str) -> float:
    """The group of the last match."""
    found = re.findall(pattern, text, re.MULTILINE)
    if not found:
        raise RuntimeError(f"no {pattern!r} in:\n{text}")
    return float(found[-1])


def cpu_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def tcp_payload() -> float:
    """Bytes that the kernel has sent in this namespace, less 52 of headers a packet."""
    counters = run("nstat --ignore --noupdate --zeros IpExtOutOctets IpOutRequests")
    return number(r"OutOctets +(\d+)", counters) - 52 * number(r"OutRequests +(\d+)", counters)
