"""The `notices` table: system events that wait for a session's next turn.

Any session of the agent may leave one, in the transaction that caused it, without waking its target.
"""

import apsw

from actors.model.session import Notice
from actors.store import rows

KEPT_PER_SESSION = 20

ADD = f"""
INSERT INTO notices
SELECT value->>'key', value->>'topic', value->>'text', value->>'at', 1 FROM json_each(:rows) WHERE true
ON CONFLICT DO UPDATE SET text = excluded.text, at = excluded.at, count = count + 1;
DELETE FROM notices WHERE (key, topic) IN (
    SELECT key, topic FROM (
        SELECT key, topic, row_number() OVER (PARTITION BY key ORDER BY at DESC) AS place
        FROM notices WHERE key IN (SELECT value->>'key' FROM json_each(:rows))
    ) WHERE place > {KEPT_PER_SESSION}
)
"""
# What was added after the session read its notices stays for the turn after.
HEARD = """
UPDATE notices SET count = count - coalesce(heard.value->>'count', 1) FROM json_each(:rows) AS heard
WHERE notices.key = heard.value->>'key' AND topic = heard.value->>'topic';
DELETE FROM notices WHERE count <= 0 AND key IN (SELECT value->>'key' FROM json_each(:rows))
"""
FORGET = "DELETE FROM notices WHERE key IN (SELECT value FROM json_each(:rows))"


def waiting(db: apsw.Connection, key: str) -> list[Notice]:
    select = """
    SELECT json_object('key', key, 'topic', topic, 'text', text, 'at', at, 'count', count) AS body
    FROM notices WHERE key = ? ORDER BY at
    """
    return rows.read(db, Notice, select, key)


def keys(db: apsw.Connection) -> list[str]:
    return rows.read(db, str, "SELECT json_quote(key) AS body FROM notices GROUP BY key")
