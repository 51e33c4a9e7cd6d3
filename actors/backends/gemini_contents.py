"""From a transcript to the contents and tools of the Gemini API. Pure.

A thought signature must go back on the part that it came on. Each block of `Entry.signed` has a `thoughtSignature`,
or the `id` that the model gave a call, or both. Its `call` is the index of that call; without one, it is the text's.
"""

from collections.abc import Collection, Sequence
from typing import Any

from actors.backends.tool_schemas import as_object
from actors.model.backend import ToolSchema
from actors.model.text import arguments_object
from actors.model.transcript import Entry

NO_SIGNATURE = "skip_thought_signature_validator"
"""Google's stand-in for the signature of a call that another model made. A call with none at all is refused."""
GIF = "image/gif"


def wire_name(name: str) -> str:
    """A function's name must begin with a letter or an underscore."""
    return name if name[:1].isalpha() or name.startswith("_") else f"_{name}"


def declaration(tool: ToolSchema) -> dict[str, Any]:
    """`parameters` would take only a subset of OpenAPI, where `parametersJsonSchema` takes JSON Schema."""
    tool = as_object(tool)
    schema = {word: rule for word, rule in tool.parameters.items() if word != "$schema"}
    return {"name": wire_name(tool.name), "description": tool.description, "parametersJsonSchema": schema}


def contents(messages: Sequence[Entry], refused_types: Collection[str]) -> list[dict[str, Any]]:
    """The results of parallel calls share one content, which must hold nothing else."""
    built: list[dict[str, Any]] = []
    asked: dict[str, dict[str, Any]] = {}
    last_role = ""
    for entry in messages:
        if entry.role == "assistant":
            parts = _model_parts(entry)
            sent = [part["functionCall"] for part in parts if "functionCall" in part]
            asked = {call.id: wire for call, wire in zip(entry.calls, sent, strict=True)}
        elif entry.role == "tool":
            call = asked.get(entry.call_id, {"name": wire_name(entry.tool)})
            answer: dict[str, Any] = {name: call[name] for name in ("id", "name") if name in call}
            answer["response"] = {"error" if entry.error else "output": entry.text}
            parts = [{"functionResponse": answer}]
        else:
            parts = _user_parts(entry, refused_types)
        if entry.role != last_role:
            built.append({"role": "model" if entry.role == "assistant" else "user", "parts": []})
        built[-1]["parts"] += parts
        last_role = entry.role
    return built


def _user_parts(entry: Entry, refused_types: Collection[str]) -> list[dict[str, Any]]:
    parts: list[dict[str, Any]] = [{"text": entry.text}] if entry.text else []
    for image in entry.images:
        if image.media_type in refused_types:
            parts.append({"text": "[An image was attached, which this model cannot see]"})
        else:  # msgspec writes bytes as base64.
            parts.append({"inlineData": {"mimeType": image.media_type, "data": image.data}})
    return parts


def _model_parts(entry: Entry) -> list[dict[str, Any]]:
    signatures = {
        block.get("call"): block["thoughtSignature"] for block in entry.signed if "thoughtSignature" in block
    }
    ids = {block["call"]: block["id"] for block in entry.signed if "call" in block and "id" in block}
    parts: list[dict[str, Any]] = []
    if entry.text.strip():
        parts.append({"text": entry.text})
        if None in signatures:
            parts[0]["thoughtSignature"] = signatures.pop(None)
    # Of parallel calls only the first is signed, and only that one is checked.
    signatures.setdefault(0, signatures.get(None, NO_SIGNATURE))
    for index, call in enumerate(entry.calls):
        wire = {"name": wire_name(call.name), "args": arguments_object(call.arguments)}
        if index in ids:
            wire["id"] = ids[index]
        parts.append({"functionCall": wire})
        if index in signatures:
            parts[-1]["thoughtSignature"] = signatures[index]
    return parts
