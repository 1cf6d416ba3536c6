"""`check` and the repairs, against a server that is not scripted."""

import json
import subprocess
from pathlib import Path

import httpx

from tests.real_model.conftest import MODEL
from tests.support import script
from tests.support.running import TURNGUARD, clean_environment

MANUAL = Path(__file__).parents[2] / "docs/check.md"


def test_check_finds_what_the_manual_says(llama, tmp_path):
    command = [*TURNGUARD, "check", "--model", MODEL, "--upstream", llama, "--json"]
    ran = subprocess.run(command, env=clean_environment(), cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    found = [
        f"| {case['title']} | | | skipped: {case['reason']} |"
        if case["reason"]
        else f"| {case['title']} | {case['alone']['outcome']} | {case['guarded']['outcome']} | {case['verdict']} |"
        for case in json.loads(ran.stdout)["cases"]
    ]
    assert "\n".join(found) in MANUAL.read_text(), "\n".join(found)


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
