"""Node's `AzureOpenAI` under `turnguard run`. Python's is in tests/cli/test_addresses.py."""

import subprocess

import pytest

from tests.clients.programs import HERE
from tests.support.running import TURNGUARD, clean_environment
from tests.support.script import say, whole

AGENT = """
import { AzureOpenAI } from "openai";
const client = new AzureOpenAI({ apiVersion: "preview", %s });
console.log((await client.responses.create({ model: "gpt-5.4", input: "Hello" })).output_text);
"""


@pytest.mark.parametrize("endpoint", ["", "endpoint: process.env.AZURE_OPENAI_ENDPOINT"])
def test_nodes_azure_client_is_guarded_though_an_openai_key_is_set(upstream, tmp_path, endpoint):
    upstream.will_send(whole(say("Hello.")))
    origin = f"http://127.0.0.1:{upstream.port}"
    keys = {"AZURE_OPENAI_API_KEY": "azure-key", "OPENAI_API_KEY": "sk-openai"}
    environment = clean_environment(**keys, AZURE_OPENAI_ENDPOINT=origin, https_proxy=origin)
    agent = ["node", "--input-type=module", "--eval", AGENT % endpoint]
    command = [*TURNGUARD, "run", "--strict", "--ledger", tmp_path / "turns.db", "--", *agent]
    ran = subprocess.run(command, env=environment, cwd=HERE, capture_output=True, text=True, timeout=60)
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout == "Hello.\n"
    (received,) = upstream.received
    assert received.target == "/openai/responses?api-version=preview"
    assert received.header("api-key") == ["azure-key"]
