"""The full-text index of user and assistant entries, and everything that must keep it in step.

It is contentless and trails the `entries` table; `counts.indexed` is the last id that it has seen. A search
first brings it up to date. Its `scope` column holds a token for the session and one for private sessions,
so that visibility is part of the match and applies before any limit.
"""

import hashlib
import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Literal

import apsw

from actors.core.routing.keys import key_facts
from actors.model.errors import StateError
from actors.model.listing import Hit
from actors.model.transcript import Entry, Quote
from actors.model.value import Value
from actors.model.words import UNSPACED, folded
from actors.store import blobs, rows
from actors.store.entries import PURGE_SLICE_ROWS
from actors.store.schema import SEARCH_INDEX

SLICE_ROWS = 500
SLICE_BYTES = 1 << 20
INDEXED_MAX_CHARS = 100_000
QUERY_MAX_TERMS = 32
TERM_MAX_CHARS = 100
"""A search term is cut to this length, because matching a phrase costs its length times the entry's."""
RANKED_CHARS = 500_000
"""A search's candidates share this many characters equally. Each is ranked by its share, taken from its start."""
CANDIDATES = 200
SNIPPET_CHARS = 200


log = logging.getLogger("trioclaw")


class IndexDamaged(StateError):
    """The cure is `start_over`, in a new transaction: SQLite refuses writes in one that has met corruption."""


class Found(Value, frozen=True, array_like=True):
    id: int
    key: str
    session_id: str
    entry: Entry


def _tokens(text: str) -> str:
    if text.isascii():
        return text
    # Folding can make one character eighteen.
    return " ".join(UNSPACED.split(folded(text)[: 3 * INDEXED_MAX_CHARS]))


def _scope(key: str) -> str:
    return "k" + hashlib.blake2b(key.encode(), digest_size=8).hexdigest()


def _scope_column(key: str) -> str:
    return f"{_scope(key)} private" if key_facts(key).private else _scope(key)


def _phrase(term: str) -> str:
    """A quoted string is all that a user's words ever become, so they are never FTS syntax."""
    return '"' + _tokens(term[:TERM_MAX_CHARS]).replace('"', '""') + '"'


def is_behind(db: apsw.Connection) -> bool:
    return bool(
        db.execute("SELECT max(id) > (SELECT value FROM counts WHERE name = 'indexed') FROM entries").get
    )


def index_slice(db: apsw.Connection) -> bool:
    """Index some of the entries that are not indexed yet. Returns whether there may be more."""
    select = """
    SELECT json_array(id, key, iif(json_valid(entries.body), iif(entries.body->>'role' IN ('user', 'assistant'),
        substr(entries.body->>'text', 1, ?), NULL), NULL)) AS body
    FROM (
        SELECT id, sum(size) OVER (ORDER BY id) - size AS before FROM (
            SELECT id, octet_length(body) AS size FROM entries
            WHERE id > (SELECT value FROM counts WHERE name = 'indexed') ORDER BY id LIMIT ?
        )
    ) JOIN entries USING (id) LEFT JOIN generations USING (session_id) WHERE before < ? ORDER BY id
    """
    limits = (INDEXED_MAX_CHARS, SLICE_ROWS, SLICE_BYTES)
    fresh = rows.read(db, tuple[int, str | None, str | None], select, *limits)
    if not fresh:
        return False
    documents = [
        rows.encode((number, _tokens(text), _scope_column(key)))
        for number, key, text in fresh
        if key and text
    ]
    insert = (
        "INSERT INTO search (rowid, text, scope) SELECT value->>0, value->>1, value->>2 FROM json_each(:rows)"
    )
    _change_index(db, insert, documents)
    db.execute("UPDATE counts SET value = ? WHERE name = 'indexed'", [fresh[-1][0]])
    return is_behind(db)


def purge_slice(db: apsw.Connection) -> bool:
    """Remove some entries of deleted generations. Returns whether there may be more."""
    gone = "SELECT session_id FROM generations WHERE key IS NULL LIMIT ?1"
    select = f"SELECT id AS body FROM entries WHERE session_id IN ({gone}) LIMIT ?1"
    doomed = [b"%d" % number for number in rows.read(db, int, select, PURGE_SLICE_ROWS)]
    _change_index(db, "DELETE FROM search WHERE rowid IN (SELECT value FROM json_each(:rows))", doomed)
    rows.write(db, "DELETE FROM entries WHERE id IN (SELECT value FROM json_each(:rows))", doomed)
    if len(doomed) == PURGE_SLICE_ROWS:
        return True
    notes = f"SELECT position FROM side_notes WHERE session_id IN ({gone}) LIMIT ?1"
    db.execute(f"DELETE FROM side_notes WHERE position IN ({notes})", [PURGE_SLICE_ROWS])
    if db.changes() == PURGE_SLICE_ROWS:
        return True
    owners = f"SELECT DISTINCT json_quote(owner) AS body FROM files WHERE owner IN ({gone})"
    blobs.release(db, rows.read(db, str, owners, PURGE_SLICE_ROWS))
    db.execute(f"DELETE FROM generations WHERE session_id IN ({gone})", [PURGE_SLICE_ROWS])
    return db.changes() == PURGE_SLICE_ROWS


