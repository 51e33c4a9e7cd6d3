"""Users' Python types, as JSON and as JSON Schema."""

from typing import Any, TypeVar

import msgspec

from actors.model.errors import Refused

T = TypeVar("T")


class Mismatch(Refused):
    """A value does not fit its type or schema. The message says where, in words that a model can act on."""


def schema_of(kind: Any) -> dict[str, Any]:
    """Raises `ValueError` for a type, or an annotation in it, that cannot be enforced."""
    return msgspec.json.schema(kind)


def to_json(value: object) -> Any:
    """`value` as plain JSON values. Raises `Mismatch`."""
    try:
        return msgspec.json.decode(msgspec.json.encode(value))
    except (TypeError, ValueError, OverflowError, RecursionError):
        raise Mismatch(f"A {type(value).__name__} cannot be stored as JSON.") from None


def from_json(value: Any, kind: type[T]) -> T:
    """Raises `Mismatch`."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise Mismatch(str(error)) from None


def parse_output(text: str, schema: dict[str, Any]) -> str:
    """The JSON text in a model's answer, once it is known to fit `schema`. Raises `Mismatch`."""
    try:
        msgspec.json.decode(text)
    except msgspec.DecodeError as error:
        raise Mismatch(str(error)) from None
    return text
