"""The rows that a session has only while it has work, for an audit."""

import apsw

from actors.store import rows

_HELD = """
SELECT json_array(key, iif(open_since IS NULL, 'ended wait', 'open wait')) AS body FROM waits WHERE retired_at IS NULL
UNION SELECT json_array(key, 'step') FROM steps
UNION SELECT json_array(key, name || ' timer') FROM timers WHERE key != ''
UNION SELECT json_array(body->>'$.effect.key', 'preview') FROM outbox WHERE id GLOB 'preview-*' AND lane IS NULL
"""


def held(db: apsw.Connection) -> list[tuple[str, str]]:
    """Each session that has a wait, a step, a timer or a preview, and which of these."""
    return rows.read(db, tuple[str, str], _HELD) if db.pragma("user_version") >= 2 else []
