"""Folders in OpenClaw's two formats."""

import json
from contextlib import closing
from datetime import UTC, datetime

import apsw

AT = 1_790_000_000_000
SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE schema_meta (schema_version);
INSERT INTO schema_meta VALUES (23);
CREATE TABLE session_nodes (session_key PRIMARY KEY, current_session_id, entry_json);
CREATE TABLE session_windows (session_id PRIMARY KEY, session_key, created_at, updated_at);
CREATE TABLE transcript_events (session_id, seq, event_json, event_zstd, PRIMARY KEY (session_id, seq));
"""


def said(role, text, **more):
    return {"type": "message", "message": {"role": role, "content": [{"type": "text", "text": text}]}, **more}


def lines_of(session_id, entries):
    """Entry n has the id "n", and by default follows the one before it."""
    header = {"type": "session", "version": 3, "id": session_id}
    linked = [
        {"id": str(n), "parentId": str(n - 1) if n > 1 else None} | one for n, one in enumerate(entries, 1)
    ]
    times = (datetime.fromtimestamp(AT / 1000 + n, UTC).isoformat() for n in range(len(entries) + 1))
    return [json.dumps({"timestamp": time} | one) for time, one in zip(times, [header, *linked], strict=True)]


def write_legacy(root, sessions):
    """`sessions` yields (key, row, entries). Returns the folder."""
    (folder := root / "agents/main/sessions").mkdir(parents=True)
    rows = {}
    for number, (key, row, entries) in enumerate(sessions):
        rows[key] = {"sessionId": f"s{number}", "updatedAt": AT + 10**6} | row
        (folder / f"s{number}.jsonl").write_text("\n".join(lines_of(f"s{number}", entries)) + "\n")
    (folder / "sessions.json").write_text(json.dumps(rows))
    return folder


def write_current(root, sessions):
    (path := root / "agents/main/agent/openclaw-agent.sqlite").parent.mkdir(parents=True)
    with closing(apsw.Connection(str(path))) as db:
        db.execute(SCHEMA).fetchall()
        with db:
            for number, (key, row, entries) in enumerate(sessions):
                name = f"s{number}"
                db.execute(
                    "INSERT INTO session_nodes VALUES (?, ?, ?)",
                    [key, name, json.dumps({"sessionId": name, "updatedAt": AT} | row)],
                )
                db.execute("INSERT INTO session_windows VALUES (?, ?, ?, ?)", [name, key, AT, AT])
                events = [(name, seq, line) for seq, line in enumerate(lines_of(name, entries))]
                db.executemany("INSERT INTO transcript_events VALUES (?, ?, ?, NULL)", events)
    return path


def bytes_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
