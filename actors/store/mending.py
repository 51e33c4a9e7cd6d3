"""Making the most of a stored row that does not fit its type. Pure."""

import json
import re
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from actors.model.validation import safe_json

T = TypeVar("T")

CHANGES_MAX = 100

_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")


def mended(body: bytes, shape: type[T]) -> T | None:
    """A field of the wrong type is converted if its meaning is plain, and otherwise gets its default.

    Returns None if the row is not JSON, or lacks something that has no default.
    """
    with suppress(ValueError, RecursionError):
        value = safe_json(json.loads(body.decode(errors="replace")))
        for _ in range(CHANGES_MAX):
            try:
                return msgspec.json.decode(msgspec.json.encode(value), type=shape)
            except msgspec.ValidationError as error:
                if not _change(value, str(error)):
                    break
    return None


def fault(body: bytes, shape: type[Any]) -> str | None:
    """Say where a row is wrong, without quoting the value, which may be someone's words. None if it is sound."""
    try:
        msgspec.json.decode(body, type=shape)
    except msgspec.ValidationError as error:
        path = _path(str(error)).removeprefix(".")
        return f"its field {path} is wrong" if path else "it lacks a field"
    except (ValueError, RecursionError):
        return "it is not JSON"
    return None


def _path(problem: str) -> str:
    _, found, path = problem.rpartition(" - at `$")
    return path.rstrip("`").partition("[...]")[0] if found else ""


def _change(value: Any, problem: str) -> bool:
    steps = [name or int(index) for name, index in _STEP.findall(_path(problem))]
    if not steps:
        return False
    *above, last = steps
    for step in above:
        value = value[step]
    expected = problem.partition(", got")[0]
    match value[last]:
        case int(number) | float(number) if "`str" in expected:
            value[last] = str(number)
        case float(number) if "`int" in expected:
            value[last] = round(number)
        case str(text) if "`array" in expected:
            value[last] = [text]
        case _:
            del value[last]
    return True
