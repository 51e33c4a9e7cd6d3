"""Checks on values from outside. A struct is not checked when it is built, and a bad one would be stored unreadable."""

from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from actors.model.errors import Refused
from actors.model.text import one_line, safe_text

T = TypeVar("T")

NESTING_MAX = 64
NAME_MAX_CHARS = 8192

_BINARY = (bytes, bytearray, memoryview)
_UNENCODABLE = (TypeError, ValueError, OverflowError, RecursionError)


def checked(value: object, kind: type[T], name: str) -> T:
    """A copy of `value` in which every field has its declared type. Raises `Refused`, naming the field."""
    try:
        return msgspec.convert(_plain(value), kind, builtin_types=_BINARY)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        raise Refused(
            f"{name}{path.rstrip('`')} is wrong: {one_line(safe_text(problem), 120)}. Correct it."
        ) from None
    except _UNENCODABLE:
        raise Refused(
            f"{name}{_unencodable_field(value)} cannot be stored. Use plain text, numbers and bytes."
        ) from None


def check_names(value: object, name: str) -> None:
    """Refuse text in `value` that is too long or not valid. Mending an id could make two ids one."""
    if isinstance(value, str):
        if len(value) > NAME_MAX_CHARS:
            raise Refused(f"{name} has more than {NAME_MAX_CHARS:,} characters. Shorten it.")
        if safe_text(value) != value:
            raise Refused(f"{name} holds a NUL or half a surrogate pair. Use valid text.")
    elif isinstance(value, tuple):
        for item in value:
            check_names(item, name)
    elif isinstance(value, msgspec.Struct):
        for field in value.__struct_fields__:
            check_names(getattr(value, field), f"{name}.{field}")


def seconds_or_none(value: object) -> float | None:
    """The wait that a service asked for, in seconds. None if the value is negative or not a number."""
    return float(min(value, 1e9)) if isinstance(value, int | float) and value >= 0 else None


def is_shallow(value: object) -> bool:
    """Whether a JSON value nests no deeper than SQLite, providers and clients can all parse."""
    level = [value]
    for _ in range(NESTING_MAX):
        level = [inner for outer in level for inner in _items(outer)]
        if not level:
            return True
    return False


def safe_json(value: Any) -> Any:
    """A shallow JSON value with all of its text made safe."""
    if isinstance(value, str):
        return safe_text(value)
    if isinstance(value, dict):
        return {safe_text(str(key)): safe_json(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [safe_json(inner) for inner in value]
    return value


def _items(value: object) -> Iterator[object]:
    if isinstance(value, dict):
        return iter(value.values())
    return iter(value if isinstance(value, list | tuple) else ())


def _plain(value: object) -> object:
    return msgspec.to_builtins(value, builtin_types=_BINARY)


def _unencodable_field(value: object) -> str:
    for field in value.__struct_fields__ if isinstance(value, msgspec.Struct) else ():
        try:
            inner = getattr(value, field)
            msgspec.json.encode(inner)
        except _UNENCODABLE:
            return f".{field}{_unencodable_field(inner)}"
    return ""
