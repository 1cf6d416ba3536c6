"""A real model that does not do as it is told. What it makes of a recovery must not pass for a success."""

import asyncio
import json
from contextlib import closing

import agents
import httpx
import openai
import pytest

from tests.real_model.conftest import MODEL
from tests.real_model.test_agent import ANSWER, CALLS, Task
from tests.support.script import error_body
from tests.support.upstream import Reply, Upstream, plain

CLAIM = "I saved the whole list."
LONG_LIST = "rice, beans, onions, garlic, butter, cheese, carrots, lemons, flour, sugar, coffee, honey"


def message(role, text):
    return {"type": "message", "role": role, "content": text}


def example(things, afterthought):
    """It also teaches the model to answer any further remark with the claim."""
    call_id = f"call_{things[:4]}"
    yield message("user", f"Save this list: {things}")
    yield {"type": "function_call", "call_id": call_id, "name": "append", "arguments": json.dumps({"text": things})}
    yield {"type": "function_call_output", "call_id": call_id, "output": "ok"}
    yield message("assistant", CLAIM)
    yield message("user", afterthought)
    yield message("assistant", CLAIM)


async def save_a_list_that_the_limit_cuts(url):
    @agents.function_tool
    def append(text: str) -> str:
        return "ok"

    history = [
        *example("milk, eggs, bread", "Was any of it cut off?"),
        *example("apples, pears, plums", "Make sure that the call ran."),
        message("user", f"Save this list: {LONG_LIST}"),
    ]
    async with openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client:
        model = agents.OpenAIResponsesModel(MODEL, client)
        agent = agents.Agent("lists", model=model, model_settings=agents.ModelSettings(max_tokens=30), tools=[append])
        run = agents.Runner.run_streamed(agent, history)
        async for _ in run.stream_events():
            pass
        return run.final_output


class Relay(Upstream):
    """Stands in front of llama.cpp, and keeps what the model said. It refuses a request that `refuses` holds for."""

    def __init__(self, llama, refuses=lambda body: False):
        super().__init__()
        self._llama = llama
        self._refuses = refuses
        self.texts = []
        self.answer = self._relay

    def _relay(self, received):
        if self._refuses(received.json):
            return plain(error_body("Invalid value: 'function_call'. Only messages are supported.", param="input"), 400)
        reply = httpx.post(f"{self._llama}/responses", json=received.json, trust_env=False, timeout=300)
        events = [json.loads(line[5:]) for line in reply.text.splitlines() if line.startswith("data:")]
        self.texts.append("".join(each["delta"] for each in events if each["type"] == "response.output_text.delta"))
        return Reply([reply.content], reply.status_code, [("content-type", reply.headers["content-type"])])


def test_a_claim_of_success_after_a_cut_call_fails_the_agent(llama, start_proxy):
    with closing(Relay(llama)) as relay:
        proxy = start_proxy(upstream=relay.url)
        with pytest.raises(openai.APIError, match="max_output_tokens"):
            asyncio.run(save_a_list_that_the_limit_cuts(proxy.url))
    assert CLAIM in relay.texts, "the model made no claim, so this shows nothing"
    assert proxy.records(1)[0]["outcome"] == "lost"


def test_an_imitation_of_quoted_calls_is_not_delivered_as_the_answer(llama, start_proxy):
    def has_a_call(body):
        return any(item.get("type", "").startswith("function_call") for item in body["input"])

    with closing(Relay(llama, refuses=has_a_call)) as relay:
        task = Task(start_proxy(upstream=relay.url).url, max_tokens=80)
    assert any(text.startswith("[") for text in relay.texts), f"the model imitated nothing: {relay.texts}"
    assert "[" not in task.shown
    assert task.error or (task.calls, task.answer) == (CALLS, ANSWER)
