"""A throwaway PostgreSQL on loopback, which a test can stop, freeze and start again."""

import glob
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg
import pytest

from tests.support.running import wait_for

PASSWORD = "never-shown-4c1f"
_NOBODY = 65534


def program(name, also_in=()):
    """Skips the test if the program is not installed. `.ci/run` installs them all, and so allows no such skip."""
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *also_in]))
    if not found:
        (pytest.fail if os.environ.get("NEED_ALL_PROGRAMS") else pytest.skip)(f"{name} is not installed")
    return found


class Postgres:
    def __init__(self):
        self._programs = Path(program("initdb", glob.glob("/usr/lib/postgresql/*/bin"))).resolve().parent
        self._folder = Path(tempfile.mkdtemp())
        self._launcher = _not_as_root(self._folder)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        (self._folder / "password").write_text(PASSWORD)
        options = ["--no-sync", "--encoding=UTF8", "--locale=C", "--auth=scram-sha-256", "--pwfile=password"]
        assert self._run("initdb", "--username=turnguard", *options, "data").wait() == 0, self._log
        self.start()

    def url(self, database="postgres"):
        return f"postgresql://turnguard:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self, encoding="UTF8"):
        name = f"ledger_{secrets.token_hex(4)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
        return self.url(name)

    def empty_database(self):
        """The same one each time, since making and removing a database copies hundreds of files."""
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        return self.url()

    def start(self):
        self._process = self._run("postgres", "-D", "data", "-F", "-k", "", "-h", "127.0.0.1", "-p", str(self.port))
        wait_for(self._answers)

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait()

    def remove(self):
        self.stop()
        shutil.rmtree(self._folder)

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def frozen(self):
        """Its connections stay open, and nothing answers on them."""
        server = psutil.Process(self._process.pid)
        server.suspend()
        children = server.children()
        try:
            _signal(children, signal.SIGSTOP)
            yield
        finally:
            _signal([*children, server], signal.SIGCONT)

    @property
    def _log(self):
        return (self._folder / "log").read_text()

    def _run(self, name, *arguments):
        with (self._folder / "log").open("ab") as log:
            command = [*self._launcher, self._programs / name, *arguments]
            return subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)

    def _answers(self):
        assert self._process.poll() is None, self._log
        with suppress(psycopg.OperationalError), psycopg.connect(self.url()):
            return True


def _signal(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def _not_as_root(folder):
    """PostgreSQL refuses to run as root. Returns what to put before its command."""
    if os.geteuid():
        return []
    try:
        os.chown(folder, _NOBODY, _NOBODY)
    except OSError:  # under `.ci/isolated` root is the only user, so a nested namespace gives it another number
        return ["unshare", f"--map-user={_NOBODY}", f"--map-group={_NOBODY}"]
    return ["setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups"]
