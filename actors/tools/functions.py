"""Making a tool of a typed Python function."""

import inspect
import re
import typing
from collections.abc import Callable
from functools import partial
from typing import Any, overload

import msgspec
import trio

from actors.model.backend import ToolSchema
from actors.model.text import one_line
from actors.model.tool import CallContext, Tool, ToolError, ToolLike


@overload
def tool(function: Callable[..., Any], /) -> Tool: ...
@overload
def tool(
    *, name: str | None = None, safe_to_repeat: bool = False, timeout_s: float | None = None
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    safe_to_repeat: bool = False,
    timeout_s: float | None = None,
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Make a tool of an async or blocking function. Its docstring and annotations are shown to the model.

    A blocking one runs in a thread, which is abandoned if the call is stopped. Only a tool that is
    `safe_to_repeat` runs again when a crash has left its outcome unknown.
    """
    make = partial(_from_function, name=name, safe_to_repeat=safe_to_repeat, timeout_s=timeout_s)
    return make if function is None else make(function)


def refuse_unknown(arguments: dict[str, Any], schema: dict[str, Any], *, foreign: bool = False) -> None:
    """Raise `ToolError` for an argument, at any depth, that `schema` does not name.

    Ignoring one could do the opposite of what the model meant, as with `append` on a tool that overwrites.
    In a `foreign` schema, an object that names no property takes any.
    """

    def check(value: object, rule: Any, path: str) -> None:
        if isinstance(rule, dict) and isinstance(rule.get("$ref"), str):
            rule = schema.get("$defs", {}).get(rule["$ref"].rpartition("/")[2])
        if not isinstance(rule, dict):
            return
        kind = "object" if isinstance(value, dict) else "array"
        choices = [
            choice
            for choice in rule.get("anyOf", ())
            if isinstance(choice, dict) and choice.get("type", kind) == kind
        ]
        if len(choices) == 1:
            check(value, choices[0], path)
        elif isinstance(value, list):
            for item in value:
                check(item, rule.get("items"), path)
        elif isinstance(value, dict) and "properties" not in rule:
            for inner in value.values():
                check(inner, rule.get("additionalProperties"), path)
        elif isinstance(value, dict):
            known = rule["properties"]
            is_open = (
                rule.get("additionalProperties", False) is not False
                or not rule.keys().isdisjoint(("patternProperties", "allOf", "anyOf", "oneOf"))
                or (foreign and not known)
            )
            for name, inner in value.items():
                if name not in known and not is_open:
                    raise ToolError(
                        f"There is no such argument as {path}{one_line(name, 64)}, so the call was not run. "
                        f"Use only: {', '.join(known) or 'none'}."
                    )
                check(inner, known.get(name), f"{path}{name}.")

    check(arguments, schema, "")


def as_tool(candidate: ToolLike) -> Tool:
    return candidate if isinstance(candidate, Tool) else tool(candidate)


def _from_function(
    function: Callable[..., Any], name: str | None, safe_to_repeat: bool, timeout_s: float | None
) -> Tool:
    name = name or function.__name__
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ValueError(
            f"Models refuse the tool name {name!r}. Pass name= with 1 to 64 letters, digits, _ or -."
        )
    hints = typing.get_type_hints(function, include_extras=True)
    contexts = [key for key, hint in hints.items() if CallContext in getattr(hint, "__mro__", ())]
    fields: list[Any] = []
    for key, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ValueError(f"The tool {name} takes {parameter}. A model can pass only named arguments.")
        if key not in contexts:
            default = () if parameter.default is parameter.empty else (parameter.default,)
            fields.append((key, hints.get(key, Any), *default))
    shape = msgspec.defstruct("Arguments", fields, kw_only=True)
    definitions = msgspec.json.schema(shape)["$defs"]
    parameters = definitions.pop("Arguments")
    del parameters["title"]
    if definitions:
        parameters["$defs"] = definitions

    async def run(arguments: dict[str, Any], context: CallContext) -> object:
        refuse_unknown(arguments, parameters)
        try:
            values = msgspec.structs.asdict(msgspec.convert(arguments, shape, strict=False))
        except msgspec.ValidationError as error:
            raise ToolError(f"Bad arguments: {error}") from None
        bound = partial(function, **values, **dict.fromkeys(contexts, context))
        if inspect.iscoroutinefunction(function):
            return await bound()
        return await trio.to_thread.run_sync(bound, abandon_on_cancel=True)

    return Tool(ToolSchema(name, inspect.getdoc(function) or "", parameters), run, safe_to_repeat, timeout_s)
