"""The `overheard` table: what chats have said that wants no answer, until their next message that does.

A row may be there without its session, so the table bounds itself: by chat, by age and in all.
"""

from contextlib import suppress

import apsw
import msgspec

from actors.model.change import OverheardRow
from actors.model.inputs import Input
from actors.store import rows

KEPT_IN_ALL = 20_000
EXPIRED_SLICE_ROWS = 50

ADD = f"""
DELETE FROM overheard WHERE (key, chat, id) IN (SELECT value->>0, value->>1, value->>2 FROM json_each(:rows));
INSERT INTO overheard (key, chat, id, body) SELECT value->>0, value->>1, value->>2, value->5 FROM json_each(:rows);
DELETE FROM overheard WHERE position IN (
    SELECT position FROM (
        SELECT position, value->>3 AS kept,
            row_number() OVER (PARTITION BY overheard.key, chat ORDER BY position DESC) AS place
        FROM json_each(:rows) CROSS JOIN overheard ON overheard.key = value->>0 AND chat = value->>1
    ) WHERE place > kept
);
DELETE FROM overheard WHERE position <= (SELECT max(position) FROM overheard) - {KEPT_IN_ALL};
DELETE FROM overheard WHERE position IN (SELECT position FROM overheard ORDER BY position LIMIT {EXPIRED_SLICE_ROWS})
AND iif(json_valid(body), body->>'at', 0) < (SELECT max(value->>4) FROM json_each(:rows))
"""
TAKE = "DELETE FROM overheard WHERE (key, chat) IN (SELECT value->>0, value->>1 FROM json_each(:rows))"
FORGET = "DELETE FROM overheard WHERE key IN (SELECT value FROM json_each(:rows))"
REMOVE = "DELETE FROM overheard WHERE position IN (SELECT value FROM json_each(:rows))"

_INPUT = msgspec.json.Decoder(Input)


def packed(row: OverheardRow) -> bytes:
    return rows.encode((row.key, row.chat, row.id, row.keep, row.forget_before, rows.readable(row.input)))


def of_session(db: apsw.Connection, key: str) -> list[Input]:
    return list(_readable(db, "key = ?", key).values())


def everything(db: apsw.Connection) -> dict[int, Input]:
    return _readable(db, "true")


def keys(db: apsw.Connection) -> list[str]:
    return rows.read(db, str, "SELECT json_quote(key) AS body FROM overheard GROUP BY key")


def _readable(db: apsw.Connection, where: str, *values: str) -> dict[int, Input]:
    """By position. A damaged row is passed over: it must not keep the message after it from being admitted."""
    select = f"""
    SELECT json_array(position, json(body)) AS body FROM overheard WHERE {where} AND json_valid(body) ORDER BY position
    """
    found = {}
    for position, body in rows.read(db, tuple[int, msgspec.Raw], select, *values):
        with suppress(msgspec.DecodeError):
            found[position] = _INPUT.decode(body)
    return found
