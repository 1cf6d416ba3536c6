import json
import os
import pty
import re
import subprocess
from contextlib import closing

import pytest

from proxy.record.ledger import Ledger
from proxy.record.record import Record
from tests.support.running import TURNGUARD, RunningProxy, wait_for
from tests.support.script import ask, call, error_body
from tests.support.upstream import plain

HOSTILE = "[bold]x\x1b]0;title\x07\x9b"
OLD = Record(time="2020-01-01T00:00:00.000Z", model="old-model", finish_reason="stop", session="s1")
LOST = Record(model=HOSTILE, response_id="resp_1", finish_reason="max_output_tokens", dropped_calls=["deploy"])
FINE = Record(model="new-model", finish_reason="stop", label="nightly", trace_id="ab12")


@pytest.fixture
def ledger(tmp_path):
    with closing(Ledger(tmp_path / "turns.db")) as opened:
        opened.write([OLD, LOST, FINE])
        yield opened


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], [OLD, LOST, FINE]),
        (["--problems"], [LOST]),
        (["--limit", "1"], [FINE]),
        (["--outcome", "Lost, failed"], [LOST]),
        (["--outcome", "ok", "--outcome", "lost"], [OLD, LOST, FINE]),
        (["--label", "nightly"], [FINE]),
        (["--session", " s1"], [OLD]),
        (["--tool", "deploy"], [LOST]),
        (["--trace", "ab12"], [FINE]),
        (["--model", "old-model"], [OLD]),
        (["--model", "old-model", "--since", "2h"], []),
        (["--label", "caf\udce9"], []),
        (["--since", "2h"], [LOST, FINE]),
        (["--since", "2019-12-31"], [OLD, LOST, FINE]),
    ],
)
def test_log_filters(ledger, turnguard, flags, expected):
    output = turnguard("log", "--json", *flags).stdout
    assert [json.loads(line)["id"] for line in output.splitlines()] == [r.id for r in expected]
    assert output.isascii()


def test_the_table_and_the_story_keep_names_as_text(ledger, turnguard):
    table, story = turnguard("log").stdout, turnguard("show", '"resp_1"').stdout
    for output in (table, story):
        assert all(
            fact in output for fact in (LOST.id, "deploy", "max_output_tokens", "[bold]x\\x1b]0;title\\x07\\x9b")
        )
    assert "the token limit cut the response off" in story
    assert "nightly" in table
    assert "Raise max_output_tokens" in story


def test_mistakes_are_named(turnguard):
    assert turnguard("log").returncode == 0
    assert "No turns" in turnguard("log").stderr
    assert "no turn or response has the id 'turn_x'" in turnguard("show", "turn_x").stderr
    assert "neither an age" in turnguard("log", "--since", "soon").stderr
    assert "'bad' is not one of lost, failed" in turnguard("log", "--outcome", "bad").stderr


def test_follow_shows_turns_as_they_end(ledger, environment):
    command = [*TURNGUARD, "log", "--follow", "--json", "--label", "nightly"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as follower:
        first = follower.stdout.readline()
        ledger.write([Record(), later := Record(finish_reason="stop", label="nightly")])
        second = follower.stdout.readline()
        follower.terminate()
    assert [json.loads(line)["id"] for line in (first, second)] == [FINE.id, later.id]


@pytest.mark.parametrize(("days", "kept"), [(30, 2), (0, 3)])
def test_retention_prunes_old_records(ledger, tmp_path, upstream, days, kept):
    RunningProxy(tmp_path, upstream.url, retention_days=days).kill()
    assert len(ledger.turns(limit=9)) == kept


def test_the_servers_log_is_plain_on_a_terminal(environment):
    ours, theirs = pty.openpty()
    with subprocess.Popen([*TURNGUARD, "--port", "0"], env=environment, stderr=theirs) as server:
        first = os.read(ours, 1000)
        server.kill()
    os.close(ours)
    os.close(theirs)
    assert first.startswith(b"Turnguard is listening on 127.0.0.1:")


def test_show_gives_a_setting_on_a_line_of_its_own(ledger, turnguard):
    ledger.write([refused := Record(finish_reason="upstream_error", status=400, may_drop=["metadata", "[b]$x"])])
    assert "    TURNGUARD_MAY_DROP='metadata,[b]$x'" in turnguard("show", refused.id).stdout.splitlines()


def test_show_adds_upstreams_error_and_the_repair_from_a_capture(start_proxy, upstream, tmp_path):
    proxy = start_proxy(capture=tmp_path / "captures")
    upstream.will_send(plain(error_body("That key has [b]expired.", "invalid_api_key"), 401))
    turn_id = proxy.turn(ask(), call(), ask()).told("id")
    wait_for((tmp_path / "captures" / f"{turn_id}.har").exists)
    proxy.records()  # this waits for the ledger
    shown = proxy.command("show", turn_id).stdout
    assert "That key has [b]expired." in shown
    assert re.search(r"(?m)^ +\+ .*function_call_output", shown)
