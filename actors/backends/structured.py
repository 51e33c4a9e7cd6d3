"""Providers' structured output: what to send for a schema, and what a server has refused.

It is only a help. One of the messages has the whole schema and the host checks the answer, so a bound that a
provider cannot express is left out here, and a call goes on without the parameter if need be.
"""

import re
from collections import deque
from typing import Any

from actors.model.backend import ModelError

REFUSALS_KEPT = 64

_KEPT = ("type", "enum", "const", "title", "description", "required")
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_PARAMETER = re.compile(r"response_format|output_config|json_schema|structured.output|grammar", re.IGNORECASE)
_BESIDE_TOOLS = re.compile(r"(.+\.)?(api\.openai\.com|openai\.azure\.com|api\.x\.ai)(:443)?")


class _Inexpressible(Exception):
    pass


def formats_beside_tools(host: str) -> bool:
    """Other servers may force the reply to fit the format, so that the model can no longer call a tool."""
    return _BESIDE_TOOLS.fullmatch(host) is not None


def openai_format(schema: dict[str, Any]) -> dict[str, Any] | None:
    """A `response_format`. Its root must be an object, and it can be strict only if no field is optional."""
    if schema.get("type") != "object":
        return None
    try:
        described = {"schema": _closed(schema, all_required=True), "strict": True}
    except _Inexpressible:
        described = {"schema": schema, "strict": False}
    return {"type": "json_schema", "json_schema": {"name": "answer", **described}}


def anthropic_format(schema: dict[str, Any]) -> dict[str, Any] | None:
    """The `format` of an `output_config`, which is always strict."""
    try:
        return {"type": "json_schema", "schema": _closed(schema, all_required=False)}
    except _Inexpressible:
        return None


def _closed(rule: Any, *, all_required: bool) -> dict[str, Any]:
    """`rule` in the subset that strict decoding takes, where an object has only the properties that it names."""
    if not isinstance(rule, dict) or not rule.keys().isdisjoint(
        ("allOf", "prefixItems", "patternProperties")
    ):
        raise _Inexpressible
    if "$ref" in rule:
        return {"$ref": rule["$ref"]}
    closed = {word: rule[word] for word in _KEPT if word in rule}
    if rule.get("format") in _FORMATS:
        closed["format"] = rule["format"]
    if choices := rule.get("anyOf") or rule.get("oneOf"):
        closed["anyOf"] = [_closed(choice, all_required=all_required) for choice in choices]
    elif "type" not in rule:
        values = rule.get("enum") or ([rule["const"]] if "const" in rule else [])
        kinds = {type(value) for value in values}
        if kinds not in ({str}, {int}):
            raise _Inexpressible
        closed["type"] = "string" if kinds == {str} else "integer"
    if rule.get("type") == "array":
        closed["items"] = _closed(rule.get("items"), all_required=all_required)
    if rule.get("type") == "object":
        is_mapping = "properties" not in rule or rule.get("additionalProperties", False) is not False
        if is_mapping or (all_required and rule["properties"].keys() - rule.get("required", ())):
            raise _Inexpressible
        closed |= {"required": rule.get("required", []), "additionalProperties": False}
    for group in ("properties", "$defs"):
        if group in rule:
            closed[group] = {
                name: _closed(inner, all_required=all_required) for name, inner in rule[group].items()
            }
    return closed


def may_be_refusal(error: ModelError) -> bool:
    """Whether the parameter may be the cause. Servers word that in many ways, so any bad request counts."""
    return error.kind == "rejected" or (error.kind != "overflow" and bool(_PARAMETER.search(str(error))))


class Refusals:
    """The schemas for which a call failed with the parameter, and then worked without it.

    By schema, because a server that refuses one, such as a recursive one, may take the next.
    """

    def __init__(self) -> None:
        self._schemas: deque[object] = deque(maxlen=REFUSALS_KEPT)

    def add(self, schema: object) -> None:
        self._schemas.append(schema)

    def __contains__(self, schema: object) -> bool:
        return schema in self._schemas
