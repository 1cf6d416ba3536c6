"""Starts the `turnguard` command quickly, by forking a process that has imported it already."""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_context = multiprocessing.get_context("forkserver")
# A child first imports the parent's main module, which is pytest's. FastAPI and uvicorn import the last two late.
_context.set_forkserver_preload(["pytest", "proxy.cli.main", "proxy.server.runner", "pydantic.v1", "uvloop"])


def _become_turnguard(arguments, environment, folder, stdout, stderr):
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    os.chdir(folder)
    for descriptor, path in [(1, stdout), (2, stderr)]:
        with open(path, "ab") as file:
            os.dup2(file.fileno(), descriptor)
    sys.argv = ["turnguard", *arguments]
    runpy.run_module("proxy", run_name="__main__")


class ForkedTurnguard:
    """Has the parts of `subprocess.Popen` that the tests use. Its output goes to files."""

    def __init__(self, arguments, environment, folder, stdout=os.devnull, stderr=os.devnull):
        self.args = list(map(str, arguments))
        self._process = _context.Process(
            target=_become_turnguard, args=(self.args, environment, folder, stdout, stderr), daemon=True
        )
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()


def run_turnguard(arguments, environment, folder, timeout=60):
    """Like `subprocess.run` with its output captured as text, and no input."""
    with tempfile.TemporaryDirectory() as scratch:
        stdout, stderr = Path(scratch, "stdout"), Path(scratch, "stderr")
        process = ForkedTurnguard(arguments, environment, folder, stdout, stderr)
        try:
            status = process.wait(timeout)
        finally:
            process.kill()
        return subprocess.CompletedProcess(process.args, status, stdout.read_text(), stderr.read_text())
