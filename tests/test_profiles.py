"""Profiles and labels in the base URL."""

import json
import os

import pytest
from click.testing import CliRunner

from proxy.cli.main import main
from proxy.server.prefix import Prefix, split_prefix
from proxy.upstream.endpoint import host_and_port
from proxy.wire.errors import Refused
from tests.support.running import RunningProxy
from tests.support.script import call, error_body, request, say, stream
from tests.support.socket_client import SocketClient, denial
from tests.support.socket_upstream import SocketUpstream
from tests.support.upstream import Upstream, plain


@pytest.fixture(scope="module")
def servers(shared_upstream, tmp_path_factory):
    folder, other, sockets = tmp_path_factory.mktemp("profiles"), Upstream(), SocketUpstream()
    lines = [
        f"TURNGUARD_PROFILES__OTHER__UPSTREAM={other.url}",
        f"turnguard_profiles__on_sockets__upstream = '{sockets.url}'",
        f"export TURNGUARD_PROFILES__AZURE__UPSTREAM=http://127.0.0.1:{other.port}/openai/v1",
        "TURNGUARD_PROFILES__TRIAL__MODE=guard",
        "TURNGUARD_PROFILES__TRIAL__LABEL=rehearsal",
        "TURNGUARD_PROFILES__UNSET__UPSTREAM=",
        "TURNGUARD_PROFILES__UNSET__HOLD=all",
    ]
    (folder / "profiles.env").write_text("\r\n".join(lines))
    proxy = RunningProxy(
        folder,
        shared_upstream.url,
        arguments=["--env-file", "profiles.env"],
        label="main",
        max_body_bytes="1MB",
        profiles__trial__mode="observe",
        profiles__plain__websockets="false",
        profiles__plain__max_body_bytes="",
    )
    yield proxy, other, sockets
    proxy.kill()
    other.close()
    sockets.close()
    assert "Traceback" not in proxy.log


@pytest.fixture
def proxy(servers, upstream):
    return servers[0]


@pytest.fixture
def other(servers):
    servers[1].forget()
    return servers[1]


def turn_at(proxy, base, headers=None, **fields):
    return proxy.send("POST", f"{base}/responses", content=json.dumps(request(**fields)), headers=headers)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/v1/responses", None),
        ("/profiles/Voice/v1/a%2Fb", Prefix("voice", "", "/v1/a%2Fb")),
        ("/labels/Team%20%C3%A9/profiles/voice/v1", Prefix("voice", "Team é", "/v1")),
        ("/profiles/voice/labels/ci", Prefix("voice", "ci", "/")),
        ("/v1/files/labels", None),
    ],
)
def test_a_prefix_is_split_off(path, expected):
    assert split_prefix(path) == expected


@pytest.mark.parametrize(
    "path",
    [
        "/profiles",
        "/profiles//v1",
        "//profiles/voice/v1",
        "/Profiles/voice/v1",
        "/profile/voice/v1",
        "/profiles%2Fvoice/v1",
        "/v1/profiles/voice",
        "/label/ci/v1",
        "/labels/profiles/voice/v1",
        "/labels/ci/v1/profiles/voice",
        "/profiles/voice/profiles/other/v1",
    ],
)
def test_a_near_miss_is_refused(path):
    with pytest.raises(Refused):
        split_prefix(path)


@pytest.mark.parametrize("base", ["/profiles/ohter/v1", "/profile/other/v1", "/profiles/unset/v1"])
def test_an_unknown_profile_goes_nowhere(proxy, upstream, other, base):
    assert turn_at(proxy, base).status == 404
    assert denial(proxy, path=f"{base}/responses")[0] == 404
    assert upstream.received + other.received == []


@pytest.mark.parametrize(
    ("base", "target"),
    [
        ("/profiles/OTHER/v1", "/api/v1/responses"),
        ("/profiles/azure/openai", "/openai/responses"),
        ("/profiles/azure/v1/openai", "/openai/responses"),
        ("/profiles/azure/openai/v1", "/openai/v1/responses"),
        ("/profiles/azure/v1", "/openai/v1/responses"),
    ],
)
def test_a_profile_leads_to_its_upstream(proxy, other, base, target):
    other.will_send(stream(say()))
    turn_at(proxy, base)
    assert [received.target for received in other.received] == [target]


