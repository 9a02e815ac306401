"""What a server holds, and what a fork costs it, with more and more busy connections."""

from collections.abc import Iterator

from model import LIBRARY
from running import compiled, number, run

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
    for count in COUNTS:
        reports = [run(f"{compiled('crowd')} {count}", preload) for preload in (LIBRARY, "")]
        cells = ([number(rf"^{name} (\S+)", report) for report in reports] for name in FIGURES)
        yield [f"{count:,}", *(f"{ours:g} ({tcp:g})" for ours, tcp in cells)]
