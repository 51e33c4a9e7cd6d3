"""Keeps a tool's schema short, since every request carries it."""

from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

import actors


def trimmed(tool: actors.Tool, *, hidden: Collection[str] = ()) -> actors.Tool:
    """`tool` with no defaults in its schema. It still takes the `hidden` parameters, and null for any."""

    async def run(arguments: dict[str, Any], context: Any) -> object:
        given = {name: value for name, value in arguments.items() if value is not None and value != ""}
        return await tool.run(given, context)

    properties = {
        name: {key: value for key, value in rule.items() if key != "default"}
        for name, rule in tool.schema.parameters["properties"].items()
        if name not in hidden
    }
    schema = replace(tool.schema, parameters={**tool.schema.parameters, "properties": properties})
    return replace(tool, schema=schema, run=run)
