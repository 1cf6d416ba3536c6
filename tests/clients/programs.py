"""The task, done by clients that are programs of their own: the Node libraries, and three coding agents."""

import json
import subprocess
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.running import clean_environment
from tests.support.script import MODEL, call
from tests.support.task import NOTE

HERE = Path(__file__).parent
BIN = HERE / "node_modules/.bin"
CODEX = BIN / "codex"
CODEX_CONFIG = f"""
model = "{MODEL}"
sandbox_mode = "danger-full-access"  # its only commands come from the scripted model
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel = {{ exporter = "none", metrics_exporter = "none" }}
features.plugins = false
model_provider = "test"

[model_providers.test]
name = "test"
base_url = "%s"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
"""
CODEX_SOCKET = """
supports_websockets = true
request_max_retries = 0  # it falls back to HTTP in the end, which the scripted socket server does not speak
"""
OPENCODE_OFF = ["AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE", "SHARE"]


def node(style, package="openai"):
    def run(job):
        command = ["node", HERE / "agents.mjs", style, package, json.dumps(asdict(job))]
        done = json.loads(subprocess.check_output(command, env=clean_environment(), timeout=120))
        job.saved, job.replies = done["saved"], done["replies"]

    return run


def _saving(note):
    return f"echo saved; echo >> notes.txt {note}"


def codex_call(note=NOTE):
    return call(json.dumps({"cmd": _saving(note)}), name="exec_command")


def bash_call(note):
    return call(json.dumps({"command": _saving(note)}), name="bash")


def codex_home(folder, base_url, socket=False):
    """Codex's environment, with a provider that keeps it on loopback."""
    (folder / "home").mkdir()
    (folder / "home/config.toml").write_text(CODEX_CONFIG % base_url + (CODEX_SOCKET if socket else ""))
    return clean_environment(CODEX_HOME=folder / "home", OPENAI_API_KEY="sk-test")


def _pi_home(folder, base_url, socket):
    (folder / "home").mkdir()
    (folder / "home/models.json").write_text(json.dumps({"providers": {"openai": {"baseUrl": base_url}}}))
    (folder / "home/settings.json").write_text(json.dumps({"retry": {"baseDelayMs": 50}}))
    return clean_environment(PI_CODING_AGENT_DIR=folder / "home", PI_OFFLINE=1, PI_TELEMETRY=0)


def _opencode_home(folder, base_url, socket):
    folders = {f"XDG_{kind}_HOME": folder / "home" / kind for kind in ("CONFIG", "DATA", "CACHE", "STATE")}
    off = {f"OPENCODE_DISABLE_{name}": 1 for name in OPENCODE_OFF}
    return clean_environment(**folders, **off, OPENCODE_PURE=1, OPENAI_BASE_URL=base_url)


@dataclass
class CodingAgent:
    command: list
    resume: list
    make_home: Callable
    make_call: Callable
    tool_result: str | None
    """What marks a tool's result in its session file. None if it keeps its sessions otherwise."""

    def __call__(self, job):
        with TemporaryDirectory() as name:
            folder = Path(name)
            environment = self.make_home(folder, job.base_url, job.socket)
            environment |= {"HOME": name, "PWD": name, "OPENAI_API_KEY": job.key}
            notes = folder / "notes.txt"

            def send(prompt):
                command = [*self.command, *(self.resume if notes.exists() else []), prompt]
                notes.write_text("")
                ran = subprocess.run(
                    command, env=environment, cwd=folder, input="", capture_output=True, text=True, timeout=300
                )
                job.saved += notes.read_text().splitlines()
                if ran.returncode:
                    raise RuntimeError(ran.stderr[-600:])
                return ran.stdout

            if job.orphan:  # as after a crash while a tool ran
                send("An earlier prompt.")
                job.saved.clear()
                (session,) = folder.glob("home/sessions/**/*.jsonl")
                kept = session.read_text().partition(self.tool_result)[0]
                session.write_text(kept[: kept.rindex("\n") + 1])
            job.converse(send)


codex = CodingAgent(
    [CODEX, "exec", "--skip-git-repo-check"], ["resume", "--last"], codex_home, codex_call, '"function_call_output"'
)
pi = CodingAgent(
    [BIN / "pi", "--provider", "openai", "--model", MODEL, "-p"], ["--continue"], _pi_home, bash_call, '"toolResult"'
)
opencode = CodingAgent(
    # It is heavy, and ten at once must not starve the other tests.
    ["nice", BIN / "opencode", "run", "-m", f"openai/{MODEL}", "--title", "notes"],
    ["--continue"],
    _opencode_home,
    bash_call,
    None,
)
