"""Making a tool of a typed Python function."""

import functools
import inspect
import re
import typing
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, overload

import trio

from actors.model.backend import ToolSchema
from actors.model.converters import Arguments
from actors.model.shapes import Mismatch, holds_nan
from actors.model.text import one_line
from actors.model.tool import CallContext, Tool, ToolError, ToolLike
from actors.model.waits import Approval
from actors.runtime.guest import in_trio

P = ParamSpec("P")
F_co = TypeVar("F_co", covariant=True)
R = TypeVar("R")

ApprovalRule = Callable[..., object]

if TYPE_CHECKING:

    class TypedTool(Tool, Generic[F_co], frozen=True):
        """A `Tool`, to a type checker that is to know how its function is called.

        It is generic in the whole function, because mypy takes a list of tools with unlike ParamSpecs for objects.
        """

        def __call__(self: "TypedTool[Callable[P, R]]", *arguments: P.args, **named: P.kwargs) -> R: ...


@overload
def tool(
    function: Callable[P, R],
    /,
    *,
    name: str | None = None,
    safe_to_repeat: bool = False,
    timeout_s: float | None = None,
    needs_approval: bool | ApprovalRule = False,
) -> "TypedTool[Callable[P, R]]": ...
@overload
def tool(
    *,
    name: str | None = None,
    safe_to_repeat: bool = False,
    timeout_s: float | None = None,
    needs_approval: bool | ApprovalRule = False,
) -> "Callable[[Callable[P, R]], TypedTool[Callable[P, R]]]": ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    safe_to_repeat: bool = False,
    timeout_s: float | None = None,
    needs_approval: bool | ApprovalRule = False,
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Make a tool of an async or blocking function. Its docstring and annotations are shown to the model.

    A blocking one runs in a thread, which is abandoned if the call is stopped. Only a tool that is
    `safe_to_repeat` runs again when a crash has left its outcome unknown.

    `needs_approval` may be a function that decides for each call. It takes any of the tool's parameters by
    name, as in `lambda amount: amount > 100`, or one dict of all the arguments. It may be async, and must not block.
    """
    make = partial(
        _from_function,
        name=name,
        safe_to_repeat=safe_to_repeat,
        timeout_s=timeout_s,
        needs_approval=needs_approval,
    )
    return make if function is None else make(function)


def refuse_unknown(arguments: dict[str, Any], schema: dict[str, Any], *, foreign: bool = False) -> None:
    """Raise `ToolError` for an argument, at any depth, that `schema` does not name.

    Ignoring one could do the opposite of what the model meant, as with `append` on a tool that overwrites.
    In a `foreign` schema, an object that names no property takes any.
    """
    _check_names(arguments, schema, "", schema, foreign)


def _check_names(value: object, rule: Any, path: str, schema: dict[str, Any], foreign: bool) -> None:
    check = functools.partial(_check_names, schema=schema, foreign=foreign)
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


def as_tool(candidate: ToolLike) -> Tool:
    return candidate if isinstance(candidate, Tool) else tool(candidate)


def _from_function(
    function: Callable[..., Any],
    name: str | None,
    safe_to_repeat: bool,
    timeout_s: float | None,
    needs_approval: bool | ApprovalRule,
) -> Tool:
    name = name or function.__name__
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ValueError(
            f"Models refuse the tool name {name!r}. Pass name= with 1 to 64 letters, digits, _ or -."
        )
    hints = typing.get_type_hints(function, include_extras=True)
    contexts = [key for key, hint in hints.items() if _is_context(hint)]
    fields: list[Any] = []
    for key, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ValueError(f"The tool {name} takes {parameter}. A model can pass only named arguments.")
        if key not in contexts:
            fields.append((key, hints.get(key, Any), parameter.default))
    shape = Arguments(name, fields)

    def convert(arguments: dict[str, Any]) -> dict[str, Any]:
        refuse_unknown(arguments, shape.schema)
        try:
            return shape.convert(arguments)
        except Mismatch as error:
            raise ToolError(f"Bad arguments: {error}") from None

    async def run(arguments: dict[str, Any], context: CallContext) -> object:
        bound = partial(function, **convert(arguments), **dict.fromkeys(contexts, context))
        if inspect.iscoroutinefunction(function):
            return await bound()
        # In a list, because Trio refuses a thread's bare coroutine, which a decorator's plain wrapper returns.
        (result,) = await in_trio(partial(trio.to_thread.run_sync, lambda: [bound()], abandon_on_cancel=True))
        return await result if inspect.iscoroutine(result) else result

    schema = ToolSchema(name, inspect.getdoc(function) or "", shape.schema)
    if needs_approval is False:
        return Tool(schema, run, safe_to_repeat, timeout_s, function=function)
    rule = (lambda: True) if needs_approval is True else needs_approval
    asks = _approval(rule, name, shape.names, contexts, convert)
    return Tool(schema, run, safe_to_repeat, timeout_s, asks, function)


def _is_context(hint: object) -> bool:
    return CallContext in getattr(hint, "__mro__", ())


def _approval(
    rule: ApprovalRule,
    name: str,
    known: list[str],
    contexts: list[str],
    convert: Callable[[dict[str, Any]], dict[str, Any]],
) -> Callable[[dict[str, Any], CallContext], Awaitable[bool | Approval]]:
    """`rule`, as `Tool.needs_approval` is called."""
    if not callable(rule):
        raise ValueError(f"The tool {name} has needs_approval={rule!r}. Pass True, False or a function.")
    taken = inspect.signature(rule).parameters
    kinds = {parameter.kind for parameter in taken.values()}
    wants_context = [
        key for key in taken if key in contexts or (key not in known and _is_context(_hint(rule, taken[key])))
    ]
    named = [key for key in taken if key in known]
    by_name = len(named) + len(wants_context) == len(taken)
    if by_name:
        fits = kinds <= {inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY}
    else:
        positional = {inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.POSITIONAL_ONLY}
        fits = len(taken) == 1 and kinds <= positional
    if not fits:
        raise ValueError(
            f"The needs_approval of the tool {name} takes ({', '.join(map(str, taken.values()))}). Let it take "
            f"some of the tool's parameters by name ({', '.join(known + contexts)}), or one dict of the arguments."
        )

    async def needs_approval(arguments: dict[str, Any], context: CallContext) -> bool | Approval:
        values = convert(arguments)  # First, so that nobody is asked about a call that could not run.
        if holds_nan(values):  # It would slip past a rule such as `amount > 100`.
            raise ToolError("Bad arguments: NaN is not a number.")
        if by_name:
            verdict = rule(**{key: values[key] for key in named}, **dict.fromkeys(wants_context, context))
        else:
            verdict = rule(values)
        verdict = await verdict if inspect.isawaitable(verdict) else verdict
        return verdict if isinstance(verdict, Approval) else bool(verdict)

    return needs_approval


def _hint(function: Callable[..., Any], parameter: inspect.Parameter) -> object:
    if not isinstance(parameter.annotation, str):
        return parameter.annotation
    try:
        return typing.get_type_hints(function).get(parameter.name)
    except (NameError, TypeError):
        return None
