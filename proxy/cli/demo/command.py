"""Sends the same requests with and without the proxy, and shows what came back."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import httpx
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from proxy.cli.demo.upstream import ARGUMENTS, CALL, PREAMBLE, faulty_upstream
from proxy.cli.serve import open_proxy
from proxy.record.record import read_record
from proxy.record.story import summary
from proxy.settings import Settings
from proxy.wire import events, sse
from proxy.wire.codec import Json
from proxy.wire.errors import ApiError

_RECORD = b": turnguard "
_ASK = {"role": "user", "content": "Add milk to my notes."}


@dataclass
class Seen:
    """What a client got."""

    reply: httpx.Response

    def __post_init__(self) -> None:
        self.events = [events.from_sse(frame) for frame in sse.Framer().feed(self.reply.content)]
        self.texts = self._deltas(events.TEXT_DELTA)
        self.arguments = "".join(self._deltas("response.function_call_arguments.delta"))
        self.ending = next((event.type for event in self.events if event.type in events.TERMINAL), None)
        self.got_the_call = (self.arguments, set(self.texts), self.ending) == (ARGUMENTS, {PREAMBLE}, events.COMPLETED)

    def _deltas(self, kind: str) -> list[str]:
        return [event.delta for event in self.events if event.type == kind and event.delta]

    def lines(self) -> list[str]:
        if self.reply.is_error:
            return [
                f"HTTP {self.reply.status_code}",
                ApiError.from_http(self.reply.status_code, self.reply.content).message,
            ]
        names = [event.item.get("name") for event in self.events if event.type == events.ITEM_ADDED and event.item]
        comments = (line for line in self.reply.content.splitlines() if line.startswith(_RECORD))
        return [
            *(f"text: {text}" for text in self.texts),
            *(f"call: {name} {self.arguments}" for name in names if name),
            f"end: {self.ending or 'none, the stream just stops'}",
            *(summary(read_record(line.removeprefix(_RECORD))) for line in comments),
        ]


@dataclass
class Fault:
    name: str
    title: str
    request: Json

    def send(self, client: httpx.Client, address: str) -> Seen:
        request = {"model": "gpt-5.4", "stream": True, "input": [_ASK], "metadata": {"fault": self.name}}
        return Seen(client.post(f"{address}/v1/responses", json=request | self.request))


FAULTS = (
    Fault("orphan", "A call in the history has no output", {"input": [_ASK, CALL, _ASK]}),
    Fault("leak", "The model writes its call as text", {}),
    Fault("cut", "The stream dies inside a call", {}),
    Fault("limit", "The token limit cuts a call off", {"max_output_tokens": 16}),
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
                table.add_row(fault.title, _cell(without), _cell(guarded))
                if not guarded.got_the_call:
                    unguarded.append(fault.name)
    console = Console()
    console.print(table, width=min(console.width, 120))
    if unguarded:
        sys.exit(f"These guards did not work: {', '.join(unguarded)}")


def _cell(seen: Seen) -> Text:
    mark = Text("ok\n", "bold green") if seen.got_the_call else Text("broken\n", "bold red")
    return Text.assemble(mark, "\n".join(seen.lines()))
