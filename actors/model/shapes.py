"""Users' Python types, as JSON and as JSON Schema."""

import math
import re
import threading
from collections.abc import Iterator
from datetime import date, datetime, time
from decimal import Decimal
from fractions import Fraction
from functools import cache, lru_cache, partial
from typing import Any, TypeVar, cast
from uuid import UUID

import msgspec

from actors.model.converters import Converter, mismatch
from actors.model.converters import Mismatch as Mismatch
from actors.model.hints import is_a
from actors.model.text import safe_text

T = TypeVar("T")

DEPTH_MAX = 64
SCHEMAS_KEPT = 256
TYPES_KEPT_PER_SCHEMA = 4

_FENCE = re.compile(r"(`{3,}|~{3,})(?:json[5c]?)?", re.IGNORECASE)
_FORMATS = {"date-time": datetime, "date": date, "time": time, "uuid": UUID, "decimal": Decimal}

# The types that each schema was made of, the least recently used first. Hosts in several threads share it.
_types_of: dict[bytes, list[Converter]] = {}
_types_lock = threading.Lock()


def schema_of(kind: Any) -> dict[str, Any]:
    """Raises `ValueError` for a type, or an annotation in it, that cannot be enforced."""
    converter = _converter(kind)
    encoded = _encoded_schema(converter)
    schema: dict[str, Any] = msgspec.json.decode(encoded)
    key = _key(schema)
    with _types_lock:
        others = [other for other in _types_of.pop(key, ()) if other is not converter]
        _types_of[key] = [*others, converter][-TYPES_KEPT_PER_SCHEMA:]
        if len(_types_of) > SCHEMAS_KEPT:
            del _types_of[next(iter(_types_of))]
    return schema


def to_json(value: object, *, lenient: bool = False) -> Any:
    """`value` as plain JSON values. Raises `Mismatch`.

    `lenient` is for what a model reads and nothing converts back, such as a tool's result: NaN becomes null,
    a lone surrogate U+FFFD, and an object of an unknown class its `str`.
    """
    try:
        builtins = msgspec.to_builtins(value, str_keys=True, enc_hook=partial(_dumped, lenient=lenient))
        return msgspec.json.decode(msgspec.json.encode(_storable(builtins, lenient, DEPTH_MAX)))
    except RecursionError:
        raise Mismatch(f"The value is nested over {DEPTH_MAX} deep, or holds itself.") from None
    except UnicodeError:
        raise Mismatch("Text with a lone surrogate cannot be stored as JSON.") from None
    except (TypeError, ValueError, OverflowError):
        raise Mismatch(f"A {type(value).__name__} cannot be stored as JSON.") from None


def from_json(value: Any, kind: type[T]) -> T:
    """Raises `Mismatch`, or `ValueError` for a type that cannot be enforced."""
    return cast(T, _converter(kind).decode(msgspec.json.encode(to_json(value))))


def parse_output(text: str, schema: dict[str, Any]) -> str:
    """The JSON text in a model's answer, once it is known to fit `schema`. Raises `Mismatch`.

    A type's own validators run too, if `schema_of` has lately been given that type in this process.
    """
    text = _unfenced(text)
    try:
        value = to_json(msgspec.json.decode(text))
        _check_schema(value, schema)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Mismatch(f"The answer must be one JSON value and nothing else. {error}") from None
    except RecursionError:
        raise Mismatch("The answer is nested too deeply.") from None
    _check_types(text.encode(), _types_of.get(_key(schema), []))
    return text


def holds_nan(value: object) -> bool:
    """Whether a float NaN, for which every comparison is false, is anywhere in `value`."""

    def search(value: object) -> bool:
        if isinstance(value, dict):
            value = list(value.values())
        if isinstance(value, list | tuple):
            return any(map(search, value))
        return isinstance(value, float) and math.isnan(value)

    def opened(value: Any) -> object:
        return dict(value) if is_a(value, "pydantic.main", "BaseModel") else None

    return search(msgspec.to_builtins(value, enc_hook=opened))


_cached_converter = lru_cache(SCHEMAS_KEPT)(Converter)


def _converter(kind: Any) -> Converter:
    try:
        hash(kind)
    except TypeError:
        return Converter(kind)
    return _cached_converter(kind)


