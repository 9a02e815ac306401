"""Runs the benchmarks and prints their tables. Start it through scripts/bench."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import busy_host
import chart
import go
import one_host
import resources
import sweep
import two_hosts
from model import LIBRARY, Benchmark
from running import tcp_payload

GROUPS: dict[str, list[Benchmark]] = {
    "fast": one_host.FAST,
    "never-slower": one_host.NEVER_SLOWER,
    "busy": busy_host.BENCHMARKS,
    "go": go.BENCHMARKS,
    "scale": one_host.SCALE,
    "sweep": sweep.BENCHMARKS,
    "resources": [],
    "rdma": two_hosts.BENCHMARKS,
}
OTHER_BUILD = ["Other build", "Gain over it"]


@dataclass
class Series:
    values: list[float] = field(default_factory=list)
    # For each unit of work.
    tcp_bytes: list[float] = field(default_factory=list)
    packets: list[float] = field(default_factory=list)

    def __str__(self) -> str:
        if not self.values:
            return ""
        return f"{short(median(self.values))} ({short(min(self.values))}-{short(max(self.values))})"


def short(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def measure(
    benchmark: Benchmark, preloads: list[str], rounds: int, counters: Callable[[], tuple[float, float]]
) -> list[Series]:
    """One series for each preload, then one for the limit."""
    results = [Series() for _ in range(len(preloads) + 1)]
    turns = list(zip(preloads, results))
    for _ in range(rounds):
        turns.reverse()
        for preload, series in turns:
            before, sample, after = counters(), benchmark.measure(preload), counters()
            series.values.append(sample.value)
            series.tcp_bytes.append((after[0] - before[0]) / sample.work)
            series.packets.append((after[1] - before[1]) / sample.work)
        if benchmark.limit:
            results[-1].values.append(benchmark.limit())
    return results


def gain(benchmark: Benchmark, ours: Series, theirs: Series) -> float | None:
    """The median of each round's ratio, which a machine's changing speed disturbs least."""
    better, worse = (theirs, ours) if benchmark.lower_is_better else (ours, theirs)
    ratios = [high / low for high, low in zip(better.values, worse.values) if high and low]
    return median(ratios) if len(ratios) == len(ours.values) else None


def lane_share(benchmark: Benchmark, ours: Series, tcp: Series) -> str:
    if not benchmark.has_traffic:
        return ""
    return f"{max(0, 1 - median(ours.tcp_bytes) / median(tcp.tcp_bytes)):.1%}"


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def figure(ratio: float | None) -> str:
    return f"{ratio:.3g}" if ratio else ""


def beside_others(benchmark: Benchmark, ours: Series, others: list[Series]) -> list[object]:
    """The cells under OTHER_BUILD, for each other build."""
    return [cell for other in others for cell in (other, figure(gain(benchmark, ours, other)))]


def on_one_host(benchmarks: list[Benchmark], rounds: int, builds: list[str]) -> list[tuple[str, float]]:
    has_limits = any(benchmark.limit for benchmark in benchmarks)
    limit_headings = ["Bare ring", "Share of it"] * has_limits
    heading("Work", "TCP", "rsrust", "Gain", "On the lane", *limit_headings, *OTHER_BUILD * len(builds))
    ratios = []
    for benchmark in benchmarks:
        preloads = ["", LIBRARY, *builds]
        tcp, ours, *others, limit = measure(benchmark, preloads, rounds, lambda: (tcp_payload(), 0))
        ratio, share = gain(benchmark, ours, tcp), lane_share(benchmark, ours, tcp)
        cells = [f"{benchmark.name}, {benchmark.unit}", tcp, ours, figure(ratio), share]
        limit_cells = [limit, figure(gain(benchmark, ours, limit))] * has_limits
        row(*cells, *limit_cells, *beside_others(benchmark, ours, others))
        if ratio and benchmark.has_traffic:
            ratios.append((benchmark.name, ratio))
    return ratios


def in_the_lab(benchmarks: list[Benchmark], rounds: int, builds: list[str]) -> None:
    headings = ["Work", "TCP", "librspreload", "rsrust", "Gain", "On the lane", "Raw verbs", "Packets"]
    heading(*headings, *OTHER_BUILD * len(builds))
    for benchmark in benchmarks:
        preloads = ["", two_hosts.STOCK, LIBRARY, *builds]
        tcp, stock, ours, *others, limit = measure(benchmark, preloads, rounds, two_hosts.counters)
        ratio, share = gain(benchmark, ours, stock), lane_share(benchmark, ours, tcp)
        packets = f"{median(ours.packets):.3g} against {median(stock.packets):.3g}"
        cells = [f"{benchmark.name}, {benchmark.unit}", tcp, stock, ours, figure(ratio), share, limit, packets]
        row(*cells, *beside_others(benchmark, ours, others))


def library(path: str) -> str:
    """The dynamic linker would only warn of a missing one, and TCP would be measured in its place."""
    if not Path(path).is_file():
        raise argparse.ArgumentTypeError(f"no such library: {path}")
    return str(Path(path).resolve())


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench")
    parser.add_argument("groups", nargs="*", default=["fast", "never-slower", "busy", "go", "scale"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="")
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--against", type=library, action="append", default=[])
    options = parser.parse_args()
    if not set(options.groups) <= set(GROUPS):
        parser.error(f"the groups are {', '.join(GROUPS)}")
    ratios = []
    for group in options.groups:
        chosen = [benchmark for benchmark in GROUPS[group] if options.only in benchmark.name]
        if group == "resources":
            heading("Connections", *resources.FIGURES.values())
            for cells in resources.rows():
                row(*cells)
        elif chosen and group == "rdma":
            in_the_lab(chosen, options.rounds, options.against)
        elif chosen:
            ratios += on_one_host(chosen, options.rounds, options.against)
    if options.chart:
        options.chart.write_text(chart.draw(ratios))


main()
