"""`check` against a scripted service, which stores responses and has no WebSocket."""

import json
import re
import socket

import pytest

from proxy.cli.check.cases import CASES
from proxy.cli.check.client import Service
from proxy.cli.check.trial import Trial
from proxy.settings import Settings
from tests.support.running import KEY
from tests.support.script import MODEL, call, cut_call, error_body, preamble, say, stream, think
from tests.support.upstream import Reply, plain


class Model:
    """It calls the tool when it is asked to, and answers otherwise."""

    def __init__(self, upstream):
        self.upstream, self.stored = upstream, set()
        upstream.answer = self.answer

    def answer(self, received):
        if received.method == "DELETE":
            self.stored.discard(received.target.rpartition("/")[2])
            return plain({"deleted": True})
        if received.method == "GET":
            return plain(error_body("Not found."), 404)
        reply = self.upstream.refusal_of(received) or self.generate(received.json)
        if isinstance(reply, list) and received.json["store"]:
            self.stored.add(reply[0]["response"]["id"])
        return reply

    def generate(self, body):
        if "tools" not in body or body["input"][-1]["type"] != "message":
            return stream(think(), say())
        if body["max_output_tokens"] < 100 and "[turnguard]" not in json.dumps(body):
            return stream(think(), preamble(), cut_call(), cut_by="max_output_tokens")
        return stream(think(), preamble(), call(), call())


@pytest.fixture
def model(upstream):
    return Model(upstream)


@pytest.fixture
def check(turnguard, environment):
    environment["OPENAI_API_KEY"] = KEY
    return lambda *arguments: turnguard("check", "--model", MODEL, *arguments)


@pytest.fixture
def trial(upstream, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")

    def run(name, say=pytest.fail, **settings):
        case = next(case for case in CASES if case.name == name)
        return Trial(case, Settings.model_construct(**settings), Service(upstream.url, MODEL, KEY), say).run()

    return run


def test_every_case_is_run_on_both_sides_and_leaves_nothing_behind(check, model, upstream, tmp_path):
    result = check("--json")
    assert result.returncode == 0, result.stderr
    assert {case["case"]: case["verdict"] for case in json.loads(result.stdout)["cases"]} == {
        **dict.fromkeys(["answer", "tool-chain", "chain"], "same"),
        **dict.fromkeys(["orphan", "real-limit", "cut-call", "cut-answer", "leak", "limit", "outage"], "better"),
        "socket": "skipped",
    }
    announced = int(re.match(r"Sending about (\d+) small requests", result.stderr)[1])
    assert announced - 8 <= sum(received.method == "POST" for received in upstream.received) <= announced
    assert {received.header("authorization")[0] for received in upstream.received} == {f"Bearer {KEY}"}
    assert model.stored == set()
    assert list(tmp_path.iterdir()) == []


def test_a_case_that_the_proxy_makes_worse_fails_the_check(check, model):
    generate = model.generate

    def refuse_the_repair(body):
        repaired = len(body["input"]) == 4 and body["input"][-1].get("content") == "Is it saved?"
        return plain(error_body("The prompt was flagged.", "invalid_prompt"), 400) if repaired else generate(body)

    model.upstream.answer = lambda received: (
        refuse_the_repair(received.json) if received.method == "POST" else model.answer(received)
    )
    result = check()
    assert result.returncode == 1
    assert result.stderr.endswith("the proxy made these cases worse: orphan\n")
    assert "worse" in result.stdout


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        (plain(error_body(f"Wrong key: {KEY[:9]}***", "invalid_api_key"), 401), "HTTP 401 invalid_api_key: upstream r"),
        (plain(error_body(f"{KEY} has no such\x1b model."), 404), r"[hidden] has no such\x1b model."),
        (plain(error_body("Overloaded."), 503), "HTTP 503"),
        (plain(b"", 307, [("location", "/elsewhere")]), "HTTP 307"),
        (Reply([b"<html>"], headers=[("content-type", "text/html")]), "no whole stream of events"),
        (plain({}, headers=[("x-turnguard-id", "turn_1")]), "is Turnguard itself"),
    ],
)
def test_an_unusable_upstream_is_explained_after_one_request(check, upstream, reply, why):
    upstream.will_send(reply)
    result = check()
    assert result.returncode == 1
    assert why in result.stderr
    assert KEY[:9] not in result.stderr
    assert len(upstream.received) == 1


