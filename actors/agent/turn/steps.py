"""`ctx.step`: an effect that happens once, however often its tool runs."""

import contextvars
import functools
import inspect
import typing
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
import trio

from actors.agent.turn import recorded_errors
from actors.agent.turn.journal import Journal
from actors.model import shapes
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
                raised = error
                journal.note(name, "raised", recorded_errors.described(error))
            await journal.save()
        record = journal.recorded(name)
    assert record is not None
    if record.state == "started":
        raise ToolError(
            f"The step {label} was interrupted, so its outcome is unknown: it may have taken effect. "
            "Check before you repeat it."
        )
    if record.state == "raised":
        raise raised or recorded_errors.rebuilt(record.value)
    try:
        return shapes.from_json(msgspec.json.decode(record.value), _return_type(function))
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


def _return_type(function: Callable[..., Any]) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    annotation = getattr(function, "__annotations__", {}).get("return", Any)
    if isinstance(annotation, str):
        with suppress(NameError):  # It may name what is imported only for a type checker.
            return typing.get_type_hints(function)["return"]
        return Any
    return annotation
