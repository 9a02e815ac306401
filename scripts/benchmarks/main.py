"""Runs the benchmarks and prints their tables. Start it through scripts/bench."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import chart
import one_host
import two_hosts
from model import LIBRARY, Benchmark
from running import tcp_payload

GROUPS = {
    "fast": one_host.FAST,
    "never-slower": one_host.NEVER_SLOWER,
    "scale": one_host.SCALE,
    "rdma": two_hosts.BENCHMARKS,
}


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


def on_one_host(benchmarks: list[Benchmark], rounds: int) -> list[tuple[str, float]]:
    has_limits = any(benchmark.limit for benchmark in benchmarks)
    heading("Work", "TCP", "rsrust", "Gain", "On the lane", *["Bare ring"] * has_limits)
    ratios = []
    for benchmark in benchmarks:
        tcp, ours, limit = measure(benchmark, ["", LIBRARY], rounds, lambda: (tcp_payload(), 0))
        ratio, share = gain(benchmark, ours, tcp), lane_share(benchmark, ours, tcp)
        name = f"{benchmark.name}, {benchmark.unit}"
        row(name, tcp, ours, f"{ratio:.3g}" if ratio else "", share, *[limit] * has_limits)
        if ratio and benchmark.has_traffic:
            ratios.append((benchmark.name, ratio))
    return ratios


def in_the_lab(benchmarks: list[Benchmark], rounds: int) -> None:
    heading("Work", "TCP", "librspreload", "rsrust", "Gain", "On the lane", "Raw verbs", "Packets")
    for benchmark in benchmarks:
        preloads = ["", two_hosts.STOCK, LIBRARY]
        tcp, stock, ours, limit = measure(benchmark, preloads, rounds, two_hosts.counters)
        ratio, share = gain(benchmark, ours, stock) or 0, lane_share(benchmark, ours, tcp)
        packets = f"{median(ours.packets):.3g} against {median(stock.packets):.3g}"
        row(f"{benchmark.name}, {benchmark.unit}", tcp, stock, ours, f"{ratio:.3g}", share, limit, packets)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench")
    parser.add_argument("groups", nargs="*", default=["fast", "never-slower", "scale"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="")
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()
    if not set(options.groups) <= set(GROUPS):
        parser.error(f"the groups are {', '.join(GROUPS)}")
    ratios = []
    for group in options.groups:
        chosen = [benchmark for benchmark in GROUPS[group] if options.only in benchmark.name]
        if chosen and group == "rdma":
            in_the_lab(chosen, options.rounds)
        elif chosen:
            ratios += on_one_host(chosen, options.rounds)
    if options.chart:
        options.chart.write_text(chart.draw(ratios))


main()
