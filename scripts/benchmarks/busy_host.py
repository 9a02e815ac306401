"""The benchmarks in which readers sleep, threads outnumber cores, or buffers run deep."""

import tempfile
from functools import partial
from pathlib import Path

import tools
from model import RELEASE, Benchmark, Sample
from running import LOADS, background, number, ports, run

TWO_CORES = "taskset -c 0,1"
# Debian's own, which has its gRPC.
PYTHON = "/usr/bin/python3"
HAPROXY = """
global
    nbthread 8
    maxconn 256
defaults
    mode http
    timeout connect 10s
    timeout client 10s
    timeout server 10s
frontend outside
    bind 127.0.0.1:{front}
    default_backend inside
backend inside
    server nginx 127.0.0.1:{back}
"""


def proxy_chain(preload: str) -> Sample:
    front, back = next(ports), next(ports)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "page").write_bytes(bytes(20_000))
        Path(folder, "nginx").write_text(tools.nginx_configuration(back, "root .; sendfile on; tcp_nopush on;"))
        Path(folder, "haproxy").write_text(HAPROXY.format(front=front, back=back))
        with background(f"{TWO_CORES} nginx -e stderr -p {folder} -c nginx", preload, back):
            with background(f"{TWO_CORES} haproxy -f {folder}/haproxy", preload, front):
                return tools.wrk(f"{TWO_CORES} wrk -t 4 -c 32 -d 2 http://127.0.0.1:{front}/page", preload)


def paced(preload: str, server: str, column: str) -> Sample:
    port, program = next(ports), f"{RELEASE}/examples/paced"
    with background(f"{program} {server} {port}", preload, port):
        return Sample(number(rf"{column} ([\d.]+)", run(f"{program} ask {port}", preload)))


def python_pair(preload: str, load: str, client: str) -> str:
    port, program = next(ports), f"{PYTHON} {LOADS / load}"
    with background(f"{program} serve {port}", preload, port):
        return run(f"{program} {client} {port}", preload)


def swap(preload: str) -> Sample:
    return Sample(number(r"ms ([\d.]+)", python_pair(preload, "swap.py", "ask")))


def grpc(preload: str, call: str) -> Sample:
    report = python_pair(preload, "grpc_echo.py", call)
    return Sample(number(r"rate ([\d.]+)", report) / 1000, number(r"replies (\d+)", report))


BENCHMARKS = [
    Benchmark("wrk, haproxy with 8 threads, nginx", "k/s", proxy_chain),
    Benchmark("A message every 10 ms to epoll, round trip", "us", lambda p: paced(p, "serve-epoll", "trip"), True),
    Benchmark("A message every 10 ms to epoll, CPU", "us", lambda p: paced(p, "serve-epoll", "cpu"), True),
    Benchmark("Both ends write 1.5 MB, then read", "ms", swap, True),
    Benchmark("Redis, 10,000 connections, all busy", "k/s", lambda p: tools.redis(p, 10_000, 600_000)),
    Benchmark("gRPC in Python, unary, 64 B", "k/s", partial(grpc, call="unary")),
    Benchmark("gRPC in Python, streaming, 256 KiB", "k/s", partial(grpc, call="stream")),
    Benchmark("iperf -n 10M", "Gb/s", partial(tools.iperf, amount="-n 10M")),
]
