"""An ended turn is freed at once. One that is part of a cycle would stay, uncounted, until a full collection."""

import pytest

from tests.support.running import COUNTING, RunningProxy, count_in, wait_for
from tests.support.script import LEAK, ask, call, error_body, preamble, say, stream, think, unfinished
from tests.support.upstream import HANG, RESET, plain

GOOD = stream(think(), preamble(), call())
REFUSAL = plain(error_body("Unsupported parameter: 'top_p'."), 400)


@pytest.fixture(scope="module")
def uncollected(shared_upstream, tmp_path_factory):
    *python, script = COUNTING
    launcher = [*python, f"import gc; gc.disable(){script}"]
    folder = tmp_path_factory.mktemp("proxy")
    proxy = RunningProxy(folder, shared_upstream.url, launcher=launcher, max_silence_seconds=0.05, idle_seconds=1)
    yield proxy
    proxy.kill()


@pytest.mark.parametrize(
    ("history", "fields", "replies"),
    [
        pytest.param([ask()], {}, [[*GOOD[:3], 0.2, *GOOD[3:]]], id="slow"),
        pytest.param([ask(), call(), ask()], {}, [GOOD], id="repaired"),
        pytest.param([ask()], {"top_p": 1}, [REFUSAL, GOOD], id="healed"),
        pytest.param([ask()], {}, [stream(say(LEAK)), GOOD], id="leaked"),
        pytest.param([ask()], {}, [[*unfinished(call()), RESET]] * 2, id="reset"),
        pytest.param([ask()], {}, [[*unfinished(call()), HANG], GOOD], id="stalled"),
    ],
)
def test_nothing_of_a_turn_waits_for_the_collector(uncollected, upstream, history, fields, replies):
    before = count_in(uncollected, "requests")
    upstream.will_send(*replies)
    uncollected.turn(*history, **fields)
    assert len(upstream.received) == len(replies)
    wait_for(lambda: count_in(uncollected, "requests") <= before, seconds=3)
