"""What a server holds, and what a fork costs it, with more and more busy connections."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from model import LIBRARY
from running import number, run

COUNTS = [100, 1000, 10_000]
FIGURES = {
    "lanes": "On lanes",
    "memory": "Memory, KiB",
    "address_space": "Address space, MiB",
    "mappings": "Mappings",
    "descriptors": "Descriptors",
    "idle_fork": "fork and exec, ms",
    "busy_fork": "The same amid traffic",
}


def rows() -> Iterator[list[str]]:
    """A cell has our figure, and in brackets TCP's."""
    with tempfile.TemporaryDirectory() as folder:
        run(f"cc -O2 -Wall -Werror {Path(__file__).parent}/loads/crowd.c -o {folder}/crowd")
        for count in COUNTS:
            reports = [run(f"{folder}/crowd {count}", preload) for preload in (LIBRARY, "")]
            cells = ([number(rf"^{name} (\S+)", report) for report in reports] for name in FIGURES)
            yield [f"{count:,}", *(f"{ours:g} ({tcp:g})" for ours, tcp in cells)]
