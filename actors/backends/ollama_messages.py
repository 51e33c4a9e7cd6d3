"""From a request to the messages and tools of Ollama's chat API. Pure."""

from typing import Any

from actors.backends.tool_schemas import as_object
from actors.model.backend import Request, ToolSchema
from actors.model.text import arguments_object
from actors.model.transcript import Entry

UNSEEN_IMAGE = "\n[An image was attached, which this model cannot see]"
REFERENCES_MAX = 100
"""How many references are written out in one tool. Without a bound, a small schema could grow exponentially."""

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/webp")


def chat_messages(request: Request, *, tools: bool, images: bool) -> list[dict[str, Any]]:
    """The template of a model without `tools` drops calls and results, so it is told of those as text."""
    messages = [{"role": "system", "content": request.system}] if request.system else []
    names = {call.id: call.name for entry in request.messages for call in entry.calls}
    for entry in request.messages:
        name = names.get(entry.call_id, entry.tool)
        if entry.role == "assistant":
            messages.append(_assistant(entry, tools))
        elif entry.role != "tool":
            messages.append(_user(entry, images))
        elif tools:
            messages.append({"role": "tool", "tool_name": name, "content": entry.text})
        else:
            messages.append({"role": "user", "content": f"[The tool {name} returned]\n{entry.text}"})
    return messages


def _user(entry: Entry, images: bool) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "user", "content": entry.text}
    seen = [image.data for image in entry.images if images and image.media_type in _IMAGE_TYPES]
    if seen:
        message["images"] = seen  # msgspec writes bytes as base64.
    if len(seen) < len(entry.images):
        message["content"] += UNSEEN_IMAGE
    return message


def _assistant(entry: Entry, tools: bool) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": entry.text}
    if not entry.calls:
        return message
    if not tools:
        told = [f"[Called the tool {call.name} with {call.arguments}]" for call in entry.calls]
        return message | {"content": "\n".join([entry.text, *told]).lstrip()}
    if entry.signed and isinstance(thinking := entry.signed[0].get("thinking"), str):
        message["thinking"] = thinking
    message["tool_calls"] = [
        {"function": {"name": call.name, "arguments": arguments_object(call.arguments)}}
        for call in entry.calls
    ]
    return message


def tool_definition(tool: ToolSchema) -> dict[str, Any]:
    tool = as_object(tool)
    parameters = _Simplifier(tool.parameters).simplified(tool.parameters, ())
    described = {"name": tool.name, "description": tool.description}
    return {"type": "function", "function": described | {"parameters": parameters}}


class _Simplifier:
    """Ollama reads a schema into fixed fields: it drops `$ref`, `oneOf` and `const`, and fails on `true`."""

    def __init__(self, root: dict[str, Any]) -> None:
        self._root, self._references = root, 0

    def simplified(self, rule: Any, within: tuple[str, ...]) -> dict[str, Any]:
        if not isinstance(rule, dict):
            return {}
        simple = {word: rule[word] for word in ("type", "description", "enum") if rule.get(word)}
        if "const" in rule:
            simple["enum"] = [rule["const"]]
        if isinstance(rule.get("required"), list):
            simple["required"] = rule["required"]
        if "items" in rule:
            simple["items"] = self.simplified(rule["items"], within)
        if isinstance(properties := rule.get("properties"), dict):
            simple["properties"] = {
                name: self.simplified(inner, within) for name, inner in properties.items()
            }
        if isinstance(choices := rule.get("anyOf") or rule.get("oneOf"), list):
            simple["anyOf"] = [self.simplified(choice, within) for choice in choices]
        if isinstance(parts := rule.get("allOf"), list) and len(parts) == 1:
            return self.simplified(parts[0], within) | simple
        if isinstance(reference := rule.get("$ref"), str):
            return self._followed(reference, within) | simple
        return simple

    def _followed(self, reference: str, within: tuple[str, ...]) -> dict[str, Any]:
        self._references += 1
        if reference in within or self._references > REFERENCES_MAX:
            return {"type": "object"}
        target: Any = self._root
        for step in reference.split("/")[1:]:
            target = target.get(step) if isinstance(target, dict) else None
        return self.simplified(target, (*within, reference))
