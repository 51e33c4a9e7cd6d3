"""Reading a model's arguments leniently. Some fill every field with an empty value, or write an object as text."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

import actors
from gateway.config.problems import did_you_mean

S = TypeVar("S", bound=msgspec.Struct)


def unquoted(value: object) -> object:
    """The object or list that `value` holds as JSON text, or else `value`."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(value)
    return value


def filled(arguments: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    """The arguments that have a value, under the spelling of `names`. Raises `ToolError` for any other name."""
    spellings, found = {_plain(name): name for name in names}, {}
    for name, value in arguments.items():
        if value is None or value in ([], {}) or (isinstance(value, str) and not value.strip()):
            continue
        if (known := spellings.get(_plain(name))) is None:
            shown = actors.one_line(name, 60)
            raise actors.ToolError(
                f'There is no argument "{shown}".{did_you_mean(shown, names) or " Leave it out."}'
            )
        found[known] = value
    return found


def converted(arguments: dict[str, Any], kind: type[S]) -> S:
    """It takes "5" for 5, and "true" for true."""
    try:
        return msgspec.convert(arguments, kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, field = str(error).partition(" - at `$.")
        raise actors.ToolError(
            f"{field.rstrip('`') or 'An argument'} is wrong: {actors.one_line(problem, 200)}. Correct it."
        ) from None


def _plain(name: str) -> str:
    return name.strip().lower().replace("_", "")
