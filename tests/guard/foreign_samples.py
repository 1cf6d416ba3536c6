"""Calls of other model families written as text, and texts that only talk of them. All are model-written."""

TOOL_NAMES = {"get_rate", "read", "mcp__bank__list_standing_orders"}
JSON_CALL = '{"name": "get_rate", "arguments": {"pair": "EURNOK"}}'
HERMES = f"<tool_call>\n{JSON_CALL}\n</tool_call>"
QWEN = "<function=get_rate>\n<parameter=pair>\nEURNOK\n</parameter>\n</function>\n</tool_call>"
GLM = "<tool_call>get_rate<arg_key>pair</arg_key><arg_value>EURNOK</arg_value></tool_call>"
MISTRAL = '[TOOL_CALLS]get_rate[ARGS]{"pair": "EURNOK"}'
KIMI = '<|tool_call_begin|>functions.get_rate:0<|tool_call_argument_begin|>{"pair":"EURNOK"}<|tool_call_end|>'
GEMMA = '<|tool_call>call:get_rate{pair:<|"|>EURNOK<|"|>}<tool_call|>'


def dsml(bars):
    return f'<{bars}tool_calls>\n<{bars}invoke name="get_rate">\n<{bars}parameter name="pair" string="true">EURNOK'


CALLS = {
    "hermes": HERMES,
    "hermes, with no arguments": '<tool_call>{"name": "get_rate"}</tool_call>',
    "hermes, arguments first": "<tool_call>\n{'arguments': {'pair': 'EURNOK'}, 'name': 'get_rate'}\n</tool_call>",
    "hermes, in a made-up tag": f"<function-call> {JSON_CALL}",
    "hermes, with doubled braces": f"<tool_call>\n{{{JSON_CALL}}}\n</tool_call>",
    "hermes, with a fence inside": f"<tool_call>\n```json\n{JSON_CALL}\n```\n</tool_call>",
    "hermes, in elements": "<tool_call>\n<tool_name>get_rate</tool_name>\n<pair>EURNOK</pair>",
    "qwen": f"<tool_call>\n{QWEN}",
    "qwen, with no opening tag": QWEN,
    "qwen, with Windows line ends": QWEN.replace("\n", "\r\n"),
    "qwen, with an attribute": '<function name="get_rate"><parameter name="pair">EURNOK</parameter></function>',
    "deepseek v3": "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>get_rate\n```json\n{}",
    "deepseek v3, in ascii": "<|tool_call_begin|>function<|tool_sep|>get_rate\n```json\n{}\n```",
    "deepseek v3.1": '<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>get_rate<｜tool▁sep｜>{"pair":"EURNOK"}',
    "deepseek v3.1, spaced": '< | tool▁call▁begin | >get_rate< | tool▁sep | >{"pair":"EURNOK"}',
    **{
        f"dsml as <{bars}": dsml(bars)
        for bars in ["｜DSML｜", "｜｜DSML｜｜", "|DSML|", "||DSML||", "‖DSML‖", "DSML｜"]
    },
    "dsml, spaced": dsml(" | DSML | "),
    "dsml, token deleted": dsml(""),
    "dsml, with no wrapper": '<invoke name="get_rate">\n</invoke>',
    "kimi": f"<|tool_calls_section_begin|>{KIMI}",
    "kimi, spaced": KIMI.replace("|>", "|> ").replace("0<", "0 <"),
    "kimi, with no number": KIMI.replace(":0", ""),
    "kimi, tokens deleted": 'functions.get_rate:3{"pair":"EURNOK"}',
    "kimi k3": '<|open|>tools<|sep|><|open|>call tool="get_rate" index="1"<|sep|><|open|>argument key="pair"',
    "kimi k3, tokens deleted": 'call tool="get_rate" index="1"argument key="pair" type="string"EURNOK',
    "glm": GLM,
    "glm, on several lines": GLM.replace("<arg", "\n<arg"),
    "glm, with a wrong tag": GLM.replace("<arg_key>", "<tool_call>"),
    "glm, with no arguments": "<tool_call>get_rate</tool_call>",
    "glm, with a shell command": "<tool_call>get_rate<arg_key>run</arg_key><arg_value>cat > rates and more\n",
    "mistral": MISTRAL,
    "mistral, as a list": f"[TOOL_CALLS] [{JSON_CALL}]",
    "mistral, as a list with its token deleted": f"[{JSON_CALL}]",
    "mistral, with an id": '[TOOL_CALLS]get_rate[CALL_ID]a1B2c3D4e[ARGS]{"pair": "EURNOK"}',
    "gemma": GEMMA,
    "gemma, tokens deleted": "call:get_rate{pair:EURNOK}",
    "gemma, with code in its arguments": 'call:get_rate{note:<|"|>if (a) { b } else c\n',
    "gemma 3": '<tool_code>\nprint(get_rate("EURNOK"))\n</tool_code>',
    "functiongemma": "<start_function_call>call:get_rate{pair:<escape>EURNOK<escape>}<end_function_call>",
    "llama": '<|python_tag|>{"type": "function", "name": "get_rate", "parameters": {"pair": "EURNOK"}}',
    "llama, built in": '<|python_tag|>get_rate.call(pair="EURNOK")',
    "llama, in a function tag": '<function=get_rate>{"pair": "EURNOK"}</function>',
    "llama, in a broken function tag": '<function=get_rate,{"pair": "EURNOK"}</function>',
    "llama 4": '<|python_start|>[get_rate(pair="EURNOK")]<|python_end|>',
    "llama 4, tokens deleted": '[get_rate(pair="EURNOK")]',
    "bare json": JSON_CALL,
    "bare json, indented": '{\n  "name": "get_rate",\n  "parameters": {\n    "pair": "EURNOK"\n  }\n}',
    "bare json, in an envelope": f'{{"tool_calls": [{{"id": "call_1", "type": "function", "function": {JSON_CALL}}}]}}',
}
# The name comes before the marker here, so it may have left before the leak is known.
NAME_FIRST_CALLS = {
    "mistral": 'get_rate[ARGS]{"pair": "EURNOK"}',
    "mistral, with an id": 'get_rate[CALL_ID]a1B2c3D4e[ARGS]{"pair": "EURNOK"}',
    "mistral, tokens deleted": 'get_rate{"pair": "EURNOK"}',
    "kimi": 'get_rate:1<|tool_call_argument_begin|>{"pair":"EURNOK"}',
    "deepseek": 'get_rate<｜tool▁sep｜>{"pair":"EURNOK"}',
    "glm": GLM.removeprefix("<tool_call>"),
    "gemma": 'get_rate{pair:<|"|>EURNOK<|"|>}',
    "glm 4": 'get_rate\n{"pair": "EURNOK"}',
}
TALK = {
    "in a fence": f"Qwen writes:\n```xml\n{HERMES}\n```\nThat is all.",
    "in a code span": f"Mistral writes `{MISTRAL}`",
    "in quotation marks": f"The log has “{GLM}”",
    "in a block quote": "".join(f"> {line}\n" for line in HERMES.splitlines()),
    "in an indented block": "Like so:\n\n" + "".join(f"    {line}\n" for line in HERMES.splitlines()),
    "in a table": f"| GLM | {GLM} |",
    "in a comment": f"# {MISTRAL}",
    "in a list": f"Formats:\n- {JSON_CALL}\n- **Mistral**: {MISTRAL}\n- Kimi: {KIMI}\n1. {GEMMA}\n",
    "after a label": f"User: What is the rate?\nAssistant: {JSON_CALL}\n**Mistral:** {MISTRAL}",
    "a tag in a sentence": "The parser looks for <tool_call> and then for a name such as get_rate.",
    "a tag before a verb": "After <tool_call> read the name.",
    "a header in a sentence": "The tag <function=get_rate> opens the call",
    "a sentence runs on": f"It wrote {KIMI} and stopped.",
    "a sentence ends with it": f"It wrote <tool_call>{JSON_CALL}</tool_call>.",
    "a sentence starts with it": f"{MISTRAL} is how Mistral asks.",
    "a Chinese sentence runs on": f"模型输出了{GLM}这样的文本",
    "abridged": "Mistral writes [TOOL_CALLS]get_rate[ARGS]{...}",
    "an assignment": f"call = {JSON_CALL}",
    "an argument": f"parse({MISTRAL}",
    "json in a sentence": f"Then send {JSON_CALL}",
    "a value in other json": f'{{"example": {JSON_CALL}}}',
    "a name and json in a sentence": 'The server could not read {"pair": "EURNOK"}',
    "a record": '{"name": "read", "count": 3}',
    "a tool's definition": '{"name": "get_rate", "parameters": {"type": "object", "properties": {}}}',
    "a block of a config file": "read {\n  timeout 5;\n}",
    "a link": "[read](https://example.com) and [get_rate(pair)](#get_rate)",
    "harmony": 'to=functions.get_rate {"pair":"EURNOK"}',
    "harmony's wrapper": '{"tool_uses":[{"recipient_name":"functions.get_rate","parameters":{}}]}',
    "a longer name": HERMES.replace("get_rate", "get_rates"),
    "a name that ends alike": 'thread{"id": 1}',
}
