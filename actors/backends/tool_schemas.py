"""Tools as a provider will take them. One tool that it refuses would fail every request of the agent.

A schema is only loosened, never reshaped: the model writes the arguments that the tool expects, so neither a call nor
the history needs translating back. The tool still checks them against its own schema.
"""

import logging
from typing import Any

import msgspec

from actors.model.backend import ToolSchema

log = logging.getLogger("trioclaw")

OPENAI_TOOLS_MAX = 128
WARNINGS_MAX = 20
"""A sender may bring other tools with each message."""
NESTING_MAX = 16
"""How far references and choices are followed from the top. A schema may refer to itself."""

_REFUSED_AT_TOP = ("anyOf", "oneOf", "allOf", "enum", "const", "not", "$ref")


class ToolFitter:
    """Fits the tools of one backend's requests."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._warned_of: set[str] = set()

    def fit(self, tools: tuple[ToolSchema, ...], most: int | None) -> list[ToolSchema]:
        """Those beyond `most` are left out: first an MCP server's, named `server__tool`, and then the last."""
        if most is not None and len(tools) > most:
            tools = tuple(sorted(tools, key=lambda tool: "__" in tool.name))
            self._warn(most, ", ".join(tool.name for tool in tools[most:]))
        return [as_object(tool) for tool in tools[:most]]

    def _warn(self, most: int, dropped: str) -> None:
        if dropped not in self._warned_of and len(self._warned_of) < WARNINGS_MAX:
            self._warned_of.add(dropped)
            log.warning(
                "%s takes at most %d tools, so it is not offered these: %s. Give the agent fewer tools.",
                self._model,
                most,
                dropped,
            )


def as_object(tool: ToolSchema) -> ToolSchema:
    """`tool` with a plain object at the top of its schema. What that cannot say moves to the description."""
    schema = tool.parameters
    if (
        schema.get("type") == "object"
        and "properties" in schema
        and schema.keys().isdisjoint(_REFUSED_AT_TOP)
    ):
        return tool
    properties, required = _fields(schema, schema, [])
    plain = {word: value for word, value in schema.items() if word not in _REFUSED_AT_TOP}
    plain |= {"type": "object", "properties": properties}
    if required:
        plain["required"] = required
    rules = {word: schema[word] for word in _REFUSED_AT_TOP if word in schema and word != "$ref"}
    if not rules:
        return ToolSchema(tool.name, tool.description, plain)
    named = {word: schema[word] for word in ("$defs", "definitions") if word in schema}
    note = f"The arguments must also fit this JSON Schema: {msgspec.json.encode(rules | named).decode()}"
    return ToolSchema(tool.name, f"{tool.description}\n\n{note}".lstrip(), plain)


def _fields(rule: Any, root: dict[str, Any], above: list[int]) -> tuple[dict[str, Any], list[str]]:
    """Every property that `rule` may have, and those that it always needs."""
    if not isinstance(rule, dict) or id(rule) in above or len(above) > NESTING_MAX:
        return {}, []
    above = [*above, id(rule)]
    own = rule.get("properties")
    properties = dict(own) if isinstance(own, dict) else {}
    required = [name for name in _listed(rule, "required") if isinstance(name, str)]
    for part in [_referred(rule, root), *_listed(rule, "allOf")]:
        more, needed = _fields(part, root, above)
        properties |= {name: _both(properties.get(name), inner) for name, inner in more.items()}
        required += needed
    for word in ("anyOf", "oneOf"):
        choices = [_fields(choice, root, above) for choice in _listed(rule, word)]
        for name in dict.fromkeys(name for more, _ in choices for name in more):
            properties.setdefault(name, _either([more[name] for more, _ in choices if name in more]))
        if choices:
            required += [name for name in choices[0][1] if all(name in needed for _, needed in choices)]
    return properties, list(dict.fromkeys(required))


def _listed(rule: dict[str, Any], word: str) -> list[Any]:
    found = rule.get(word)
    return found if isinstance(found, list) else []


def _referred(rule: dict[str, Any], root: dict[str, Any]) -> Any:
    pointer = rule.get("$ref")
    if not isinstance(pointer, str) or not pointer.startswith("#/"):
        return None
    found: Any = root
    for step in pointer.split("/")[1:]:
        found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
    return found


def _both(first: Any, second: Any) -> Any:
    return first | second if isinstance(first, dict) and isinstance(second, dict) else second


def _either(rules: list[Any]) -> Any:
    distinct = [rule for index, rule in enumerate(rules) if rule not in rules[:index]]
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}
