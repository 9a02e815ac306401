"""Runs programs on this machine."""

import itertools
import os
import re
import resource
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from model import RELEASE

TIME_LIMIT = 120
LOADS = Path(__file__).parent / "loads"
ports = itertools.count(15000)
# Empty, except while a forecast is made.
settings: dict[str, str] = {}


def environment(preload: str) -> dict[str, str]:
    """Without the caller's own settings."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("RSRUST_")}
    return kept | settings | {"LD_PRELOAD": preload}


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


@cache
def compiled(load: str, options: str = "") -> str:
    """Builds a load that is written in C, and returns its path."""
    run(f"cc -O2 -Wall -Werror {options} {LOADS}/{load}.c -o {RELEASE}/load-{load}")
    return f"{RELEASE}/load-{load}"


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + TIME_LIMIT
    while not condition():
        if time.monotonic() > deadline:
            raise RuntimeError("a server did not get ready")
        time.sleep(0.01)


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


def cpu_of_children() -> float:
    """Of all the programs that have ended, in seconds."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def tcp_payload() -> float:
    """Bytes that the kernel has sent in this namespace, less 52 of headers a packet."""
    counters = run("nstat --ignore --noupdate --zeros IpExtOutOctets IpOutRequests")
    return number(r"OutOctets +(\d+)", counters) - 52 * number(r"OutRequests +(\d+)", counters)