def _key(schema: dict[str, Any]) -> bytes:
    return msgspec.json.encode(schema, order="sorted")


@lru_cache(SCHEMAS_KEPT)
def _encoded_schema(converter: Converter) -> bytes:
    encoded = msgspec.json.encode(converter.schema())
    validator = _validator_class()
    rules = validator(validator.META_SCHEMA, format_checker=validator.FORMAT_CHECKER)
    for fault in rules.iter_errors(msgspec.json.decode(encoded)):
        raise ValueError(
            f"The schema of {converter.kind} cannot be checked: {fault.message}. Change the type."
        )
    return encoded


def _dumped(value: Any, lenient: bool) -> object:
    if is_a(value, "pydantic.main", "BaseModel") and hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if isinstance(value, msgspec.Raw):
        return msgspec.json.decode(value)
    if lenient or type(value).__module__.startswith("pydantic"):
        return str(value)
    raise Mismatch(f"A {type(value).__name__} cannot be stored as JSON.")


def _storable(value: Any, lenient: bool, depth_left: int) -> Any:
    if depth_left < 0:
        raise RecursionError
    if isinstance(value, dict):
        return {
            _storable(key, lenient, 0): _storable(item, lenient, depth_left - 1)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_storable(item, lenient, depth_left - 1) for item in value]
    if isinstance(value, float) and not math.isfinite(value) and not lenient:
        raise Mismatch(f"The number {value} cannot be stored as JSON.")
    return safe_text(value) if lenient and isinstance(value, str) else value


def _unfenced(text: str) -> str:
    text = text.strip()
    if (opening := _FENCE.match(text)) and text.endswith(opening[1]):
        return text[opening.end() : -len(opening[1])].strip()
    return text


def _check_types(data: bytes, converters: list[Converter]) -> None:
    """Several types can share a schema, and nothing says which was meant. It is enough that one accepts."""
    refusal = None
    for converter in converters:
        try:
            converter.decode(data)
            return
        except Mismatch as error:
            refusal = error
        except Exception as error:  # noqa: BLE001 - a user's validator that trips on an answer has refused it
            refusal = Mismatch(f"The answer could not be checked: a validator raised {type(error).__name__}.")
    if refusal:
        raise refusal


def _check_schema(value: Any, schema: dict[str, Any]) -> None:
    from jsonschema.exceptions import best_match  # type: ignore[import-untyped,unused-ignore]
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    # The default registry would fetch a remote $ref. An empty one fetches nothing.
    validator = _validator_class()(schema, registry=Registry(), format_checker=_format_checker())
    try:
        faults = (best_match([fault]) for fault in validator.iter_errors(value))
        error = mismatch((_wording(fault), fault.absolute_path) for fault in faults)
    except Unresolvable:
        raise Mismatch("The schema has a $ref to something outside itself, so no answer fits it.") from None
    if str(error):
        raise error


def _wording(fault: Any) -> str:
    """The message starts with the whole value, which could crowd out what is wrong with it."""
    shown = repr(fault.instance)
    return str(fault.message if len(shown) < 80 else fault.message.replace(shown, "The value", 1))


@cache
def _validator_class() -> Any:
    """jsonschema is imported on first use, because that takes longer than the rest of a start."""
    import jsonschema  # type: ignore[import-untyped,unused-ignore]

    def multiple_of(validator: Any, step: float, value: Any, schema: object) -> Iterator[Any]:
        # In binary floats, 19.99 is no multiple of 0.01.
        if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
            yield jsonschema.ValidationError(f"{value} is not a multiple of {step}")

    base = jsonschema.Draft202012Validator
    # JSON Schema takes 1.0 for an integer, but msgspec would then refuse the accepted answer.
    checker = base.TYPE_CHECKER.redefine("integer", lambda _, value: type(value) is int)
    extend: Any = jsonschema.validators.extend
    return extend(base, {"multipleOf": multiple_of}, type_checker=checker)


@cache
def _format_checker() -> Any:
    import jsonschema

    def fits(kind: Any, value: object) -> bool:
        if isinstance(value, str):
            msgspec.convert(value, kind)
        return True

    checker = jsonschema.FormatChecker(())
    for name, kind in _FORMATS.items():
        checker.checks(name, msgspec.ValidationError)(partial(fits, kind))
    return checker
