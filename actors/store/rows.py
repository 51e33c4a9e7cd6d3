"""Rows cross between Python and SQLite as one JSON text.

APSW lets go of the GIL at every step, and winning it back from a busy loop can take milliseconds. So a
statement takes all of its rows as one array, and returns all of them in one step.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import apsw
import msgspec

T = TypeVar("T")

encode = msgspec.json.Encoder().encode


def text(value: object) -> str:
    return encode(value).decode()


def write(db: apsw.Connection, sql: str, rows: Sequence[bytes]) -> None:
    """Run `sql`, which reads `json_each(:rows)`, on encoded rows."""
    if rows:
        db.execute(sql, {"rows": (b"[" + b",".join(rows) + b"]").decode()})


def read(db: apsw.Connection, shape: type[T], select: str, *values: Any) -> list[T]:
    """The rows of `select`, in its order. Its one column is JSON text, and is named `body`."""
    joined = db.execute(f"SELECT group_concat(body, ',') FROM ({select})", values).get
    found: list[T] = _decoder(shape).decode(f"[{joined or ''}]")  # type: ignore[arg-type]
    return found


@functools.cache
def _decoder(shape: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(list[shape])


def first(rows: Iterable[T]) -> T | None:
    return next(iter(rows), None)
