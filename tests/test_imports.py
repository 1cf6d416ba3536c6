"""The layering that docs/architecture.md describes."""

import ast
from pathlib import Path

import pytest

import proxy

ROOT = Path(proxy.__file__).parent
MAY_IMPORT = {
    "settings": set(),
    "wire": set(),
    "repair": {"wire"},
    "guard": {"wire"},
    "record": {"wire"},
    "upstream": {"wire"},
    "capture": {"wire", "upstream", "record"},
    "turn": {"capture", "wire", "repair", "guard", "record", "upstream"},
    "server": {"capture", "turn", "guard", "upstream", "record", "wire"},
    "cli": {"capture", "server", "upstream", "record", "wire"},
}
PURE = ("wire", "repair", "guard")
IO_AND_CLOCKS = {"asyncio", "time", "datetime", "os", "pathlib", "socket", "sqlite3", "logging", "random", "aiohttp"}


def imports_of(place):
    for path in [*ROOT.glob(f"{place}.py"), *ROOT.glob(f"{place}/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_every_place_is_in_the_table():
    assert {path.stem for path in ROOT.iterdir() if path.name[0] != "_" and path.name != "py.typed"} == set(MAY_IMPORT)


@pytest.mark.parametrize("place", MAY_IMPORT)
def test_place_imports_only_what_it_may(place):
    imported = {name[1] for name in imports_of(place) if name[0] == "proxy"}
    assert imported <= MAY_IMPORT[place] | {place, "settings"}


@pytest.mark.parametrize("place", PURE)
def test_place_does_no_io_and_reads_no_clock(place):
    assert not {name[0] for name in imports_of(place)} & IO_AND_CLOCKS