def forget_deleted(db: apsw.Connection) -> None:
    """Drop from the index the entries that were deleted without updating it. This runs its own transactions."""
    gone = "SELECT id FROM search_docsize WHERE id NOT IN (SELECT id FROM entries)"
    try:
        with _noticing_damage(db):
            db.execute(f"DELETE FROM search WHERE rowid IN ({gone})")
    except IndexDamaged:
        with db:
            start_over(db)


def has_unpurged(db: apsw.Connection) -> bool:
    return bool(db.execute("SELECT 1 FROM generations WHERE key IS NULL LIMIT 1").get)


def merge_slice(db: apsw.Connection) -> bool:
    """A deleted entry keeps its room in the index until a merge. Returns whether there may be more to do."""
    before = db.total_changes()
    _change_index(
        db, "INSERT INTO search (search, rank) SELECT 'merge', value FROM json_each(:rows)", [b"200"]
    )
    return db.total_changes() - before > 1


def merge_all(db: apsw.Connection) -> None:
    """Rewrite the index without the words of deleted entries."""
    _change_index(db, "INSERT INTO search (search) SELECT value FROM json_each(:rows)", [b'"optimize"'])


def _change_index(db: apsw.Connection, sql: str, parts: Sequence[bytes]) -> None:
    with _noticing_damage(db):
        db.execute("SAVEPOINT search")
        rows.write(db, sql, parts)
        db.execute("RELEASE search")  # This makes FTS write now, while its failure can be told from another.


@contextmanager
def _noticing_damage(db: apsw.Connection) -> Iterator[None]:
    try:
        yield
    except (apsw.CorruptError, apsw.SQLError, apsw.ConstraintError):
        raise IndexDamaged(
            f"The search index of {db.filename} cannot be rebuilt. Restore a backup."
        ) from None


def start_over(db: apsw.Connection) -> None:
    """Replace the index with an empty one, which `index_slice` then fills."""
    log.warning("Rebuilding the search index of %s", db.filename)
    # DROP TABLE would first open the index, which a damaged one refuses.
    db.pragma("writable_schema", True)
    db.execute("DELETE FROM sqlite_schema WHERE name = 'search'")
    db.pragma("writable_schema", "RESET")
    for shadow in ("data", "idx", "docsize", "config"):
        db.execute(f"DROP TABLE IF EXISTS search_{shadow}")
    db.execute(SEARCH_INDEX)
    db.execute("UPDATE counts SET value = 0 WHERE name = 'indexed'")


def damage(db: apsw.Connection) -> Literal["tables", "index"] | None:
    def passes(scope: str) -> bool:
        with suppress(apsw.CorruptError, apsw.SQLError):
            return bool(db.execute(f"PRAGMA integrity_check({scope})").get == "ok")
        return False

    # An index whose root is lost looks sound and empty, so the last entry that it took is looked up too.
    last_key = """
    SELECT key FROM entries JOIN generations USING (session_id) WHERE id = (SELECT max(id) FROM search_docsize)
    """
    with suppress(IndexDamaged), _noticing_damage(db):
        key = db.execute(last_key).get
        if (newest(db, [f"scope:{_scope(key or '')}"], 1)[0] or key is None) and passes("1"):
            return None
    tables = rows.read(db, str, "SELECT json_quote(name) AS body FROM sqlite_schema WHERE type = 'table'")
    sound = all(passes(f"'{name}'") for name in tables if not name.startswith("search"))
    return "index" if sound else "tables"


def newest(db: apsw.Connection, matches: Sequence[str], limit: int) -> list[list[Found]]:
    """For each FTS query, its newest entries."""
    select = """
    SELECT (SELECT concat('[', group_concat(
        concat('[', id, ',', json_quote(generations.key), ',', json_quote(session_id), ',',
            json_replace(json_remove(entries.body, '$.images', '$.signed', '$.calls'),
                '$.text', substr(entries.body->>'text', 1, ?3)), ']'), ','), ']')
        FROM (SELECT rowid AS id FROM search WHERE search MATCH query.value ORDER BY rowid DESC LIMIT ?2)
        JOIN entries USING (id) JOIN generations USING (session_id) WHERE generations.key IS NOT NULL
    ) AS body FROM json_each(?1) AS query
    """
    with _noticing_damage(db):
        return rows.read(db, list[Found], select, rows.text(matches), limit, INDEXED_MAX_CHARS)


def quoted(db: apsw.Connection, quotes: Sequence[Quote]) -> list[tuple[Quote, str, str, str]]:
    """Each quote whose source is still there, with that session's key, the entry's role and the excerpt."""
    select = """
    SELECT json_array(json(quote.value), generations.key, entries.body->>'role',
        coalesce(substr(entries.body->>'text', (quote.value->>2) + 1, ?2), '')) AS body
    FROM json_each(?1) AS quote
    CROSS JOIN entries ON entries.session_id = quote.value->>0 AND seq = quote.value->>1
    CROSS JOIN generations ON generations.session_id = entries.session_id
    WHERE generations.key IS NOT NULL AND json_valid(entries.body)
    """
    found = rows.read(db, tuple[Quote, str, str, str], select, rows.text(quotes), SNIPPET_CHARS + 1)
    return [(quote, key, role, excerpt(text, quote.start)) for quote, key, role, text in found]


