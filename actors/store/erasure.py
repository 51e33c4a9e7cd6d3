"""Finding a person's rows and archive files, and removing what deleting their sessions leaves behind.

No index leads from a person to their rows, so all of this reads whole tables.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import apsw
import msgspec

from actors.core.erasure import Kin, Matcher, Sign
from actors.model.outbox import OutboxRow
from actors.model.value import Value
from actors.store import archive_files, outbox, overheard, rows
from actors.store.archives import READ_ERRORS, open_archive

PAGE_ROWS = 2000

_HAS_NEEDLE = "EXISTS (SELECT 1 FROM json_each(?1) WHERE instr(lower({0}.body), lower(value)))"


class _Head(Value, frozen=True):
    row: Kin


def session_rows(db: apsw.Connection) -> Iterator[Kin]:
    select, after = "SELECT body FROM sessions WHERE key > ? ORDER BY key LIMIT ?", ""
    while page := rows.read(db, Kin, select, after, PAGE_ROWS):
        yield from page
        after = page[-1].key


def archived_rows(store_path: Path) -> dict[str, Kin | None]:
    """The row in each archive file, by the file's name, or None if it cannot be read. Raises `OSError`."""
    found: dict[str, Kin | None] = {}
    for file in archive_files.listed(store_path):
        found[file.name] = None
        with suppress(*READ_ERRORS, msgspec.DecodeError), open_archive(store_path, file.name) as lines:
            found[file.name] = msgspec.json.decode(lines.readline(), type=_Head).row
    return found


def remove_leftovers(db: apsw.Connection, matcher: Matcher) -> None:
    """Remove their rows from the tables that outlive a session. The sessions' own rows are left to their actors."""

    def texts(column: str, source: str) -> list[str]:
        return rows.read(db, str, f"SELECT DISTINCT json_quote({column}) AS body FROM {source}")

    def their_keys(table: str) -> list[bytes]:
        keys = texts("key", f"{table} WHERE key != ''")
        return [rows.encode(key) for key in keys if matcher.owns(key)]

    among = "IN (SELECT value FROM json_each(:rows))"
    rows.write(db, f"DELETE FROM inputs WHERE ended_at IS NOT NULL AND key {among}", their_keys("inputs"))
    rows.write(db, f"DELETE FROM set_aside WHERE key {among}", their_keys("set_aside"))
    # The session id stays, so that an audit can still tell this from a loss.
    rows.write(db, f"UPDATE deletions SET key = '' WHERE key {among}", their_keys("deletions"))

    marks = texts("name", "facts WHERE name GLOB 'loaded *'")
    doomed = [rows.encode(name) for name in marks if matcher.owns(name.removeprefix("loaded "))]
    rows.write(db, f"DELETE FROM facts WHERE name {among}", doomed)

    notices = rows.read(db, tuple[str, str], "SELECT json_array(key, topic) AS body FROM notices")
    rows.write(
        db,
        "DELETE FROM notices WHERE (key, topic) IN (SELECT value->>0, value->>1 FROM json_each(:rows))",
        [rows.encode(notice) for notice in notices if matcher.owns_notice(*notice)],
    )

    said = [
        rows.encode(position)
        for position, one in overheard.everything(db).items()
        if matcher.owns(one.key) or matcher.shows_in(one.key, Sign(one.run_id, one.sender, route=one.route))
    ]
    rows.write(db, overheard.REMOVE, said)

    pending = rows.read(db, OutboxRow, "SELECT body FROM outbox")
    outbox.save(db, [(row.id, None) for row in pending if matcher.owns_effect(row.effect)])

    keyless = db.execute("SELECT source, id, CAST(body AS BLOB) FROM set_aside WHERE key IS NULL").fetchall()
    for source, row_id, body in keyless:
        if isinstance(body, bytes) and matcher.is_named_in(body.decode(errors="replace")):
            db.execute("DELETE FROM set_aside WHERE source = ? AND id = ?", [source, row_id])


def shared_keys(db: apsw.Connection, matcher: Matcher) -> set[str]:
    """The sessions that show a sign of them."""
    select = f"""
    SELECT json_array(key, json_remove(entries.body, '$.images', '$.signed')) AS body
    FROM entries JOIN generations USING (session_id) WHERE key IS NOT NULL AND {_HAS_NEEDLE.format("entries")}
    UNION ALL SELECT json_array(key, json_remove(body, '$.images')) FROM inputs WHERE {_HAS_NEEDLE.format("inputs")}
    UNION ALL SELECT json_array(key, json_set(
        json_remove(side_notes.body, '$.images'),
        '$.text', concat_ws(' ', side_notes.body->>'text', side_notes.body->>'result')
    )) FROM side_notes JOIN generations USING (session_id) WHERE key IS NOT NULL AND {_HAS_NEEDLE.format("side_notes")}
    """
    signs = rows.read(db, tuple[str, Sign], select, rows.text(matcher.needles()))
    found = {key for key, sign in signs if matcher.shows_in(key, sign)}
    return found | {row.key for row in session_rows(db) if matcher.shows_in_row(row)}


def shared_in_archives(store_path: Path, matcher: Matcher) -> tuple[set[str], list[str]]:
    """The sessions whose archive files show a sign of them, and the files that cannot be read. Raises `OSError`."""
    needles = [needle.encode().lower() for needle in matcher.needles()]
    keys, unreadable = set[str](), []
    for file in archive_files.listed(store_path):
        try:
            with open_archive(store_path, file.name) as lines:
                row = msgspec.json.decode(lines.readline(), type=_Head).row
                likely = (line for line in lines if any(map(line.lower().__contains__, needles)))
                signs = (msgspec.json.decode(line, type=Sign) for line in likely)
                if matcher.shows_in_row(row) or any(matcher.shows_in(row.key, sign) for sign in signs):
                    keys.add(row.key)
        except (*READ_ERRORS, msgspec.DecodeError):
            unreadable.append(file.name)
    return keys, unreadable
