"""Starts each proxy under test, and reads its CPU time and memory from outside."""

import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.upstream import MODEL

DIRECT, RELAY, SSE_RELAY, TURNGUARD = "no proxy", "bare relay", "relay with sse-starlette", "Turnguard"
EARLIER = "earlier Turnguard"
KEY = f"sk-{secrets.token_hex(32)}"
"""LiteLLM does not start without a key of its own."""

_CACHE = Path(__file__).parents[1] / ".cache"
_PORTKEY = _CACHE / "portkey/node_modules/@portkey-ai/gateway/build/start-server.js"
_LITELLM = _CACHE / "litellm/bin/litellm"
_EARLIER = _CACHE / "earlier/bin/turnguard"
_NGINX = """
daemon off; master_process off; user root; pid nginx.pid; worker_rlimit_nofile 8192;
events { worker_connections 4096; }
http {
    access_log off; client_max_body_size 0; client_body_buffer_size 128m; keepalive_requests 1000000;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    upstream api { server 127.0.0.1:%d; keepalive 128; }
    server {
        listen 127.0.0.1:%d backlog=2048;
        proxy_buffering off; proxy_http_version 1.1; proxy_set_header Connection "";
        location / { proxy_pass http://api; }
    }
}
"""


@dataclass
class Running:
    port: int
    pid: int | None
    """None where there is no proxy to measure."""

    def _pids(self) -> list[int]:
        return [self.pid, *(child.pid for child in psutil.Process(self.pid).children(True))] if self.pid else []

    def cpu_seconds(self) -> float:
        # The id that clock_getcpuclockid(3) gives. /proc counts only in hundredths of a second.
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in self._pids())

    def forget_peak(self) -> None:
        for pid in self._pids():
            Path(f"/proc/{pid}/clear_refs").write_text("5")

    def peak_megabytes(self) -> float:
        statuses = "".join(Path(f"/proc/{pid}/status").read_text() for pid in self._pids())
        return sum(map(int, re.findall(r"VmHWM:\s*(\d+)", statuses))) * 1024 / 1e6


def installed() -> list[str]:
    peers = {
        EARLIER: _EARLIER.exists(),
        "nginx": shutil.which("nginx"),
        "Portkey": _PORTKEY.exists(),
        "LiteLLM": _LITELLM.exists(),
    }
    return [DIRECT, RELAY, SSE_RELAY, TURNGUARD, *(name for name, found in peers.items() if found)]


def _command(name: str, port: int, upstream_port: int, folder: Path) -> list[object]:
    upstream = f"http://127.0.0.1:{upstream_port}"
    match name:
        case "upstream":
            return [sys.executable, "-m", "benchmarks.upstream", port]
        case "bare relay":
            return [sys.executable, "-m", "benchmarks.relay", port, upstream]
        case "relay with sse-starlette":
            return [sys.executable, "-m", "benchmarks.relay", port, upstream, "--sse-starlette"]
        case "Turnguard" | "earlier Turnguard":
            # With -I, the earlier one does not import this checkout.
            program: list[object] = (
                [sys.executable, "-m", "proxy"] if name == TURNGUARD else [_EARLIER.with_name("python"), "-I", _EARLIER]
            )
            return [*program, "--port", port, "--upstream", upstream, "--ledger", folder / f"{name}.db"]
        case "nginx":
            (folder / "nginx.conf").write_text(_NGINX % (upstream_port, port))
            return ["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
        case "Portkey":
            return ["node", _PORTKEY, f"--port={port}", "--headless"]
    model = {"model": f"openai/{MODEL}", "api_base": f"{upstream}/v1", "api_key": "sk-none"}
    config = {"model_list": [{"model_name": MODEL, "litellm_params": model}], "general_settings": {"master_key": KEY}}
    (folder / "litellm.yaml").write_text(json.dumps(config))
    return [_LITELLM, "--config", folder / "litellm.yaml", "--host", "127.0.0.1", "--port", port]


@contextmanager
def started(name: str, folder: Path, upstream_port: int = 0, flags: tuple[str, ...] = ()) -> Iterator[Running]:
    if name == DIRECT:
        yield Running(upstream_port, None)
        return
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command, log = list(map(str, _command(name, port, upstream_port, folder))), folder / f"{name}.log"
    command += flags if name in (TURNGUARD, EARLIER) else ()
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": str(_CACHE.parent), "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    with (
        log.open("wb") as output,
        subprocess.Popen(command, env=environment, cwd=folder, stdout=output, stderr=output) as process,
    ):
        try:
            while not _accepts(port):
                if process.poll() is not None:
                    raise RuntimeError(f"{name} did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.1)
            yield Running(port, process.pid)
        finally:
            process.kill()


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