def test_a_socket_follows_its_profile_and_label(proxy, servers):
    servers[2].will_send(stream(say()))
    with SocketClient(proxy, "/labels/calls/profiles/on_sockets/v1/responses") as client:
        assert client.turn().record["label"] == "calls"


def test_a_profile_may_turn_sockets_off(proxy, upstream):
    assert denial(proxy, path="/profiles/plain/v1/responses")[0] == 426
    assert upstream.received == []


def test_the_environment_wins_over_the_file(proxy, upstream):
    upstream.will_send(stream(say()))
    assert proxy.record_of(turn_at(proxy, "/profiles/trial/v1"))["mode"] == "observe"


def test_an_empty_value_keeps_the_proxys_own(proxy):
    assert turn_at(proxy, "/profiles/plain/v1", instructions="x" * 1_000_000).status == 413


@pytest.mark.parametrize(
    ("base", "headers", "label"),
    [
        ("/v1", None, "main"),
        ("/profiles/PLAIN/v1", None, "plain"),
        ("/profiles/trial/v1", None, "rehearsal"),
        ("/profiles/trial/labels/Billing/v1", None, "Billing"),
        ("/labels/billing/v1", {"x-turnguard-label": "ci"}, "ci"),
    ],
)
def test_the_most_particular_label_counts(proxy, upstream, base, headers, label):
    upstream.will_send(stream(say()))
    assert proxy.record_of(turn_at(proxy, base, headers))["label"] == label


def test_a_label_in_the_path_does_not_reach_upstream(proxy, upstream):
    upstream.will_send(plain({}))
    proxy.send("GET", "/labels/billing/v1/models")
    assert "billing" not in repr(upstream.received)


def test_what_one_upstream_refused_still_goes_to_another(proxy, upstream, other):
    refusal = error_body("Unsupported parameter: 'temperature'.", "unsupported_parameter")
    refusal["error"]["param"] = "temperature"
    other.will_send(plain(refusal, 400), stream(call()))
    upstream.will_send(stream(call()))
    assert turn_at(proxy, "/profiles/other/v1", temperature=0.5).status == 200
    turn_at(proxy, "/v1", temperature=0.5)
    assert upstream.received[0].json["temperature"] == 0.5


def test_the_start_names_each_profile_and_its_upstream(proxy, other):
    assert f"{proxy.address}/profiles/other/v1, in front of {other.url}" in proxy.log


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("TURNGUARD_PROFILES__A__PORT", "1", "for the whole proxy"),
        ("TURNGUARD_PROFILES__A__UPSTRAEM", "", "names no setting"),
        ("TURNGUARD_PROFILES__A__UPSTREAM", "http://me:hunter2@127.0.0.1", "password"),
        ("TURNGUARD_PROFILES__A__MAY_DROP", "store", "never dropped"),
        ("TURNGUARD_PROFILES_A_UPSTREAM", "http://127.0.0.1", "two underscores"),
        ("TURNGUARD_PROFILE__A__UPSTREAM", "http://127.0.0.1", "two underscores"),
        ("TURNGUARD_PROFILES__LABELS__HOLD", "all", "another name"),
    ],
)
def test_a_bad_profile_stops_the_start(monkeypatch, tmp_path, variable, value, cause):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("proxy.cli.serve.listen", lambda *_: pytest.fail("it started"))
    callers = {name: None for name in os.environ if name.startswith("TURNGUARD_")}
    result = CliRunner().invoke(main, ["serve"], env=callers | {variable: value})
    assert variable in result.output
    assert cause in result.output
    assert "hunter2" not in result.output


@pytest.mark.parametrize(
    ("url", "name"),
    [("https://API.example.org/v1?key=1", "api.example.org:443"), ("http://[::1]", "[::1]:80"), ("http://a:8", "a:8")],
)
def test_an_upstream_is_named_by_its_host_and_port(url, name):
    assert host_and_port(url) == name
