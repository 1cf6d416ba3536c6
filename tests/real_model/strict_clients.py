"""The task of two tools, as a program: `python -m tests.real_model.strict_clients CLIENT BASE_URL`.

It runs in the environment that `tests/clients/run` installs, and prints the calls that ran and the answer.
"""

import asyncio
import json
import sys
from typing import Literal

import openai
import pydantic_ai
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI
from pydantic_ai import messages
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.real_model.conftest import MODEL
from tests.real_model.test_agent import CITIES, WEATHER, example, question

EXAMPLES = [*example("Ann"), *example("Bob")]
QUESTION = question("Eve")
calls = []


def get_city(name: Literal["Ann", "Bob", "Eve"]) -> str:
    """The city where a person lives."""
    calls.append(f"get_city {name}")
    return CITIES[name]


def get_weather(city: Literal["Oslo", "Rome", "Paris"]) -> str:
    """The weather in a city."""
    calls.append(f"get_weather {city}")
    return WEATHER[city]


def _declared(tool, argument, choices):
    schema = {"properties": {argument: {"type": "string", "enum": list(choices)}}, "required": [argument]}
    return {"type": "function", "name": tool.__name__, "parameters": {"type": "object"} | schema}


def openai_stream(connection):
    client = openai.OpenAI(**connection)
    tools = [_declared(get_city, "name", CITIES), _declared(get_weather, "city", WEATHER)]
    history = [*EXAMPLES, QUESTION]
    for _ in range(4):
        with client.responses.stream(model=MODEL, tools=tools, input=history) as events:
            response = events.get_final_response()
        history += [item.to_dict() for item in response.output]
        made = [item for item in response.output if item.type == "function_call"]
        if not made:
            break
        for call in made:
            output = {"get_city": get_city, "get_weather": get_weather}[call.name](**json.loads(call.arguments))
            history.append({"type": "function_call_output", "call_id": call.call_id, "output": output})
    return response.output_text


def pydantic(connection):
    def as_message(item):
        match item:
            case {"role": "user"}:
                return messages.ModelRequest([messages.UserPromptPart(item["content"])])
            case {"role": "assistant"}:
                return messages.ModelResponse([messages.TextPart(item["content"])])
            case {"type": "function_call"}:
                return messages.ModelResponse([messages.ToolCallPart(item["name"], item["arguments"], item["call_id"])])
        tool = item["call_id"].rpartition("_")[0]
        return messages.ModelRequest([messages.ToolReturnPart(tool, item["output"], item["call_id"])])

    async def follow(context, events):
        async for _ in events:
            pass

    model = OpenAIResponsesModel(MODEL, provider=OpenAIProvider(**connection))
    agent = pydantic_ai.Agent(model, tools=[get_city, get_weather])
    history = list(map(as_message, EXAMPLES))
    return asyncio.run(agent.run(QUESTION["content"], message_history=history, event_stream_handler=follow)).output


def langchain(connection):
    def as_message(item):
        match item:
            case {"role": "user"}:
                return HumanMessage(item["content"])
            case {"role": "assistant"}:
                return AIMessage(item["content"])
            case {"type": "function_call"}:
                call = {"name": item["name"], "args": json.loads(item["arguments"]), "id": item["call_id"]}
                return AIMessage("", tool_calls=[call])
        return ToolMessage(item["output"], tool_call_id=item["call_id"])

    model = ChatOpenAI(model=MODEL, use_responses_api=True, streaming=True, **connection)
    agent = create_agent(model, [get_city, get_weather])
    return agent.invoke({"messages": list(map(as_message, [*EXAMPLES, QUESTION]))})["messages"][-1].text


if __name__ == "__main__":
    client = {"openai_stream": openai_stream, "pydantic": pydantic, "langchain": langchain}[sys.argv[1]]
    answer = client({"base_url": sys.argv[2], "api_key": "none"})
    print(json.dumps({"calls": calls, "answer": answer}))
