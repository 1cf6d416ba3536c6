"""`check` against a scripted service, which stores responses and has no WebSocket."""

import json
import re
import socket
import time

import click
import pytest

from proxy.cli.check import report
from proxy.cli.check.cases import CASES
from proxy.cli.check.service import Service
from proxy.cli.check.trial import Result, Row, Trial
from proxy.settings import Settings
from tests.support.running import KEY
from tests.support.script import MODEL, as_llama_cpp, call, cut_call, error_body, preamble, say, stream, think, whole
from tests.support.upstream import Reply, plain


class Model:
    """It calls the tool when it is asked to, and answers otherwise."""

    def __init__(self, upstream):
        self.upstream = upstream
        self.stored = {}  # for each response's id, when it can be found
        self.lags = []  # the seconds that each response takes to be stored, if any
        upstream.answer = self.answer

    def answer(self, received):
        if received.method == "DELETE":
            response_id = received.target.rpartition("/")[2]
            if not self.has(response_id):
                return plain(error_body("Not found."), 404)
            del self.stored[response_id]
            return plain({"deleted": True})
        if received.method == "GET":
            return plain(error_body("Not found."), 404)
        body = received.json
        if (parent := body.get("previous_response_id")) and not self.has(parent):
            text = f"Previous response with id '{parent}' not found."
            return plain(error_body(text, "previous_response_not_found"), 400)
        if "temperature" in body:
            text = "Unsupported parameter: 'temperature' is not supported with this model."
            return plain(error_body(text, param="temperature"), 400)
        reply = self.upstream.refusal_of(received) or self.generate(body)
        if isinstance(reply, list) and body["store"]:
            self.stored[reply[0]["response"]["id"]] = time.monotonic() + (self.lags.pop(0) if self.lags else 0)
        return reply

    def has(self, response_id):
        return self.stored.get(response_id, float("inf")) <= time.monotonic()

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

    monkeypatch.setattr("proxy.cli.check.stored._POLL_SECONDS", 0.05)

    def run(name, say=pytest.fail, url=upstream.url, **settings):
        case = next(case for case in CASES if case.name == name)
        return Trial(case, Settings.model_construct(**settings), Service(url, MODEL, KEY), say).run()

    return run


def test_every_case_is_run_on_both_sides_and_leaves_nothing_behind(check, model, upstream, tmp_path):
    result = check("--json")
    assert result.returncode == 0, result.stderr
    assert {case["case"]: case["verdict"] for case in json.loads(result.stdout)["cases"]} == {
        **dict.fromkeys(["answer", "tool-chain", "chain"], "same"),
        **dict.fromkeys(["orphan", "parameter", "real-limit", "cut-call", "cut-answer"], "better"),
        **dict.fromkeys(["leak", "limit", "outage"], "better"),
        "socket": "skipped",
    }
    announced = int(re.match(r"Sending about (\d+) small requests", result.stderr)[1])
    assert announced - 9 <= sum(received.method == "POST" for received in upstream.received) <= announced
    assert {received.header("authorization")[0] for received in upstream.received} == {f"Bearer {KEY}"}
    assert model.stored == {}
    assert list(tmp_path.iterdir()) == []


def test_a_case_that_the_proxy_makes_worse_fails_the_check(check, model):
    def refuse_the_repair(received):
        if b"Is it saved?" not in received.body:
            return model.answer(received)
        is_repaired = b"function_call_output" in received.body
        return plain(error_body("The prompt was flagged.", "invalid_prompt"), 400) if is_repaired else stream(say())

    model.upstream.answer = refuse_the_repair
    result = check()
    assert result.returncode == 1
    assert result.stderr.endswith("the proxy made these cases worse: orphan\n")
    assert re.search(r"(?m)^An earlier call has no output +ok +error: HTTP 400 +worse$", result.stdout)
    assert "turnguard run --mode observe" in result.stdout
    assert max(map(len, (result.stdout + result.stderr).splitlines())) <= 80


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        (plain(error_body(f"Wrong key: {KEY[:9]}***", "invalid_api_key"), 401), "HTTP 401 invalid_api_key: upstream r"),
        (plain(error_body(f"{KEY} has no such\x1b model."), 404), r"[hidden] has no such\x1b model."),
        (plain(error_body("Overloaded."), 503), "HTTP 503"),
        (plain(b"", 307, [("location", "/elsewhere")]), "HTTP 307"),
        (Reply([b"<html>"], headers=[("content-type", "text/html")]), "no ending to a stream of events"),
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


def test_the_limit_of_a_response_can_be_set(check, upstream):
    upstream.will_send(plain(error_body("Who are you?"), 401))
    check("--max-output-tokens", "100")
    assert upstream.received[0].json["max_output_tokens"] == 100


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


