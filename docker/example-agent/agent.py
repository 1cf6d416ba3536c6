"""An agent with one tool. It knows nothing of the proxy: OPENAI_BASE_URL does it all."""

import json
import os

from openai import OpenAI
from openai.types.responses import FunctionToolParam

SAVE_NOTE: FunctionToolParam = {
    "type": "function",
    "name": "save_note",
    "parameters": {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]},
    "strict": False,
}

client, model = OpenAI(), os.environ["MODEL"]
response = client.responses.create(model=model, tools=[SAVE_NOTE], input="Save a note to water the plants.")
while calls := [item for item in response.output if item.type == "function_call"]:
    for call in calls:
        print("saved:", json.loads(call.arguments)["text"])
    response = client.responses.create(
        model=model,
        tools=[SAVE_NOTE],
        previous_response_id=response.id,
        input=[{"type": "function_call_output", "call_id": call.call_id, "output": "saved"} for call in calls],
    )
print(response.output_text)
