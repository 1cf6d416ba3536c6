"""The clients of the matrices, by their names in the manual."""

from tests.clients import frameworks
from tests.clients.programs import codex, node, opencode, pi
from tests.clients.voice import livekit
from tests.support import openai_agents

HTTP_CLIENTS = {
    "Codex": codex,
    "pi": pi,
    "opencode": opencode,
    "Python `create`": openai_agents.sdk_create,
    "Python `stream`": openai_agents.sdk_stream,
    "Node `create`": node("create"),
    "Node `stream`": node("stream"),
    "Node 6.49 `stream`": node("stream", "openai-6.49"),
    "Node 6.45 `stream`": node("stream", "openai-6.45"),
    "Agents SDK": openai_agents.agents_sdk,
    "Pydantic AI": frameworks.pydantic,
    "LangChain": frameworks.langchain,
    "AI SDK": node("ai", "ai"),
}
# With each client, whether it has its responses stored. Codex never does.
SOCKET_CLIENTS = {
    "LiveKit": (livekit, True),
    "unstored LiveKit": (livekit, False),
    "Codex": (codex, False),
    "Agents SDK": (openai_agents.agents_sdk, True),
    "Pydantic AI": (frameworks.pydantic, True),
    "unstored Pydantic AI": (frameworks.pydantic, False),
    "Python": (openai_agents.sdk_socket, True),
}
