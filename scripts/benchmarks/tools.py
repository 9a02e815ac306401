"""The stock tools, as measurements on loopback. `pin` goes in front of both programs."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from model import RELEASE, Sample
from running import background, number, ports, run

RSTREAM = "/usr/bin/rstream -T s -T b -S 64"
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
    access_log off; keepalive_requests 100000000;
    client_body_temp_path .; fastcgi_temp_path .; proxy_temp_path .;
    scgi_temp_path .; uwsgi_temp_path .;
    server { listen 127.0.0.1:PORT; CONTENT }
}
"""


def more(preload: str, factor: int) -> int:
    """A faster contender gets more work, so that each run lasts long enough."""
    return factor if preload else 1


def rstream(preload: str, count: int, iterations: int, pin: str = "") -> Sample:
    """Microseconds a transfer."""
    port = next(ports)
    command = f"{pin} {RSTREAM} -C {count} -I {iterations} -p {port}"
    with background(command, preload, port):
        table = run(f"{command} -s 127.0.0.1", preload)
    # The Gb/sec column has more digits than the last one when transfers are very short.
    rate, time = number(r"([\d.]+) +[\d.]+$", table), number(r"([\d.]+)$", table)
    return Sample(64 * 8 / rate / 1000 if rate > time else time, count * iterations)


def latency(preload: str, pin: str = "") -> Sample:
    return rstream(preload, 1, 30_000 * more(preload, 10), pin)


def message_rate(preload: str, pin: str = "") -> Sample:
    sample = rstream(preload, 200_000 * more(preload, 20), 1, pin)
    return Sample(1 / sample.value, sample.work)


def iperf(preload: str, amount: str = "-t 1") -> Sample:
    port = next(ports)
    with background(f"iperf -s -p {port}", preload, port):
        report = run(f"iperf -c 127.0.0.1 -p {port} {amount} -f b", preload)
    return Sample(number(r"(\d+) bits/sec", report) / 1e9, number(r"(\d+) Bytes", report))


def iperf3(preload: str, pin: str = "", plain: Literal["", "server", "client"] = "") -> Sample:
    """A plain end is the receiver."""
    port, direction = next(ports), "--reverse" if plain == "client" else ""
    with background(f"{pin} iperf3 -s -p {port}", "" if plain == "server" else preload, port):
        client = f"{pin} iperf3 -c 127.0.0.1 -p {port} -t 1 --json {direction}"
        report = run(client, "" if plain == "client" else preload)
    received = json.loads(report)["end"]["sum_received"]
    return Sample(received["bits_per_second"] / 1e9, received["bytes"])


@contextmanager
def redis_server(preload: str) -> Iterator[tuple[int, int]]:
    """Yields its port and its process id."""
    port = next(ports)
    with tempfile.TemporaryDirectory() as folder:
        server = f"redis-server --port {port} --maxclients 11000 --dir {folder}"
        with background(server, preload, port) as pid:
            yield port, pid


def redis_load(port: int, preload: str, clients: int, requests: int) -> Sample:
    report = run(f"redis-benchmark -p {port} -t get -c {clients} -n {requests} --csv", preload)
    return Sample(number(r'^"GET","([\d.]+)"', report) / 1000, requests)


def redis(preload: str, clients: int, requests: int, plain_client: bool = False) -> Sample:
    with redis_server(preload) as (port, _):
        return redis_load(port, "" if plain_client else preload, clients, requests)


def nginx_configuration(port: int, content: str) -> str:
    return NGINX.replace("PORT", str(port)).replace("CONTENT", content)


def wrk(command: str, preload: str) -> Sample:
    report = run(command, preload)
    if "Non-2xx" in report:
        raise RuntimeError(f"requests failed:\n{report}")
    return Sample(number(r"^Requests/sec: +([\d.]+)", report) / 1000, number(r"(\d+) requests", report))


def nginx(preload: str, connection: str = "keep-alive") -> Sample:
    port = next(ports)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "conf").write_text(nginx_configuration(port, f"return 200 {'x' * 600};"))
        with background(f"nginx -e stderr -p {folder} -c conf", preload, port):
            Path(folder, "header.lua").write_text(f'wrk.headers["Connection"] = "{connection}"')
            return wrk(f"wrk -t 1 -c 16 -d 1 -s {folder}/header.lua http://127.0.0.1:{port}/", preload)


def bare_ring(test: str) -> float:
    return float(run(f"{RELEASE}/examples/bare_ring {test}"))