def test_a_resume_that_failed_is_reported_as_that(trial, model):
    model.generate = lambda body: stream(say(f"Answer {len(model.upstream.received)} is this. " * 9))
    row = trial("cut-answer")
    assert "error: resume failed" in report.line_of(row)
    assert "--hold all" in " ".join(report.after_a_check([row]))


def test_a_server_that_takes_every_parameter_shows_nothing(trial, upstream):
    upstream.answer = lambda received: stream(say())
    assert trial("parameter").reason == "the server took every parameter"


def said_of_streams(row):
    return " ".join(" ".join(report.after_a_check([row])).split())


def test_a_well_formed_stream_is_called_that(trial, model):
    assert "streams are well formed" in said_of_streams(trial("tool-chain"))


def test_what_the_proxy_fills_in_is_named(trial, model):
    generate = model.generate
    model.generate = lambda body: as_llama_cpp(generate(body))
    assert re.search(r"are not well formed.* fills in: .*indexes", said_of_streams(trial("tool-chain")))


def test_nothing_is_claimed_of_streams_that_were_not_seen(trial, model):
    model.generate = lambda body: stream(say())
    assert "streams is unknown" in said_of_streams(trial("tool-chain"))


def test_a_server_that_does_not_stream_can_be_checked(trial, model):
    model.generate = lambda body: whole(say())
    row = trial("answer")
    assert row.verdict == "better"
    assert "json_reply" in row.filled_in


def test_a_call_that_only_the_ending_completes_is_whole(trial, model):
    generate = model.generate
    model.generate = lambda body: [event for event in generate(body) if not event["type"].endswith(".done")]
    assert trial("tool-chain").alone.outcome == "ok"


@pytest.mark.parametrize(
    ("alone", "guarded", "reason"),
    [
        (Result("damaged", "half an answer", ""), Result("error", "socket failed", "x " * 150), ""),
        (Result("error", "", ""), Result("error", "", ""), "an error came first: socket failed"),
        (Result("error", "", ""), Result("error", "", ""), "the limit did not fall inside a call"),
    ],
)
def test_the_longest_words_fit_80_columns(alone, guarded, reason):
    title = max((case.title for case in CASES), key=len)
    row = Row("case", title, alone, guarded, "skipped" if reason else "better", reason, filled_in=["indexes"] * 9)
    printed = click.unstyle("\n".join([report.line_of(row), *report.after_a_check([row])]))
    assert max(map(len, printed.splitlines())) <= 80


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
    assert {line.split()[-1] for line in said} == model.stored.keys() != set()


@pytest.mark.slow
def test_a_server_that_is_slow_to_store_is_waited_for_and_left_with_nothing(trial, model):
    """The attempt that is cut off is the last to be found."""
    model.lags = [4, 7, 4]
    assert trial("chain").verdict == "better"
    assert model.stored == {}


def test_an_attempt_that_the_client_never_saw_is_deleted(trial, model):
    model.generate = lambda body: stream(think(), call())
    trial("chain")
    assert model.stored == {}


def test_a_response_that_is_not_found_yet_is_deleted_later(trial, model):
    model.lags = [1.5]
    trial("chain")
    assert model.stored == {}


def test_a_stored_response_that_is_never_found_is_named(trial, model, upstream, monkeypatch):
    monkeypatch.setattr("proxy.cli.check.stored.LAG_SECONDS", 0.1)
    upstream.answer = lambda received: plain({}, 404) if received.method == "DELETE" else model.answer(received)
    said = []
    trial("chain", said.append)
    assert len(said) == 2


def test_a_server_that_stores_nothing_is_asked_once_to_delete(trial, model, upstream):
    def answer(received):
        if received.method == "DELETE":
            return plain({}, 404)
        if "previous_response_id" in received.json:
            return plain(error_body("This server does not support 'previous_response_id'."), 400)
        return model.answer(received)

    upstream.answer = answer
    assert trial("chain", max_wait_seconds=0).reason == "it fails alone too: HTTP 400"
    deletions = [received.target for received in upstream.received if received.method == "DELETE"]
    assert len(deletions) == len(set(deletions))


@pytest.mark.parametrize(("path", "sent"), [("/openai?api-version=preview", [KEY]), ("/openai/v1", [KEY]), ("/v1", [])])
def test_azure_gets_the_key_in_its_own_header_too(trial, model, upstream, path, sent):
    trial("answer", url=f"http://127.0.0.1:{upstream.port}{path}")
    assert [received.header("api-key") for received in upstream.received] == [sent, sent]
