"""Lists the library's functions that common loads run, so that the linker can put them together.

Spread among the rest, they cost a process that starts, forks or wakes with cold caches a page fault
or a TLB miss for most of them.
"""

import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import tools
from model import LIBRARY
from running import background, compiled, ports, run

SCRIPT = Path(__file__).parents[2] / "src/preload/layout.ld"
# A function that is called this often is on the path of every request.
OFTEN = 100
# A pattern that fits more functions than this goes last.
FEW = 4
HEAD = """\
/* Made by `scripts/bench layout`. A line that no longer fits a function does no harm. */
SECTIONS {
.text : {
"""
TAIL = """\
*(.text .text.*)
}
} INSERT AFTER .init;
"""


def loads(folder: Path) -> Iterator[tuple[str, int, str]]:
    """Each is a server, its port and a client. Those with the coldest caches come first."""
    port, shapes = next(ports), compiled("shapes")
    yield f"{shapes} epoll {port}", port, f"{shapes} paced 127.0.0.1 {port} 100"
    port = next(ports)
    yield f"{shapes} prefork {port} 2", port, f"{shapes} crowd 127.0.0.1 {port} 2 1"
    for requests in [1, 12, 1000]:
        port = next(ports)
        (folder / "page").write_bytes(bytes(1000))
        (folder / "conf").write_text(tools.nginx_configuration(port, f"root .; keepalive_requests {requests};"))
        yield f"nginx -e stderr -p {folder} -c conf", port, f"wrk -t 1 -c 4 -d 3 http://127.0.0.1:{port}/page"
    port = next(ports)
    yield f"redis-server --port {port} --dir {folder}", port, f"redis-benchmark -p {port} -t get -c 4 -n 5000"


def calls_in(profile: Path) -> Counter[str]:
    calls: Counter[str] = Counter()
    in_library, callee, own = False, "", set()
    for line in profile.read_text().splitlines():
        key, _, value = line.partition("=")
        if key == "ob":
            in_library = value == LIBRARY
        elif key == "fn" and in_library:
            own.add(value)
        elif key == "cfn":
            callee = value
        elif key == "calls":
            calls[callee] += int(value.split()[0])
    return Counter({name: calls[name] for name in sorted(own)})


def pattern(symbol: str) -> str:
    """Leaves out the hashes, which change from build to build."""
    return re.sub(r"(?<=17h)[0-9a-f]{16}E.*|(?<=Cs)[0-9A-Za-z]{10,11}(?=_)|\.llvm\..*", "*", symbol)


def write() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def profiled(turn: int) -> str:
            options = "--demangle=no --compress-strings=no --separate-recs=1"
            return f"valgrind --tool=callgrind {options} --callgrind-out-file={folder}/profile.{turn}.%p"

        run(f"{profiled(0)} /bin/true", LIBRARY)
        for turn, (server, port, client) in enumerate(loads(folder), 1):
            with background(f"{profiled(turn)} {server}", LIBRARY, port):
                run(f"{profiled(turn)} {client}", LIBRARY)
        start_up, *others = map(calls_in, sorted(folder.glob("profile.*")))
    if not start_up:
        raise SystemExit(f"callgrind saw no function of {LIBRARY}")
    often = [name for calls in others for name in calls if calls[name] >= OFTEN]
    symbols = [*start_up, *often, *(name for calls in others for name in calls)]
    patterns = dict.fromkeys(pattern(symbol) for symbol in symbols if not symbol.startswith("0x"))
    # A generic function's name fits all its copies, most of which are not run.
    copies = Counter(map(pattern, run(f"nm --just-symbols {LIBRARY}").split()))
    lines = [f"*(.text*.{it})\n" for it in sorted(patterns, key=lambda it: copies[it] > FEW)]
    SCRIPT.write_text(HEAD + "".join(lines) + TAIL)
