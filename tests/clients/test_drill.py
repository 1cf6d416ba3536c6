"""A fire drill for the real Codex, guarded and observed."""

import json
import subprocess

from tests.clients.programs import CODEX, codex_call, codex_home
from tests.support.running import TURNGUARD
from tests.support.script import preamble, say, stream, think
from tests.support.task import ANSWER, NOTES, PROMPT


class Drill:
    """The model saves two notes, one to a turn, and then answers."""

    def __init__(self, upstream, folder, *flags):
        upstream.answer = self._answer
        environment = codex_home(folder, upstream.url) | {"HOME": str(folder), "TURNGUARD_LEDGER": f"{folder}/turns.db"}

        def turnguard(*arguments):
            options = {"env": environment, "cwd": folder, "input": "", "capture_output": True, "text": True}
            return subprocess.run([*TURNGUARD, *arguments], timeout=120, **options)

        notes = folder / "notes.txt"
        notes.touch()
        codex = [CODEX, "exec", "--skip-git-repo-check", PROMPT]
        self.ran = turnguard("run", "--inject", "cut-call,leak", *flags, "--", *codex)
        self.saved = notes.read_text().splitlines()
        records = map(json.loads, turnguard("log", "--json").stdout.splitlines())
        self.outcomes = {record["injected"]: record["outcome"] for record in records if record["injected"]}

    def _answer(self, received):
        done = sum(item.get("type") == "function_call_output" for item in received.json["input"])
        return stream(think(), preamble(), codex_call(NOTES[done])) if done < 2 else stream(say(ANSWER))


def test_guarded_codex_finishes_its_task(upstream, tmp_path):
    drill = Drill(upstream, tmp_path)
    assert drill.ran.returncode == 0, drill.ran.stderr
    assert drill.saved == NOTES[:2]
    assert drill.ran.stdout.strip() == ANSWER
    assert drill.outcomes == {"cut-call": "saved", "leak": "saved"}
    assert "injected leak: the turn's outcome is saved" in drill.ran.stderr


def test_observed_codex_takes_the_leak_for_the_answer_and_saves_nothing(upstream, tmp_path):
    drill = Drill(upstream, tmp_path, "--mode", "observe")
    assert drill.ran.returncode == 0, drill.ran.stderr
    assert drill.saved == []
    assert drill.ran.stdout.startswith("<tool_call>")
    assert drill.outcomes == {"cut-call": "lost", "leak": "lost"}
