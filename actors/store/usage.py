"""The `usage` table: the agent's tokens on each UTC day."""

import apsw

ADD = """
INSERT INTO usage SELECT value->>0, sum(value->>1) FROM json_each(:rows) GROUP BY 1
ON CONFLICT DO UPDATE SET tokens = tokens + excluded.tokens
"""


def on_day(db: apsw.Connection, day: int) -> int:
    return db.execute("SELECT tokens FROM usage WHERE day = ?", [day]).get or 0
