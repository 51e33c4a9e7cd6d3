"""Rows cross between Python and SQLite as one JSON text.

APSW lets go of the GIL at every step, and winning it back from a busy loop can take milliseconds. So a
statement takes all of its rows as one array, and returns all of them in one step.
"""

import functools
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import apsw
import msgspec

from actors.model.errors import Refused, StateError
from actors.store import mending

T = TypeVar("T")

encode = msgspec.json.Encoder().encode


class Unreadable(StateError):
    """A row is not what its table holds. The cure is to set it aside, in a transaction of its own."""


def readable(value: msgspec.Struct) -> msgspec.Raw:
    """`value` encoded, once it is known to decode again. Raises `Refused`.

    Values are checked where they enter. This is for one that got past.
    """
    try:
        encoded = encode(value)
        _single_decoder(type(value)).decode(encoded)
    except (msgspec.DecodeError, TypeError, ValueError, OverflowError, RecursionError) as error:
        where = str(error).partition(" - at `$")[2].rstrip("`")
        raise Refused(
            f"{type(value).__name__}{where} has a value that cannot be stored. Correct it."
        ) from None
    return msgspec.Raw(encoded)


def text(value: object) -> str:
    return encode(value).decode()


def write(db: apsw.Connection, sql: str, rows: Sequence[bytes]) -> None:
    """Run `sql`, which reads `json_each(:rows)`, on encoded rows."""
    if rows:
        db.execute(sql, {"rows": (b"[" + b",".join(rows) + b"]").decode()})


def read(db: apsw.Connection, shape: type[T], select: str, *values: Any) -> list[T]:
    """The rows of `select`, in its order. Its one column is JSON text, and is named `body`. Raises `Unreadable`."""
    joined = "[]"
    try:
        joined = _joined(db, select, values)
        found: list[T] = _decoder(shape).decode(joined)  # type: ignore[arg-type]
        return found
    except apsw.SQLError as error:
        if "JSON" not in str(error):
            raise
    except msgspec.ValidationError:
        # A read-only connection cannot set a row aside, so it returns mended copies instead.
        if db.readonly("main"):
            copies = [mending.mended(bytes(raw), shape) for raw in _decoder(msgspec.Raw).decode(joined)]
            if all(copy is not None for copy in copies):
                return [copy for copy in copies if copy is not None]
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        pass
    raise Unreadable(
        f"A row of {db.filename} cannot be read. Stop the gateway, and run: trioclaw doctor --fix"
    )


def are_readable(db: apsw.Connection, shape: Any, select: str, count: int, *values: Any) -> bool:
    """Whether `select` gives `count` sound rows."""
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        return len(_decoder(shape).decode(_joined(db, select, values))) == count
    return False


def _joined(db: apsw.Connection, select: str, values: Sequence[Any]) -> str:
    joined = db.execute(f"SELECT group_concat(body, ',') FROM ({select})", values).get
    return f"[{joined or ''}]"


@functools.cache
def _single_decoder(shape: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(shape)


@functools.cache
def _decoder(shape: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(list[shape])


def first(rows: Iterable[T]) -> T | None:
    return next(iter(rows), None)
