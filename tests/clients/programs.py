"""The task, done by clients that are programs of their own: the Node libraries and Codex."""

import json
import subprocess
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.running import clean_environment
from tests.support.script import MODEL, call
from tests.support.task import NOTE

HERE = Path(__file__).parent
CODEX = HERE / "node_modules/.bin/codex"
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


def node(name):
    def run(job):
        command = ["node", HERE / "agents.mjs", name, json.dumps(asdict(job))]
        done = json.loads(subprocess.check_output(command, env=clean_environment(), timeout=120))
        job.saved, job.replies = done["saved"], done["replies"]

    return run


def codex_call():
    return call(json.dumps({"cmd": f"echo >> notes.txt {NOTE}"}), name="exec_command")


def codex_home(folder, base_url):
    """Codex's environment, with a provider that keeps it on loopback."""
    (folder / "home").mkdir()
    (folder / "home/config.toml").write_text(CODEX_CONFIG % base_url)
    return clean_environment(CODEX_HOME=folder / "home", OPENAI_API_KEY="sk-test")


def codex(job):
    with TemporaryDirectory() as name:
        folder = Path(name)
        environment, notes = codex_home(folder, job.base_url), folder / "notes.txt"

        def send(prompt):
            resume = ["resume", "--last"] if list(folder.glob("home/sessions/**/*.jsonl")) else []
            notes.write_text("")
            command = [CODEX, "exec", "--skip-git-repo-check", *resume, prompt]
            ran = subprocess.run(
                command, env=environment, cwd=folder, input="", capture_output=True, text=True, timeout=120
            )
            job.saved += notes.read_text().splitlines()
            if ran.returncode:
                raise RuntimeError(ran.stderr[-600:])
            return ran.stdout

        if job.orphan:  # as after a crash while a tool ran
            send("An earlier prompt.")
            job.saved.clear()
            (session,) = folder.glob("home/sessions/**/*.jsonl")
            lines = session.read_text().splitlines(keepends=True)
            session.write_text(
                "".join(lines[: next(at for at, line in enumerate(lines) if "function_call_output" in line)])
            )
        job.converse(send)
