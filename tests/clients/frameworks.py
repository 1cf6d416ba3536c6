"""The task, done with Pydantic AI and with LangChain."""

import asyncio
import threading

import pydantic_ai
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.support.openai_agents import connection, note_tool
from tests.support.script import MODEL
from tests.support.task import WEDGED


def pydantic(job):
    settings = {"openai_store": job.store}
    if job.socket:
        settings["openai_transport"] = "websocket"
    if job.orphan or (job.chained and not job.socket):  # on a socket it chains unasked
        settings["openai_previous_response_id"] = WEDGED if job.orphan else "auto"
    model = OpenAIResponsesModel(MODEL, provider=OpenAIProvider(**connection(job)))
    if job.fallback_url:
        second = OpenAIProvider(base_url=job.fallback_url, api_key=job.key)
        model = FallbackModel(model, OpenAIResponsesModel(MODEL, provider=second))
    agent, history = pydantic_ai.Agent(model, tools=[note_tool(job)], model_settings=settings), []

    async def follow(context, events):
        async for _ in events:
            pass

    async def send(prompt):
        async with agent:
            run = await agent.run(prompt, message_history=history, event_stream_handler=follow)
        history[:] = run.all_messages()
        return run.output

    with asyncio.Runner() as runner:
        job.converse(lambda prompt: runner.run(send(prompt)))


def langchain(job):
    options = {"use_responses_api": True, "streaming": True, "use_previous_response_id": job.chained}
    model = ChatOpenAI(model=MODEL, store=job.store, **connection(job), **options)
    agent = create_agent(model, [note_tool(job)], checkpointer=InMemorySaver())
    earlier = [AIMessage("", tool_calls=[{"name": "save_note", "args": {}, "id": "call_lost"}])] if job.orphan else []

    async def send(prompt):
        state = await agent.ainvoke({"messages": [*earlier, ("user", prompt)]}, {"configurable": {"thread_id": "1"}})
        return state["messages"][-1].text

    job.converse(lambda prompt: asyncio.run_coroutine_threadsafe(send(prompt), _LANGCHAIN_LOOP).result())


# LangChain keeps its connections from one model object to the next, so they must share an event loop.
_LANGCHAIN_LOOP = asyncio.new_event_loop()
threading.Thread(target=_LANGCHAIN_LOOP.run_forever, daemon=True).start()
