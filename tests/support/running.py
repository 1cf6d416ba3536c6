"""The proxy as a process, and a client for it."""

import itertools
import json
import os
import re
import signal
import subprocess
import sys
import time
from functools import cached_property

import httpx

from tests.support.forked import ForkedTurnguard, run_turnguard
from tests.support.promises import Seen
from tests.support.script import request

TURNGUARD = [sys.executable, "-m", "proxy"]
KEY = "sk-test-never-stored"
_key_numbers = itertools.count()
# Without its bytecode, each start would compile the whole package again.
_LEFT_OUT = re.compile(r"turnguard|openai|codex|.*_proxy|PYTHONDONTWRITEBYTECODE", re.IGNORECASE)
_READ_ON_LOADING = ("MALLOC_", "LD_", "PYTHON")
_COUNTING = """
import asyncio, gc, runpy, signal, sys
def count(*_):
    requests = sum(type(each).__module__ == "proxy.wire.request" and hasattr(each, "body") for each in gc.get_objects())
    print("tasks", len(asyncio.all_tasks()), "requests", requests, file=sys.__stderr__)
signal.signal(signal.SIGUSR1, count)
sys.argv = ["turnguard", "serve"]
runpy.run_module("proxy", run_name="__main__")
"""
COUNTING = [sys.executable, "-c", _COUNTING]
"""A launcher for a proxy that `count_in` can ask."""


def clean_environment(**variables):
    """Nothing of the caller's that could send a request anywhere but to loopback."""
    kept = {name: value for name, value in os.environ.items() if not _LEFT_OUT.match(name)}
    return kept | {name: str(value) for name, value in variables.items()}


def wait_for(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def count_in(proxy, what):
    logged = len(proxy.log)
    proxy.process.send_signal(signal.SIGUSR1)
    return int(wait_for(lambda: re.search(rf"{what} (\d+)\s", proxy.log[logged:]))[1])


class Answer(Seen):
    def __init__(self, response, on_data=None):
        self.status, self.headers, self.dropped = response.status_code, response.headers, False
        raw = bytearray()
        try:
            for chunk in response.iter_raw():
                raw += chunk
                if on_data:
                    on_data(raw)
        except (httpx.RemoteProtocolError, httpx.ReadError):
            self.dropped = True
        super().__init__(bytes(raw))

    @cached_property
    def json(self):
        return json.loads(self.raw)

    @property
    def record(self):
        (record,) = self.records
        return record

    def told(self, name):
        return self.headers.get(f"x-turnguard-{name}")


class RunningProxy:
    def __init__(self, folder, upstream, environment=None, launcher=(), arguments=(), **settings):
        self.folder = folder
        settings = {"upstream": upstream, "port": 0, "ledger": folder / "turns.db"} | settings
        variables = {f"TURNGUARD_{name.upper()}": value for name, value in settings.items()}
        self.environment = clean_environment(**variables, **(environment or {}))
        self._arguments = ["serve", *arguments]
        self._launcher = launcher
        self._may_fork = not launcher and not any(name.startswith(_READ_ON_LOADING) for name in environment or {})
        self.key = KEY
        self.start()

    def start(self):
        with (self.folder / "log").open("wb") as log:
            if self._may_fork:
                self.process = ForkedTurnguard(self._arguments, self.environment, self.folder, stderr=log.name)
            else:
                command = [*self._launcher, *TURNGUARD, *self._arguments]
                self.process = subprocess.Popen(command, env=self.environment, cwd=self.folder, stderr=log)
        started = wait_for(lambda: re.search(r"BASE_URL=(http://[\d.]+:(\d+))", self.log) or self.process.poll())
        assert self.process.poll() is None, self.log
        self.address, self.port, self.url = started[1], int(started[2]), f"{started[1]}/v1"
        headers = {"authorization": f"Bearer {self.key}"}
        limits = httpx.Limits(max_connections=None)
        self.client = httpx.Client(
            base_url=self.address, headers=headers, timeout=30, trust_env=False, limits=limits, verify=False
        )
        self.client.get("/_turnguard/health").raise_for_status()

    def take_a_new_key(self):
        """The proxy remembers repairs and outages for each key, so this makes it meet a stranger."""
        self.key = f"{KEY}-{next(_key_numbers)}"
        self.client.headers["authorization"] = f"Bearer {self.key}"

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.client.close()

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def send(self, method, path, on_data=None, **options):
        with self.client.stream(method, path, **options) as response:
            return Answer(response, on_data)

    def turn(self, *history, headers=None, on_data=None, **fields):
        body = json.dumps(request(*history, **fields))
        return self.send("POST", "/v1/responses", on_data, content=body, headers=headers)

    def records(self, limit=100):
        return self.client.get("/_turnguard/turns", params={"limit": limit}).json()["data"]

    def record_of(self, answer):
        return self.client.get(f"/_turnguard/turns/{answer.told('id')}").raise_for_status().json()

    def command(self, *arguments):
        return run_turnguard(arguments, self.environment, self.folder)
