"""OpenAI's own clients, unmodified. tests/clients has the full matrix."""

import pytest

from tests.support.openai_agents import agents_sdk, sdk_create, sdk_stream
from tests.support.task_model import HTTP_CASES, Model


@pytest.mark.parametrize("chained", [False, True])
@pytest.mark.parametrize("client", [sdk_create, sdk_stream, agents_sdk])
@pytest.mark.parametrize("case", ["Orphan", "Leak after preamble", "Cut in second call", "Limit"])
def test_a_task_that_breaks_without_the_proxy_is_done_with_it(proxy, upstream, client, case, chained):
    outcomes = []
    for base_url in (upstream.url, proxy.url):
        Model.over_http(upstream, HTTP_CASES[case])
        client(job := HTTP_CASES[case].job(base_url, chained=chained))
        outcomes += job.outcomes()
    assert outcomes[0] in (["garbage"] if "Leak" in case else ["error", "silent loss"])
    assert outcomes[1] == "done", job
