"""Sends the same requests with and without the proxy, and shows what came back."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import httpx
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from proxy.cli.demo.upstream import ARGUMENTS, CALL, faulty_upstream
from proxy.cli.serve import open_proxy
from proxy.settings import Settings
from proxy.wire import events, sse
from proxy.wire.codec import Json
from proxy.wire.errors import ApiError

_ASK = {"role": "user", "content": "Add milk to my notes."}


@dataclass
class Seen:
    """What a client got."""

    reply: httpx.Response

    def __post_init__(self) -> None:
        self.events = [events.parse(frame) for frame in sse.Framer().feed(self.reply.content)]
        self.text = self._joined(events.TEXT_DELTA)
        self.arguments = self._joined("response.function_call_arguments.delta")
        self.ending = next((event.type for event in self.events if event.type in events.TERMINAL), None)

    def _joined(self, kind: str) -> str:
        return "".join(event.delta for event in self.events if event.type == kind)

    def lines(self) -> list[str]:
        if self.reply.is_error:
            return [
                f"HTTP {self.reply.status_code}",
                ApiError.from_http(self.reply.status_code, self.reply.content).message,
            ]
        names = [event.item.get("name") for event in self.events if event.type == events.ITEM_ADDED and event.item]
        notes = {
            name: self.reply.headers.get(f"x-turnguard-{name}") for name in ("repairs", "attempts", "dropped-calls")
        }
        return [
            *([f"text: {self.text}"] if self.text else []),
            *(f"call: {name} {self.arguments}" for name in names if name),
            f"end: {self.ending or 'none, the stream just stops'}",
            *(f"{name}: {value}" for name, value in notes.items() if value not in (None, "1")),
        ]


def _got_the_call(seen: Seen) -> bool:
    return (seen.arguments, seen.text, seen.ending) == (ARGUMENTS, "", events.COMPLETED)


def _was_told_of_the_loss(seen: Seen) -> bool:
    return (
        not seen.arguments
        and CALL["name"] in seen.text
        and seen.reply.headers.get("x-turnguard-dropped-calls") == CALL["name"]
    )


@dataclass
class Fault:
    name: str
    title: str
    request: Json
    went_well: Callable[[Seen], bool]

    def send(self, client: httpx.Client, address: str) -> Seen:
        request = {"model": "gpt-5.4", "stream": True, "input": [_ASK], "metadata": {"fault": self.name}}
        return Seen(client.post(f"{address}/v1/responses", json=request | self.request))


FAULTS = (
    Fault("orphan", "A call in the history has no output", {"input": [_ASK, CALL, _ASK]}, _got_the_call),
    Fault("leak", "The model writes its call as text", {}, _got_the_call),
    Fault("cut", "The stream dies inside a call", {}, _got_the_call),
    Fault("limit", "The token limit cuts a call off", {"max_output_tokens": 16}, _was_told_of_the_loss),
)


@click.command()
def demo() -> None:
    """Show four faults with and without the proxy. Needs no key and no network."""
    os.environ["no_proxy"] = "*"
    columns = (Column(title, overflow="fold", ratio=2) for title in ("Without Turnguard", "With Turnguard"))
    table = Table(Column("Fault", ratio=1), *columns, box=box.ROUNDED, show_lines=True, expand=True)
    unguarded = []
    with (
        TemporaryDirectory() as folder,
        faulty_upstream() as direct,
        faulty_upstream() as behind,
        httpx.Client() as client,
    ):
        # Every setting is given, so that none comes from the user's environment.
        defaults = {name: field.default for name, field in Settings.model_fields.items()}
        own: Json = {"upstream": behind, "port": 0, "ledger": Path(folder, "turns.db")}
        proxy = open_proxy(Settings(_env_file=None, **defaults | own), lambda record: None)
        with proxy.in_background():
            for fault in FAULTS:
                without, guarded = fault.send(client, direct), fault.send(client, proxy.url)
                table.add_row(fault.title, _cell(fault, without), _cell(fault, guarded))
                if not fault.went_well(guarded):
                    unguarded.append(fault.name)
    console = Console()
    console.print(table, width=min(console.width, 120))
    if unguarded:
        sys.exit(f"These guards did not work: {', '.join(unguarded)}")


def _cell(fault: Fault, seen: Seen) -> Text:
    mark = Text("ok\n", "bold green") if fault.went_well(seen) else Text("broken\n", "bold red")
    return Text.assemble(mark, "\n".join(seen.lines()))
