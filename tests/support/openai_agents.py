"""The task, done with OpenAI's own Python libraries in the way that their guides show."""

import asyncio
import json

import agents
import openai

from tests.support.script import MODEL, TOOLS, call
from tests.support.task import WEDGED

agents.set_tracing_disabled(True)


def _sdk_loop(job, respond):
    history, previous = [call()] if job.orphan else [], openai.omit

    def send(prompt):
        nonlocal history, previous
        history.append({"role": "user", "content": prompt})
        while response := respond(client, model=MODEL, tools=TOOLS, input=history, previous_response_id=previous):
            history += [item.to_dict() for item in response.output]
            if job.chained:
                history, previous = [], response.id
            calls = [item for item in response.output if item.type == "function_call"]
            if not calls:
                return response.output_text
            for each in calls:
                history.append({"type": "function_call_output", "call_id": each.call_id, "output": "saved"})
                job.saved.append(json.loads(each.arguments)["text"])
        return ""

    with openai.OpenAI(base_url=job.base_url, api_key="sk-test") as client:
        job.converse(send)


def sdk_create(job):
    def respond(client, **request):
        ends = ("response.completed", "response.incomplete", "response.failed")
        events = list(client.responses.create(stream=True, **request))
        return next((event.response for event in events if event.type in ends), None)

    _sdk_loop(job, respond)


def sdk_stream(job):
    def respond(client, **request):
        with client.responses.stream(**request) as events:
            return events.get_final_response()

    _sdk_loop(job, respond)


def agents_sdk(job):
    @agents.function_tool
    def save_note(text: str) -> str:
        job.saved.append(text)
        return "saved"

    # The SDK drops an unanswered call from a history that it holds, so the orphan is one that upstream holds.
    if job.orphan:
        state = {"previous_response_id": WEDGED}
    else:
        state = {"auto_previous_response_id": True} if job.chained else {"session": agents.SQLiteSession("task")}

    async def send(prompt):
        async with openai.AsyncOpenAI(base_url=job.base_url, api_key="sk-test") as client:
            agent = agents.Agent("notes", model=agents.OpenAIResponsesModel(MODEL, client), tools=[save_note])
            run = agents.Runner.run_streamed(agent, prompt, **state)
            async for _ in run.stream_events():
                pass
            return run.final_output

    job.converse(lambda prompt: asyncio.run(send(prompt)))
