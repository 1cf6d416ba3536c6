"""Counts the leak detector's alarms on real text: `python -m benchmarks.false_alarms [FOLDER…]`.

Each file is scanned whole, as if a model had written it as its answer with no fence around it, and again as a
call's arguments. Common tool names count as declared, and the proxy's own syntax as shown. With no folder it reads
this environment's installed packages.
"""

import sysconfig
import time
from collections.abc import Iterator
from pathlib import Path

import click

from proxy.guard.leaks.arguments import is_suspect
from proxy.guard.leaks.scanner import find_leak
from proxy.repair.wording import QUOTE_OPENINGS

SUFFIXES = {".md", ".rst", ".txt", ".py", ".pyi", ".js", ".mjs", ".ts", ".c", ".h", ".cpp", ".html", ".jinja"}
TOOL_NAMES = {
    *("bash", "shell", "exec", "exec_command", "python", "apply_patch", "read", "write", "edit", "grep", "glob", "ls"),
    *("Bash", "Read", "Write", "Edit", "read_file", "write_file", "edit_file", "task", "run", "fetch", "search"),
    *("web_search", "get_weather", "get_current_weather", "calculator", "add", "multiply"),
}
OWN_OPENINGS = (*QUOTE_OPENINGS, "[turnguard]")
MARKERS = ("to=", "<|", '"tool_uses"', "<tool_call>", "<function=", "<｜", "<arg_key>", "[TOOL_CALLS]", '{"name"')


def distinct_texts(folders: tuple[Path, ...]) -> Iterator[tuple[Path, str]]:
    seen = set()
    for path in (path for folder in folders for path in folder.rglob("*")):
        if (path.suffix in SUFFIXES or path.name == "METADATA") and path.is_file():
            text = path.read_text(errors="replace")
            if hash(text) not in seen:
                seen.add(hash(text))
                yield path, text


@click.command()
@click.argument("folders", nargs=-1, type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(folders: tuple[Path, ...]) -> None:
    files = size = with_markers = alarms = suspects = 0
    seconds = 0.0
    for path, text in distinct_texts(folders or (Path(sysconfig.get_path("purelib")),)):
        files += 1
        size += len(text.encode())
        with_markers += any(marker in text for marker in MARKERS)
        started = time.process_time()
        leak = find_leak(text, TOOL_NAMES, families=True, own=OWN_OPENINGS)
        seconds += time.process_time() - started
        if leak is not None:
            alarms += 1
            click.echo(f"alarm: {path}: {text[max(0, leak - 60) : leak + 80]!a}")
        if is_suspect(text):
            suspects += 1
            click.echo(f"suspect as arguments: {path}")
    click.echo(f"{files} files, {size / 1e6:.0f} MB, scanned at {size / 1e6 / seconds:.0f} MB/s")
    click.echo(f"{with_markers} hold a marker; {alarms} alarms; {suspects} suspect as arguments")


if __name__ == "__main__":
    main()
