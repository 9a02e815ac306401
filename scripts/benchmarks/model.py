"""What a benchmark is."""

import os
from collections.abc import Callable
from dataclasses import dataclass

RELEASE = os.environ["RSRUST_RELEASE"]
LIBRARY = f"{RELEASE}/librsrust.so"


@dataclass(frozen=True)
class Sample:
    value: float
    # Requests or bytes, so that runs of different length can be compared.
    work: float = 1


# Takes the library to preload, which may be empty.
Measure = Callable[[str], Sample]


@dataclass(frozen=True)
class Benchmark:
    name: str
    unit: str
    measure: Measure
    lower_is_better: bool = False
    # The same work with nothing in the way: a bare ring or raw verbs. Or on another kind of socket.
    limit: Callable[[], float] | None = None
    limit_name: str = "Bare ring"
    has_traffic: bool = True
    # Preloads that lack what the work needs.
    cannot_run: tuple[str, ...] = ()


class Unavailable(Exception):
    """This machine lacks something that the benchmark needs."""
