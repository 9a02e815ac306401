"""Checks that the crates import only those below them, and that no three modules import in a circle."""

import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[2] / "src"
# From the top, as in docs/architecture.md.
LAYERS = ["preload", "go", "process", "readiness", "registry", "socket", "lanes", "os", "fabrics", "protocol", "support"]

Module = tuple[str, ...]
Graph = dict[Module, set[Module]]


def upward_dependencies() -> Iterator[str]:
    workspace = tomllib.loads((SOURCES.parent / "Cargo.toml").read_text())["workspace"]["dependencies"]
    layer_of = {name: Path(it["path"]).parts[1] for name, it in workspace.items() if "path" in it}
    for manifest in SOURCES.glob("**/Cargo.toml"):
        layer = manifest.relative_to(SOURCES).parts[0]
        for name in tomllib.loads(manifest.read_text()).get("dependencies", {}):
            if layer in LAYERS and name in layer_of and LAYERS.index(layer_of[name]) < LAYERS.index(layer):
                yield f"{manifest} depends on {name}, which is above it"


def paths(code: str) -> Iterator[list[str]]:
    """Every path that begins with crate, super or self, with braces multiplied out."""
    code = re.sub(r"//.*|pub\((super|crate|in [\w:]+)\)", "", code.split("#[cfg(test)]\nmod tests {")[0])
    for prefix, names in re.findall(r"\b((?:crate|super|self)(?:::\w+)*)(?:::\{([^;]*)\};)?", code):
        for name in names.split(","):
            yield prefix.split("::") + re.findall(r"\w+", name)[:2]


def imports(crate: Path) -> Graph:
    files = [it for it in crate.rglob("*.rs") if not {"tests", "fuzz", "target"} & set(it.parts)]
    ends = ("mod", "lib", "main")
    names = [tuple(part for part in it.relative_to(crate).with_suffix("").parts if part not in ends) for it in files]
    code = {name: file.read_text() for name, file in zip(names, files)}

    def resolve(module: Module, path: list[str]) -> Module:
        for name in path:
            if name in ("crate", "super", "self"):
                module = {"crate": (), "super": module[:-1], "self": module}[name]
            elif (*module, name) in code:
                module = (*module, name)
            else:
                export = re.search(rf"pub\S* use (?:self::)?(\w+)::[^;]*\b{name}\b", code.get(module, ""))
                return (*module, export[1]) if export and (*module, export[1]) in code else module
        return module

    def is_inside(inner: Module, outer: Module) -> bool:
        return inner[: len(outer)] == outer

    # A module holds its children, so only siblings can be said to import each other.
    graph: Graph = {module: set() for module in code}
    for module, text in code.items():
        for target in (resolve(module, path) for path in paths(text)):
            if not is_inside(target, module) and not is_inside(module, target):
                depth = next(at for at, pair in enumerate(zip(module, target)) if pair[0] != pair[1]) + 1
                graph.setdefault(module[:depth], set()).add(target[:depth])
    return graph


def circles(graph: Graph) -> set[frozenset[Module]]:
    def reached(start: Module) -> set[Module]:
        found: set[Module] = set()
        left = [start]
        while left:
            fresh = graph.get(left.pop(), set()) - found
            found |= fresh
            left += fresh
        return found

    reach = {module: reached(module) for module in graph}
    groups = (frozenset(it for it in reach[module] if module in reach.get(it, ())) for module in graph)
    return {group for group in groups if len(group) >= 3}


def main() -> None:
    problems = list(upward_dependencies())
    for crate in (manifest.parent for manifest in SOURCES.glob("**/Cargo.toml")):
        for circle in circles(imports(crate)):
            problems.append(f"a circle in {crate}: {', '.join(sorted('::'.join(it) for it in circle))}")
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
