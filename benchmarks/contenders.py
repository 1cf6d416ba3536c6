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

DIRECT = "no proxy"
RELAY = "bare relay"
TURNGUARD = "Turnguard"
STOCK_SOCKETS = "Turnguard with uvicorn's own WebSocket protocol"
KEY = f"sk-{secrets.token_hex(32)}"
"""LiteLLM does not start without a key of its own."""

_CACHE = Path(__file__).parents[1] / ".cache"
GATEWAYS = {
    "vllm-router": _CACHE / "vllm-router/bin/vllm-router",
    "smg": _CACHE / "smg/bin/smg",
    "Portkey": _CACHE / "portkey/node_modules/@portkey-ai/gateway/build/start-server.js",
    "LiteLLM": _CACHE / "litellm/bin/litellm",
}
RELEASES = {f"Turnguard {folder.name}": folder / "bin" for folder in sorted(_CACHE.glob("releases/*"))}
_TURNGUARDS: dict[str, list[object]] = {
    TURNGUARD: [sys.executable, "-m", "proxy"],
    STOCK_SOCKETS: [sys.executable, "-m", "benchmarks.stock_sockets"],
    # With -I, an earlier release does not import this checkout.
    **{name: [folder / "python", "-I", folder / "turnguard"] for name, folder in RELEASES.items()},
}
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
    nginx = ["nginx"] if shutil.which("nginx") else []
    gateways = [name for name, program in GATEWAYS.items() if program.exists()]
    return [DIRECT, RELAY, TURNGUARD, *RELEASES, *nginx, *gateways]


def _command(name: str, port: int, upstream_port: int, folder: Path) -> list[object]:
    upstream = f"http://127.0.0.1:{upstream_port}"
    match name:
        case "upstream":
            return [sys.executable, "-m", "benchmarks.upstream", port]
        case "bare relay":
            return [sys.executable, "-m", "benchmarks.relay", port, upstream]
        case _ if name in _TURNGUARDS:
            return [*_TURNGUARDS[name], "--port", port, "--upstream", upstream, "--ledger", folder / f"{name}.db"]
        case "vllm-router" | "smg":
            program = [GATEWAYS[name], *(["launch"] if name == "smg" else [])]
            addresses = ["--host", "127.0.0.1", "--port", port, "--prometheus-port", _free_port()]
            return [*program, *addresses, "--worker-urls", upstream, "--policy", "round_robin", "--log-level", "error"]
        case "nginx":
            (folder / "nginx.conf").write_text(_NGINX % (upstream_port, port))
            return ["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
        case "Portkey":
            return ["node", GATEWAYS[name], f"--port={port}", "--headless"]
    model = {"model": f"openai/{MODEL}", "api_base": f"{upstream}/v1", "api_key": "sk-none"}
    config = {"model_list": [{"model_name": MODEL, "litellm_params": model}], "general_settings": {"master_key": KEY}}
    (folder / "litellm.yaml").write_text(json.dumps(config))
    return [GATEWAYS[name], "--config", folder / "litellm.yaml", "--host", "127.0.0.1", "--port", port]


@contextmanager
def started(name: str, folder: Path, upstream_port: int = 0, flags: tuple[str, ...] = ()) -> Iterator[Running]:
    if name == DIRECT:
        yield Running(upstream_port, None)
        return
    port = _free_port()
    command, log = list(map(str, _command(name, port, upstream_port, folder))), folder / f"{name}.log"
    command += flags if name in _TURNGUARDS else ()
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


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
