"""Runs `turnguard` in a process of its own, forked from one that has done the imports, which take most of a second."""

import multiprocessing
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from proxy.cli.main import main

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload([__name__, "proxy.server.runner", "pytest"])
_SECONDS = 60


def run_forked(arguments, environment, cwd, input=""):
    """As `subprocess.run` with captured text, except that the standard streams are files."""
    with TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
        streams[0].write_text(input)
        process = _processes.Process(target=_run, args=(arguments, environment, cwd, streams))
        process.start()
        process.join(_SECONDS)
        status = process.exitcode
        if status is None:
            process.kill()
            raise subprocess.TimeoutExpired(arguments, _SECONDS)
        return subprocess.CompletedProcess(arguments, status, streams[1].read_text(), streams[2].read_text())


def _run(arguments, environment, cwd, streams):
    os.environ.clear()
    os.environ.update({name: str(value) for name, value in environment.items()})
    time.tzset()
    os.chdir(cwd)
    for descriptor, (path, mode) in enumerate(zip(streams, "raa", strict=True)):
        with path.open(mode) as file:
            os.dup2(file.fileno(), descriptor)
    sys.stdout.reconfigure(line_buffering=True)
    main(arguments, prog_name="turnguard")
