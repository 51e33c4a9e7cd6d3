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


def job(name, schedule, state=None, **more):
    """With the fields that OpenClaw 2026.9.6 stores for a job that its operator added."""
    return {
        "id": name,
        "name": name,
        "enabled": True,
        "createdAtMs": AT,
        "schedule": schedule,
        "sessionTarget": "isolated",
        "wakeMode": "now",
        "payload": {"kind": "agentTurn", "message": name, "toolsAllow": ["*"]},
        "delivery": {"mode": "none"},
        "scheduledToolPolicy": {"version": 1, "mode": "trusted"},
        "state": state or {},
    } | more


def write_record_files(root, jobs=(), paired=(), approvals=None, profiles=None):
    """`paired` holds Telegram's senders."""
    write_files(
        root,
        {
            "cron/jobs.json": {"version": 1, "jobs": [one | {"state": {}} for one in jobs]},
            "cron/jobs-state.json": {
                "version": 1,
                "jobs": {one["id"]: {"state": one["state"]} for one in jobs},
            },
            "credentials/telegram-allowFrom.json": {"version": 1, "allowFrom": list(paired)},
            "exec-approvals.json": approvals or {"version": 1},
            "agents/main/agent/auth-profiles.json": {"version": 1, "profiles": profiles or {}},
        },
    )


def write_record_database(root, jobs=(), paired=(), approvals=None, profiles=None):
    (path := root / "state/openclaw.sqlite").parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    tables = {
        "cron_jobs (job_id, job_json, state_json)": [
            (one["id"], json.dumps(one | {"state": {}}), json.dumps(one["state"])) for one in jobs
        ],
        "cron_job_scratch (job_id, content)": [("beat", "- water the plants")],
        "channel_pairing_allow_entries (channel_key, account_id, entry)": [
            ("telegram", "default", one) for one in paired
        ],
        "exec_approvals_config (raw_json)": [(json.dumps(approvals or {"version": 1}),)],
        "config_machine_state (state_key, value_json)": [
            ("authProfiles.store", json.dumps({"version": 1, "profiles": profiles or {}}))
        ],
    }
    with closing(apsw.Connection(str(path))) as db, db:
        for table, rows in tables.items():
            db.execute(f"CREATE TABLE {table}")
            db.executemany(f"INSERT INTO {table} VALUES (?{', ?' * table.count(',')})", rows)


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content if isinstance(content, str) else json.dumps(content))


def bytes_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