def private_match(term: str, outside: str) -> str:
    return f"(text:{_phrase(term)} AND scope:private) NOT scope:{_scope(outside)}"


def terms_of(query: str) -> list[str]:
    return [term for term in folded(query).split() if any(map(str.isalnum, term))][:QUERY_MAX_TERMS]


def find(db: apsw.Connection, query: str, keys: Sequence[str] | None, limit: int) -> list[Hit]:
    """Entries that hold every word of `query`, in these sessions or all.

    Only the newest matches are ranked: ranking all would cost time in proportion to the whole store.
    """
    terms = terms_of(query)
    if not terms or keys == []:
        return []
    found = newest(db, [_match(terms, keys)], max(limit, CANDIDATES))[0]
    # A rewind or a recovery copies entries into the next generation. Only the newest copy is a hit.
    distinct: dict[tuple[str, int, int, str, str], Found] = {}
    for item in sorted(found, key=lambda item: -item.id):
        distinct.setdefault(
            (item.key, item.entry.seq, item.entry.at, item.entry.run_id, item.entry.text), item
        )
    found = list(distinct.values())
    hits = [hit(item, terms, RANKED_CHARS // len(found)) for item in found]
    return sorted(hits, key=lambda ranked: (-ranked.score, -ranked.at))[:limit]


def find_before(
    db: apsw.Connection, query: str, keys: Sequence[str] | None, limit: int, before: int
) -> list[Hit]:
    """Like `find`, but the newest first and only below the position `before`, so that pages reach every match."""
    terms = terms_of(query)
    if not terms or keys == []:
        return []
    # The newest copy of an entry may be on another page, so the older copies are left out here.
    select = """
    SELECT json_array(entry.id, generation.key, entry.session_id, json_replace(
        json_remove(entry.body, '$.images', '$.signed', '$.calls'), '$.text', substr(entry.body->>'text', 1, ?4)
    )) AS body
    FROM search CROSS JOIN entries AS entry ON entry.id = search.rowid
    CROSS JOIN generations AS generation ON generation.session_id = entry.session_id
    WHERE search MATCH ?1 AND search.rowid < ?2 AND generation.key IS NOT NULL AND NOT EXISTS (
        SELECT 1 FROM generations AS other
        CROSS JOIN entries AS copy ON copy.session_id = other.session_id AND copy.seq = entry.seq
        WHERE other.key = generation.key AND copy.id > entry.id AND copy.body = entry.body
    )
    ORDER BY search.rowid DESC LIMIT ?3
    """
    with _noticing_damage(db):
        found = rows.read(db, Found, select, _match(terms, keys), before, limit, INDEXED_MAX_CHARS)
    return [hit(item, terms, RANKED_CHARS // len(found)) for item in found]


def _match(terms: Sequence[str], keys: Sequence[str] | None) -> str:
    words = f"text:({' '.join(map(_phrase, terms))})"
    return words if keys is None else f"{words} AND scope:({' OR '.join(map(_scope, keys))})"


def hit(found: Found, terms: Sequence[str], within_chars: int = INDEXED_MAX_CHARS) -> Hit:
    """Folding text that is not ASCII is costly, so only its first `within_chars` give the score and the snippet."""
    entry = found.entry
    head = entry.text if entry.text.isascii() else entry.text[:within_chars]
    plain = folded(head)
    score = sum(1 + math.log1p(plain.count(term)) for term in terms) / math.log(len(plain) + 100) * 5
    start = _excerpt_start(head, plain, terms)
    snippet = excerpt(entry.text[start : start + SNIPPET_CHARS + 1], start)
    return Hit(
        found.key, found.session_id, entry.seq, entry.role, entry.at, snippet, round(score, 3), found.id
    )


def quote_of(found: Found, terms: Sequence[str], within_chars: int) -> tuple[Quote, str]:
    """Where `hit` would take its snippet from, and that snippet."""
    text = found.entry.text
    head = text if text.isascii() else text[:within_chars]
    start = _excerpt_start(head, folded(head), terms)
    start = min(start, INDEXED_MAX_CHARS - SNIPPET_CHARS - 1)  # `found` ends there, and its entry may not.
    return Quote(found.session_id, found.entry.seq, start), excerpt(
        text[start : start + SNIPPET_CHARS + 1], start
    )


def _excerpt_start(head: str, plain: str, terms: Sequence[str]) -> int:
    place = min((at for term in terms if (at := plain.find(term)) >= 0), default=0)
    # Folding changes the length of some text; the same share of the way in is near enough.
    return max(0, place * len(head) // max(len(plain), 1) - SNIPPET_CHARS // 4)


def excerpt(rest: str, start: int) -> str:
    """`rest` is an entry's text from the character `start` on."""
    words = " ".join(rest[:SNIPPET_CHARS].split())
    return ("…" if start else "") + words + ("…" if len(rest) > SNIPPET_CHARS else "")
