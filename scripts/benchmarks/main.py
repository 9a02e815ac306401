"""Runs the benchmarks and prints their tables. Start it through scripts/bench."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import busy_host
import chart
import forecast
import go
import layout
import one_host
import resources
import shapes
import sweep
import two_hosts
import unix_sockets
from model import LIBRARY, Benchmark, Unavailable
from running import cpu_of_children, tcp_payload

GROUPS: dict[str, list[Benchmark]] = {
    "fast": one_host.FAST,
    "never-slower": one_host.NEVER_SLOWER,
    "busy": busy_host.BENCHMARKS,
    "shapes": shapes.BENCHMARKS,
    "unix": unix_sockets.BENCHMARKS,
    "go": go.BENCHMARKS,
    "scale": one_host.SCALE,
    "sweep": sweep.BENCHMARKS,
    "resources": [],
    "forecast": [],
    "layout": [],
    "rdma": two_hosts.BENCHMARKS,
}
OTHER_BUILD = ["Other build", "Gain over it"]


@dataclass
class Series:
    values: list[float] = field(default_factory=list)
    # For each unit of work.
    tcp_bytes: list[float] = field(default_factory=list)
    packets: list[float] = field(default_factory=list)
    cpu: list[float] = field(default_factory=list)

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
        for preload, series in (turn for turn in turns if turn[0] not in benchmark.cannot_run):
            before, cpu_before = counters(), cpu_of_children()
            sample = benchmark.measure(preload)
            series.cpu.append((cpu_of_children() - cpu_before) / sample.work)
            after = counters()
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


def cpu_ratio(benchmark: Benchmark, ours: Series, tcp: Series) -> str:
    """Of all the programs together, for each unit of work."""
    return figure(median(high / low for high, low in zip(ours.cpu, tcp.cpu))) if benchmark.has_traffic else ""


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
    limits = [benchmark.limit_name for benchmark in benchmarks if benchmark.limit]
    limit_headings = [limits[0], "Ratio to it"] if limits else []
    heading("Work", "TCP", "rsrust", "Gain", "CPU", "On the lane", *limit_headings, *OTHER_BUILD * len(builds))
    ratios = []
    for benchmark in benchmarks:
        preloads, name = ["", LIBRARY, *builds], f"{benchmark.name}, {benchmark.unit}"
        try:
            tcp, ours, *others, limit = measure(benchmark, preloads, rounds, lambda: (tcp_payload(), 0))
        except Unavailable as reason:
            row(name, f"not run: {reason}")
            continue
        ratio, share = gain(benchmark, ours, tcp), lane_share(benchmark, ours, tcp)
        cells = [name, tcp, ours, figure(ratio), cpu_ratio(benchmark, ours, tcp), share]
        limit_cells = [limit, figure(gain(benchmark, ours, limit))] if limits else []
        row(*cells, *limit_cells, *beside_others(benchmark, ours, others))
        if ratio and benchmark.has_traffic:
            ratios.append((benchmark.name, ratio))
    return ratios


def in_the_lab(benchmarks: list[Benchmark], rounds: int, builds: list[str]) -> None:
    rivals = ["librspreload", "Gain over it", "SMC-R", "Gain over it"]
    heading("Work", "TCP", "rsrust", "On the lane", *rivals, "Raw verbs", "Packets", *OTHER_BUILD * len(builds))
    for benchmark in benchmarks:
        preloads = ["", LIBRARY, two_hosts.STOCK, two_hosts.smc(), *builds]
        tcp, ours, stock, smc, *others, limit = measure(benchmark, preloads, rounds, two_hosts.counters)
        cells = [f"{benchmark.name}, {benchmark.unit}", tcp, ours, lane_share(benchmark, ours, tcp)]
        packets = ", ".join(f"{median(it.packets):.3g}" if it.packets else "-" for it in (ours, stock, smc))
        beside_rivals = beside_others(benchmark, ours, [stock, smc])
        row(*cells, *beside_rivals, limit, packets, *beside_others(benchmark, ours, others))


def library(path: str) -> str:
    """The dynamic linker would only warn of a missing one, and TCP would be measured in its place."""
    if not Path(path).is_file():
        raise argparse.ArgumentTypeError(f"no such library: {path}")
    return str(Path(path).resolve())


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench")
    parser.add_argument("groups", nargs="*", default=["fast", "never-slower", "busy", "shapes", "unix", "go", "scale"])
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
        elif group == "forecast":
            heading(*forecast.HEADINGS)
            for cells in forecast.rows(options.rounds):
                row(*cells)
        elif group == "layout":
            layout.write()
        elif chosen and group == "rdma":
            in_the_lab(chosen, options.rounds, options.against)
        elif chosen:
            ratios += on_one_host(chosen, options.rounds, options.against)
    if options.chart:
        options.chart.write_text(sweep.draw(dict(ratios)) if options.groups == ["sweep"] else chart.draw(ratios))


main()
