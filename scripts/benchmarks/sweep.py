"""nginx under wrk, for each number of requests a connection and each size of reply."""

import tempfile
from functools import partial
from pathlib import Path

import chart
import tools
from model import Benchmark, Sample
from running import background, ports

REQUESTS = [1, 4, 8, 12, 25, 100, 1000]
SIZES = {"100 B": 100, "1 kB": 1000, "20 kB": 20_000, "200 kB": 200_000, "1 MB": 1_000_000}


def serve(preload: str, requests: int, size: int) -> Sample:
    port = next(ports)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "page").write_bytes(bytes(size))
        content = f"root .; keepalive_requests {requests};"
        Path(folder, "conf").write_text(tools.nginx_configuration(port, content))
        with background(f"nginx -e stderr -p {folder} -c conf", preload, port):
            return tools.wrk(f"wrk -t 1 -c 16 -d 1 http://127.0.0.1:{port}/page", preload)


def draw(gains: dict[str, float]) -> str:
    lines = {name: [gains[f"{requests} x {name}"] for requests in REQUESTS] for name in SIZES}
    return chart.draw_lines(REQUESTS, lines)


BENCHMARKS = [
    Benchmark(f"{requests} x {name}", "k/s", partial(serve, requests=requests, size=size))
    for requests in REQUESTS
    for name, size in SIZES.items()
]
