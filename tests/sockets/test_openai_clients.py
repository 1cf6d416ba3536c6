"""OpenAI's own clients, unmodified. tests/clients has the full matrix."""

import pytest

from tests.support.openai_agents import agents_sdk, sdk_create, sdk_stream
from tests.support.task import Job, play_model


@pytest.mark.parametrize("client", [sdk_create, sdk_stream, agents_sdk])
@pytest.mark.parametrize("case", ["orphan", "leak", "cut"])
def test_a_task_that_breaks_without_the_proxy_is_done_with_it(proxy, upstream, client, case):
    outcomes = []
    for base_url in (upstream.url, proxy.url):
        play_model(upstream, case)
        client(job := Job.of(case, base_url))
        outcomes.append(job.outcome())
    assert outcomes[0] in (["garbage"] if case == "leak" else ["error", "silent loss"])
    assert outcomes[1] == "done"
