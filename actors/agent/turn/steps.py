"""`ctx.step`: an effect that happens once, however often its tool runs."""

import contextvars
import functools
import inspect
import sys
import typing
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
import trio

from actors.agent.turn.journal import Journal
from actors.model import shapes
from actors.model.redaction import error_text
from actors.model.tool import ToolError
from actors.runtime.deadlines import stop_if_overdue

RESULT_MAX_CHARS = 4 << 20

IN_STEP = contextvars.ContextVar("in_step", default=False)


async def run_step(
    journal: Journal,
    name: str,
    label: str,
    function: Callable[[], Any],
    *,
    safe_to_repeat: bool,
    inline: bool,
) -> Any:
    """The first run gets its result from the record too, so that it sees just what a later one will."""
    record = journal.recorded(name)
    raised = None
    if record is None or (record.state == "started" and safe_to_repeat):
        await journal.allow_new()
        with journal.busy():
            if not safe_to_repeat:
                journal.note(name, "started")
                await journal.save()
            await stop_if_overdue()
            try:
                journal.note(name, "returned", _storable(label, await _call(function, inline)))
            except Exception as error:  # noqa: BLE001 - it is raised again once it is recorded
                raised, kind = error, type(error)
                described = (kind.__module__, kind.__qualname__, error_text(error), _plain_attributes(error))
                journal.note(name, "raised", described)
            await journal.save()
        record = journal.recorded(name)
    assert record is not None
    if record.state == "started":
        raise ToolError(
            f"The step {label} was interrupted, so its outcome is unknown: it may have taken effect. "
            "Check before you repeat it."
        )
    value = msgspec.json.decode(record.value)
    if record.state == "raised":
        raise raised or _rebuilt(label, *value)
    try:
        return shapes.from_json(value, _return_type(function))
    except shapes.Mismatch:
        raise ToolError(
            f"The step {label} took effect, but its result does not fit its return annotation."
        ) from None


async def _call(function: Callable[[], Any], inline: bool) -> object:
    token = IN_STEP.set(True)
    try:
        if inline or inspect.iscoroutinefunction(function):
            result = function()
        else:
            result = await trio.to_thread.run_sync(lambda: [function()], abandon_on_cancel=True)
            (result,) = (
                result  # Trio refuses a thread's bare coroutine, which is what a lambda often returns.
            )
        return await result if inspect.isawaitable(result) else result
    finally:
        IN_STEP.reset(token)


def _storable(label: str, result: object) -> object:
    try:
        value = shapes.to_json(result)
    except shapes.Mismatch as error:
        raise ToolError(f"The step {label} took effect, but its result cannot be recorded. {error}") from None
    if len(msgspec.json.encode(value)) > RESULT_MAX_CHARS:
        raise ToolError(
            f"The step {label} took effect, but its result has over {RESULT_MAX_CHARS >> 20} MiB."
        )
    return value


def _plain_attributes(error: Exception) -> dict[str, object]:
    """Such as `status_code`, by which a tool may choose its way."""
    return {
        name: error_text(value) if type(value) is str else value
        for name, value in vars(error).items()
        if type(value) in (str, int, float, bool, type(None))
    }


def _rebuilt(label: str, module: str, name: str, message: str, attributes: dict[str, object]) -> Exception:
    """An error of the recorded class, so that the tool's `except` takes the same way again. Nothing is imported."""
    kind: Any = sys.modules.get(module)
    for part in name.split("."):
        kind = getattr(kind, part, None)
    if not (isinstance(kind, type) and issubclass(kind, Exception)):
        return ToolError(f"The step {label} failed with {name.rpartition('.')[2]}.")
    try:
        error = kind(message)
    except Exception:  # noqa: BLE001 - its constructor wants more than a message
        error = kind.__new__(kind, message)
    vars(error).update(attributes)
    return error


def _return_type(function: Callable[..., Any]) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    annotation = getattr(function, "__annotations__", {}).get("return", Any)
    if isinstance(annotation, str):
        with suppress(NameError):  # It may name what is imported only for a type checker.
            return typing.get_type_hints(function)["return"]
        return Any
    return annotation
