"""The task, done with OpenAI's own Python libraries in the way that their guides show."""

import asyncio

import agents
import openai

from tests.support.script import MODEL
from tests.support.task import WEDGED, final_response, plain_loop

agents.set_tracing_disabled(True)


def connection(job):
    return {"base_url": job.base_url, "api_key": job.key}


def note_tool(job):
    async def save_note(text: str) -> str:
        """Save a note."""
        job.saved.append(text)
        await asyncio.sleep(job.tool_seconds)
        return "saved"

    return save_note


def sdk_create(job):
    def respond(request):
        return final_response([event.to_dict() for event in client.responses.create(stream=True, **request)])

    with openai.OpenAI(**connection(job)) as client:
        plain_loop(job, respond)


def sdk_stream(job):
    def respond(request):
        with client.responses.stream(**request) as events:
            return events.get_final_response().to_dict()

    with openai.OpenAI(**connection(job)) as client:
        plain_loop(job, respond)


def sdk_socket(job):
    def events():
        for event in socket:
            if event.type == "error":
                raise RuntimeError(event)
            yield event.to_dict()

    def respond(request):
        socket.response.create(**request)
        return final_response(events())

    with openai.OpenAI(**connection(job)) as client, client.responses.connect() as socket:
        plain_loop(job, respond)


def agents_sdk(job, more_tools=(), **more_settings):
    # The SDK drops an unanswered call from a history that it holds, so the orphan is one that upstream holds.
    if job.orphan:
        state = {"previous_response_id": WEDGED}
    else:
        state = {"auto_previous_response_id": True} if job.chained else {"session": agents.SQLiteSession("task")}
    client = openai.AsyncOpenAI(**connection(job))
    provider = agents.OpenAIProvider(openai_client=client, use_responses_websocket=job.socket)
    settings = agents.ModelSettings(store=job.store, **more_settings)
    tools = [agents.function_tool(note_tool(job)), *more_tools]
    agent = agents.Agent("notes", model=MODEL, model_settings=settings, tools=tools)

    async def send(prompt):
        run = agents.Runner.run_streamed(agent, prompt, run_config=agents.RunConfig(model_provider=provider), **state)
        async for _ in run.stream_events():
            pass
        if job.chained:
            state["previous_response_id"] = run.last_response_id
        return run.final_output

    with asyncio.Runner() as runner:
        job.converse(lambda prompt: runner.run(send(prompt)))
        runner.run(provider.aclose())
        runner.run(client.close())
