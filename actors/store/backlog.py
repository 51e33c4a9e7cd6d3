"""Counting a store's unfinished work. A damaged row is counted like any other, and never fails the count."""

import apsw
import msgspec

from actors.model.backlog import Backlog, StuckReplies

REPLIES_READ = 200
"""How many pending replies are searched for errors. One that keeps failing is soon among the oldest."""


def _field(path: str, kind: str) -> str:
    return f"iif(json_valid(body), iif(json_type(body, '{path}') = '{kind}', body->>'{path}', NULL), NULL)"


_PENDING = "FROM outbox WHERE lane IS NOT NULL AND id GLOB 'reply-*'"
_SINCE = _field("$.effect.since", "integer")

# Only the oldest input's body is read, since a body may hold megabytes of images.
_SELECT = f"""
WITH open AS (SELECT count(*) AS count, min(rowid) AS first FROM inputs INDEXED BY inputs_open
    WHERE ended_at IS NULL {{unparked}}),
oldest AS (
    SELECT {_field("$.effect.route.channel", "text")} AS channel,
        coalesce(nullif({_field("$.effect.route.account", "text")}, ''), 'default') AS account,
        {_SINCE} AS since, {_field("$.effect.error", "text")} AS error
    FROM outbox WHERE position IN (SELECT position {_PENDING} ORDER BY +position LIMIT {REPLIES_READ})
)
SELECT count, (SELECT {_field("$.at", "integer")} FROM inputs WHERE rowid = first),
    (SELECT count(*) {_PENDING}), (SELECT min(since) FROM oldest),
    (SELECT count(*) FROM outbox WHERE lane IS NULL AND id GLOB 'reply-*'), {{set_aside}},
    (SELECT CAST(json_group_array(json_array(channel, account, replies, since, error)) AS BLOB) FROM (
        SELECT channel, account, count(*) AS replies, min(since) AS since, error FROM oldest
        WHERE error != '' AND channel IS NOT NULL AND since IS NOT NULL GROUP BY channel, account
    ))
FROM open
"""
_NOW = _SELECT.format(unparked="AND parked = 0", set_aside="(SELECT count(*) FROM set_aside)")
_FORMAT_1 = _SELECT.format(unparked="", set_aside="0")


def read(db: apsw.Connection, select: str = _NOW) -> Backlog:
    inputs, input_at, pending, reply_at, dead, set_aside, errors = db.execute(select).get
    stuck = tuple(StuckReplies(*row) for row in msgspec.json.decode(errors.decode(errors="replace")))
    return Backlog(inputs, input_at, pending, reply_at, dead, set_aside, stuck)


def read_any_format(db: apsw.Connection) -> Backlog:
    return read(db, _NOW if db.pragma("user_version") >= 2 else _FORMAT_1)
