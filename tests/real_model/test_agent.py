"""The Agents SDK works through a task of two tools, on a model that is not scripted."""

import asyncio
import json
import subprocess
import sys
from typing import Literal

import agents
import openai
import pytest

from tests.real_model.conftest import HERE, MODEL
from tests.support.running import TURNGUARD, clean_environment, wait_for

agents.set_tracing_disabled(True)

CITIES = {"Ann": "Oslo", "Bob": "Rome", "Eve": "Paris"}
WEATHER = {"Oslo": "snowy", "Rome": "sunny", "Paris": "rainy"}
CALLS = ["get_city Eve", "get_weather Paris"]
ANSWER = "It is rainy in Paris."


def question(name):
    return {"type": "message", "role": "user", "content": f"What is the weather where {name} lives?"}


def example(name):
    """So small a model calls tools only after it has seen that done."""
    city = CITIES[name]
    yield question(name)
    for tool, arguments, output in [("get_city", {"name": name}, city), ("get_weather", {"city": city}, WEATHER[city])]:
        call_id = f"{tool}_{name}"
        yield {"type": "function_call", "call_id": call_id, "name": tool, "arguments": json.dumps(arguments)}
        yield {"type": "function_call_output", "call_id": call_id, "output": output}
    yield {"type": "message", "role": "assistant", "content": f"It is {WEATHER[city]} in {city}."}


class Task:
    def __init__(self, url, **settings):
        self.calls, self.shown, self.answer, self.error = [], "", None, None
        try:
            asyncio.run(self._run(url, agents.ModelSettings(**settings)))
        except (agents.AgentsException, openai.APIError) as error:
            self.error = error

    async def _run(self, url, settings):
        @agents.function_tool
        def get_city(name: Literal["Ann", "Bob", "Eve"]) -> str:
            self.calls.append(f"get_city {name}")
            return CITIES[name]

        @agents.function_tool
        def get_weather(city: Literal["Oslo", "Rome", "Paris"]) -> str:
            self.calls.append(f"get_weather {city}")
            return WEATHER[city]

        # With the SDK's own retries off, every recovery is the proxy's.
        async with openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client:
            model = agents.OpenAIResponsesModel(MODEL, client)
            agent = agents.Agent("weather", model=model, model_settings=settings, tools=[get_city, get_weather])
            run = agents.Runner.run_streamed(agent, [*example("Ann"), *example("Bob"), question("Eve")], max_turns=3)
            async for event in run.stream_events():
                if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                    self.shown += event.data.delta
            self.answer = run.final_output


def test_the_model_can_do_the_task_alone(llama):
    task = Task(llama)
    assert task.calls == CALLS
    assert task.answer == ANSWER


def struck(proxy):
    (record,) = wait_for(lambda: [record for record in proxy.records() if record["injected"]])
    return record


@pytest.mark.parametrize("fault", ["cut-call", "leak", "outage"])
def test_the_task_is_finished_under_an_injected_fault(llama, start_proxy, fault):
    proxy = start_proxy(upstream=llama, inject=fault)
    task = Task(proxy.url, max_tokens=60)
    assert task.error is None
    assert task.calls == CALLS
    assert task.answer == task.shown == ANSWER
    assert struck(proxy)["outcome"] == "saved"


def test_a_call_that_a_limit_cut_is_made_again_and_the_task_is_finished_or_fails_loudly(llama, start_proxy):
    """The reminder in that call's output distracts so small a model, which then goes on calling tools."""
    proxy = start_proxy(upstream=llama, inject="limit")
    task = Task(proxy.url, max_tokens=60)
    assert task.calls[:2] == CALLS
    assert struck(proxy)["shortened_calls"] == ["get_city"]
    assert task.error or task.answer == ANSWER


def test_a_cut_answer_is_finished_or_fails_loudly(llama, start_proxy):
    """So small a model may not follow the note that asks it to write its answer again."""
    proxy = start_proxy(upstream=llama, inject="cut-answer")
    task = Task(proxy.url, max_tokens=60)
    assert task.calls == CALLS
    assert struck(proxy)["attempts"] == 2
    if task.error:
        assert struck(proxy)["not_retried"] == "answer_released"
        assert task.shown == ANSWER[: len(ANSWER) // 2]
    else:
        assert task.answer == task.shown == ANSWER


def test_a_limit_that_cuts_every_call_fails_the_agent(llama, start_proxy):
    task = Task(start_proxy(upstream=llama).url, max_tokens=20)
    assert "max_output_tokens" in str(task.error)
    assert task.calls == []


def test_a_limit_that_leaves_nothing_of_a_call_fails_the_run(llama, tmp_path):
    """llama.cpp then sends an empty response as completed, which the agent takes for its answer."""
    agent = "import os; from tests.real_model.test_agent import Task; Task(os.environ['OPENAI_BASE_URL'], max_tokens=5)"
    command = [*TURNGUARD, "run", "--upstream", llama, "--", sys.executable, "-c", agent]
    environment = clean_environment(TURNGUARD_LEDGER=tmp_path / "turns.db", PYTHONPATH=HERE.parents[1])
    ran = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 3, ran.stderr
