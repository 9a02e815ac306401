"""Servers that can also listen on a Unix socket, which a user on one host might choose instead."""

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import tools
from model import Benchmark, Sample
from running import background, number, ports, run, wait_until

HAPROXY = """
defaults
    mode http
    timeout connect 10s
    timeout client 10s
    timeout server 10s
listen front
    bind 127.0.0.1:{front}
    server nginx {back}
"""


def redis(preload: str, by_unix: bool) -> Sample:
    port, requests = next(ports), 100_000 * tools.more(preload, 5)
    with tempfile.TemporaryDirectory() as folder:
        with background(f"redis-server --port {port} --unixsocket {folder}/s --dir {folder}", preload, port):
            address = f"-s {folder}/s" if by_unix else f"-p {port}"
            report = run(f"redis-benchmark {address} -t get -c 16 -n {requests} --csv", preload)
    return Sample(number(r'^"GET","([\d.]+)"', report) / 1000, requests)


def postgresql(preload: str, by_unix: bool) -> Sample:
    programs, port = max(Path("/usr/lib/postgresql").glob("*/bin")), next(ports)
    # It refuses to run as root, and another user may be unable to reach the library.
    as_user = "setpriv --reuid=65534 --regid=65534 --clear-groups" if os.geteuid() == 0 else ""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        preload = preload and shutil.copy(preload, folder)
        Path(folder, "query").write_text("select 1;")
        run(f"{as_user} {programs}/initdb --no-sync --no-locale -A trust -U bench {folder}/data")
        with background(f"{as_user} {programs}/postgres -D {folder}/data -k {folder} -p {port}", preload, port):
            target = f"-h {folder if by_unix else '127.0.0.1'} -p {port} -U bench"
            wait_until(lambda: "ready" in Path(folder, "data/postmaster.pid").read_text())
            report = run(f"{programs}/pgbench {target} -n -c 4 -T 2 -M prepared -f {folder}/query postgres", preload)
    return Sample(number(r"^tps = ([\d.]+)", report) / 1000, number(r"processed: (\d+)", report))


def nginx(preload: str, by_unix: bool) -> Sample:
    """wrk has no Unix sockets, so the choice is for the hop from haproxy to nginx."""
    front, back = next(ports), next(ports)
    with tempfile.TemporaryDirectory() as folder:
        content = f"listen unix:{folder}/s; return 200 {'x' * 600};"
        Path(folder, "nginx").write_text(tools.nginx_configuration(back, content))
        backend = f"unix@{folder}/s" if by_unix else f"127.0.0.1:{back}"
        Path(folder, "haproxy").write_text(HAPROXY.format(front=front, back=backend))
        with background(f"nginx -e stderr -p {folder} -c nginx", preload, back):
            with background(f"haproxy -f {folder}/haproxy", preload, front):
                return tools.wrk(f"wrk -t 1 -c 16 -d 1 http://127.0.0.1:{front}/", preload)


def beside_unix(name: str, measure: Callable[[str, bool], Sample]) -> Benchmark:
    return Benchmark(
        name,
        "k/s",
        lambda preload: measure(preload, False),
        limit=lambda: measure("", True).value,
        limit_name="Unix sockets",
    )


BENCHMARKS = [
    beside_unix("Redis GET, 16 clients", redis),
    beside_unix("PostgreSQL, select 1, 4 clients", postgresql),
    beside_unix("nginx behind haproxy", nginx),
]
