"""`check` and the repairs, against a server that is not scripted."""

import subprocess
import textwrap
from pathlib import Path

import httpx

from tests.real_model.conftest import MODEL
from tests.support import script
from tests.support.running import TURNGUARD, clean_environment

MANUAL = Path(__file__).parents[2] / "docs/check.md"


def test_check_finds_what_the_manual_says(llama, tmp_path):
    command = [*TURNGUARD, "check", "--model", MODEL, "--upstream", llama, "--max-output-tokens", "100"]
    ran = subprocess.run(command, env=clean_environment(), cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    _, table, *paragraphs = ran.stdout.split("\n\n")
    about_streams = next(each for each in paragraphs if "streams are" in each)
    assert textwrap.indent(f"{table}\n\n{about_streams}", "    ") in MANUAL.read_text(), ran.stdout


def test_a_history_like_that_of_codex_is_refused_alone_and_answered_through_the_proxy(llama, start_proxy):
    listing = script.custom_call("ls")
    history = [
        script.ask("List the files."),
        script.think(),
        listing,
        script.result(listing, "notes.txt"),
        {"role": "assistant", "content": "There is one file, notes.txt."},
        script.ask("What is the name of the file?"),
    ]
    request = {"model": MODEL, "input": history, "store": False, "max_output_tokens": 60}
    proxy = start_proxy(upstream=llama)
    with httpx.Client(timeout=120, trust_env=False) as client:
        alone, guarded = (client.post(f"{url}/responses", json=request) for url in (llama, proxy.url))
    assert alone.status_code == 400
    assert guarded.status_code == 200, guarded.text
    assert "notes.txt" in guarded.json()["output"][-1]["content"][0]["text"]
