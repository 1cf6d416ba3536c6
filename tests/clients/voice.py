"""The task, done by a LiveKit voice agent with no room. Its answer is all that it was given to speak."""

import asyncio
import os
import time

from livekit.agents import Agent, AgentSession, function_tool, llm, utils
from livekit.plugins.openai import responses

from tests.support.openai_agents import note_tool
from tests.support.script import MODEL
from tests.support.task import Job


class Speaker(Agent):
    def __init__(self, tool):
        super().__init__(instructions="You take notes.", tools=[function_tool(tool)])
        self.spoken = ""

    async def transcription_node(self, text, model_settings):
        async for piece in text:
            self.spoken += piece
            yield piece


async def _converse(job, *models):
    model = llm.FallbackAdapter(list(models)) if len(models) > 1 else models[0]
    errors = []
    save = note_tool(job)
    interrupted, both_began, call_ended = set(), asyncio.Event(), asyncio.Event()

    async def save_note(text: str) -> str:
        """Save a note."""
        if job.orphan and not both_began.is_set():
            interrupted.add(text)
            if len(interrupted) == 2:
                both_began.set()
            await call_ended.wait()
            return "too late"
        return await save(text)

    async with utils.http_context.open():
        session = AgentSession(llm=model, vad=None, turn_handling={"turn_detection": "manual"})
        session.on("error", lambda event: event.error.recoverable or errors.append(repr(event.error)))
        await session.start(agent := Speaker(save_note))
        if job.orphan:
            session.generate_reply(user_input="An earlier prompt.")
            await both_began.wait()
            session.interrupt()
        job.began_at = time.monotonic()
        for prompt in job.prompts:
            try:
                await session.run(user_input=prompt)
            except Exception as error:
                errors.append(repr(error))
            reply = {"answer": agent.spoken, "saved": len(job.saved)}
            job.replies.append(reply | ({"error": repr(errors)} if errors else {}))
            agent.spoken = ""
            errors.clear()
        call_ended.set()
        await session.aclose()
        for each in {model, *models}:
            await each.aclose()


def livekit(job):
    options = {} if job.store else {"store": False}
    urls = filter(None, [job.base_url, job.fallback_url])
    models = [responses.LLM(model=MODEL, base_url=f"{url}/responses", api_key=job.key, **options) for url in urls]
    asyncio.run(asyncio.wait_for(_converse(job, *models), 120))


if __name__ == "__main__":  # an agent that names no address, as one that cannot be edited
    unedited = responses.LLM(model=MODEL)
    assert unedited.provider.startswith("127.0.0.1:"), "it would leave loopback"
    asyncio.run(_converse(job := Job(os.environ["OPENAI_BASE_URL"]), unedited))
    print(*job.outcomes())