def test_a_closed_port_is_named(check):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        assert f"Error: cannot reach {host}" in check("--upstream", f"http://{host}").stderr


def test_a_local_server_gets_no_key_if_there_is_none(turnguard, upstream):
    upstream.will_send(plain(error_body("Who are you?"), 401))
    assert "set OPENAI_API_KEY" in turnguard("check", "--model", MODEL).stderr
    assert upstream.received[0].header("authorization") == []


def test_a_key_with_a_line_break_is_refused_and_not_shown(check, environment, upstream):
    environment["OPENAI_API_KEY"] = f"{KEY}\nmore"
    assert check().stderr == "Error: OPENAI_API_KEY holds a character that no key has\n"


@pytest.fixture
def no_upstream(environment, upstream):
    """Whatever went to the default address would still end on loopback."""
    del environment["TURNGUARD_UPSTREAM"]
    environment["HTTPS_PROXY"] = f"http://127.0.0.1:{upstream.port}"
    upstream.will_send(plain(error_body("No."), 401))


@pytest.mark.usefixtures("no_upstream")
def test_the_key_goes_where_the_users_sdk_would_send_it(check, environment, upstream):
    environment["OPENAI_BASE_URL"] = upstream.url
    check()
    assert [received.target for received in upstream.received] == ["/api/v1/responses"]


@pytest.mark.usefixtures("no_upstream")
def test_an_env_file_with_an_address_must_be_named(check, environment, upstream, tmp_path):
    del environment["OPENAI_API_KEY"]
    (tmp_path / ".env").write_text(f"OPENAI_BASE_URL={upstream.url}\nOPENAI_API_KEY=sk-gateway\n")
    assert "--env-file .env" in check().stderr
    check("--env-file", ".env")
    assert [received.header("authorization") for received in upstream.received] == [["Bearer sk-gateway"]]


@pytest.mark.usefixtures("no_upstream")
def test_a_key_that_may_be_azures_goes_nowhere(check, environment, upstream):
    environment["AZURE_OPENAI_ENDPOINT"] = upstream.url
    assert "say with --upstream" in check().stderr
    assert upstream.received == []


@pytest.mark.parametrize("name", ["tool-chain", "real-limit", "cut-call", "limit"])
def test_a_model_that_calls_no_tool_is_reported_as_that(trial, model, name):
    model.generate = lambda body: stream(say())
    assert trial(name).reason == "the model did not call the tool"


def test_a_model_that_does_not_repeat_its_answer_is_reported_as_that(trial, model):
    model.generate = lambda body: stream(say(f"Answer {len(model.upstream.received)} is this. " * 9))
    assert trial("cut-answer").reason == "the model did not repeat its answer"


def test_an_answer_that_repeats_the_proxys_note_is_no_success(trial, model):
    model.generate = lambda body: stream(say("A lighthouse is a [turnguard]"))
    assert trial("answer").guarded.outcome == "damaged"


def test_the_notice_of_a_cut_call_is_an_error(trial, model):
    assert trial("real-limit", on_cut_call="notice").guarded.outcome == "error"


def test_a_limit_that_falls_in_the_reasoning_proves_nothing(trial, model):
    def generate(body):
        return stream(think(), cut_by="max_output_tokens") if body["max_output_tokens"] < 100 else stream(call())

    model.generate = generate
    assert trial("real-limit").reason == "the limit did not fall inside a call"


def test_a_real_outage_is_not_held_against_the_proxy(trial, upstream):
    upstream.will_send(stream(say()), plain(error_body("Slow down."), 429, [("retry-after", "20")]))
    assert trial("answer").reason == "upstream had a real outage"


def test_a_response_that_cannot_be_deleted_is_named(trial, model, upstream):
    upstream.answer = lambda received: plain({}, 403) if received.method == "DELETE" else model.answer(received)
    said = []
    trial("chain", said.append)
    assert {line.split()[-1] for line in said} == model.stored != set()
