"""Is a request valid for its provider? The shapes are the official SDKs', with unknown fields refused too.

What a type cannot say, such as which item must follow which, is from the providers' documents and error messages.
The SDKs are imported where they are used, since that takes seconds.
"""

import base64
import json
import re
import warnings

from tests.support.sdk_types import misfits

NO_SIGNATURE = "skip_thought_signature_validator"


def seal(api):
    """The signature that the stand-in for `api` puts on its reasoning."""
    return base64.b64encode(f"sealed by {api}".encode()).decode()


def _check_tools(schemas):
    assert len(schemas) <= 128, "too many tools"
    for schema in schemas:
        assert schema["type"] == "object" and not {"anyOf", "oneOf", "allOf"} & schema.keys(), "a tool's top"


def _check_pairs(steps):
    """Each step is ("call", id), ("result", id) or ("user", None)."""
    seen, waiting = set(), set()
    for kind, call_id in [*steps, ("user", None)]:
        if kind == "call":
            assert re.fullmatch(r"[\w-]{1,40}", call_id, re.ASCII) and call_id not in seen, "a bad call id"
            seen.add(call_id)
            waiting.add(call_id)
        elif kind == "result":
            assert call_id in waiting, "a result without its call"
            waiting.remove(call_id)
        else:
            assert not waiting, "a call without its result"


def check_responses(body):
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    assert not (why := misfits(body, ResponseCreateParamsStreaming)), why
    assert body["store"] is False and body.get("max_output_tokens", 16) >= 16
    _check_tools([tool["parameters"] for tool in body.get("tools", ())])
    items, steps, reasoned = body["input"], [], False
    for item, following in zip(items, [*items[1:], {}], strict=True):
        if item["type"] == "reasoning":
            assert item["encrypted_content"] == seal("responses"), "reasoning that is not ours"
            assert "id" in following, "reasoning without its required following item"
            reasoned = True
        elif "id" in item:
            assert reasoned or "phase" in item, "an item without its required reasoning"
        else:
            reasoned = False
        kind = {"function_call": "call", "function_call_output": "result"}.get(item["type"], item.get("role"))
        if kind in ("call", "result", "user"):
            steps.append((kind, item.get("call_id")))
    _check_pairs(steps)


def check_chat(body):
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

    assert not (why := misfits(body, CompletionCreateParamsStreaming)), why
    _check_tools([tool["function"]["parameters"] for tool in body.get("tools", ())])
    steps = []
    for message in body["messages"]:
        steps.append(("result" if message["role"] == "tool" else "user", message.get("tool_call_id")))
        steps += [("call", call["id"]) for call in message.get("tool_calls", ())]
    _check_pairs(steps)


def check_anthropic(body):
    from anthropic.types.message_create_params import MessageCreateParamsStreaming

    assert not (why := misfits(body, MessageCreateParamsStreaming)), why
    _check_tools([tool["input_schema"] for tool in body.get("tools", ())])
    steps = []
    for index, message in enumerate(body["messages"]):
        assert message["role"] == ("user", "assistant")[index % 2], "roles must alternate"
        for block in message["content"]:
            assert block["type"] != "thinking" or block["signature"] == seal("anthropic"), "a bad signature"
            kind = {"tool_use": "call", "tool_result": "result"}.get(block["type"], "user")
            steps.append((kind, block.get("id") or block.get("tool_use_id")))
    _check_pairs(steps)
    last_reply = body["messages"][-2]["content"] if len(body["messages"]) > 1 else [{"type": "text"}]
    if body.get("thinking", {}).get("type") == "enabled" and last_reply[-1]["type"] == "tool_use":
        assert last_reply[0]["type"] == "thinking", "thinking began in the middle of a tool loop"


def check_ollama(body):
    """The server reads a few fields that its SDK lacks. `tests/actors/test_real_servers.py` shows that it does."""
    from ollama import Image, Message, Options, Tool
    from ollama._types import ChatRequest

    def known_to_sdk(rule):
        assert rule.keys() <= {"type", "description", "enum", "items", "anyOf", "properties", "required"}
        for inner in (*rule.get("anyOf", ()), *rule.get("properties", {}).values()):
            known_to_sdk(inner)
        return {word: rule[word] for word in rule.keys() - {"anyOf", "properties", "required"}}

    plain = {name: body[name] for name in body.keys() - {"truncate", "shift", "tools"}}
    ChatRequest.model_validate(plain, extra="forbid")
    Options.model_validate(body["options"], extra="forbid", strict=True)
    for tool in body.get("tools", ()):
        schema = tool["function"]["parameters"]
        fields = {name: known_to_sdk(rule) for name, rule in schema["properties"].items()}
        function = tool["function"] | {"parameters": schema | {"properties": fields}}
        Tool.model_validate(tool | {"function": function}, extra="forbid")
    waiting = []
    for message in body["messages"]:
        images = [Image(value=base64.b64decode(data, validate=True)) for data in message.get("images", ())]
        Message.model_validate(message | {"images": images}, extra="forbid")
        if message["role"] == "tool":
            assert message["tool_name"] == waiting.pop(0), "a result without its call"
        else:
            assert not waiting, "a call without its result"
            waiting = [call["function"]["name"] for call in message.get("tool_calls", ())]


def check_gemini(body):
    from google.genai import types as genai

    kinds = {
        "contents": genai.Content,
        "systemInstruction": genai.Content,
        "tools": genai.Tool,
        "generationConfig": genai.GenerationConfig,
        "safetySettings": genai.SafetySetting,
    }
    with warnings.catch_warnings(action="error"):  # An unknown member of an enum is only a warning.
        for name, value in body.items():
            for part in value if isinstance(value, list) else [value]:
                kinds[name].model_validate_json(json.dumps(part), extra="forbid")
    for tool in body.get("tools", ()):
        assert all(re.match(r"[A-Za-z_]", one["name"]) for one in tool["functionDeclarations"]), (
            "a tool's name"
        )
        _check_tools([one["parametersJsonSchema"] for one in tool["functionDeclarations"]])
    waiting, last_role = [], "model"
    for content in body["contents"]:
        parts = content["parts"]
        assert parts and all(part.get("text") != "" for part in parts), "an empty part"
        signatures = {part.get("thoughtSignature") for part in parts}
        assert signatures <= {None, NO_SIGNATURE, seal("gemini")}, "a corrupted signature"
        results = [part["functionResponse"] for part in parts if "functionResponse" in part]
        assert [(one["name"], one.get("id")) for one in results] == waiting, "results must match their calls"
        assert len(results) in (0, len(parts)), "results share their turn"
        calls = [part for part in parts if "functionCall" in part]
        assert not calls or ("thoughtSignature" in calls[0] and last_role == "user"), (
            "a call with no signature"
        )
        waiting = [(part["functionCall"]["name"], part["functionCall"].get("id")) for part in calls]
        last_role = content["role"]
    assert last_role == "user"
