"""An installation of OpenClaw's, of any release: where its parts lie, and its records besides sessions."""

import json
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import apsw
import pyjson5

import actors
from gateway.config.problems import ConfigError
from gateway.config.source import member, merged_config
from gateway.migrate.current import has_column, snapshot
from gateway.migrate.found import Notes, Unreadable

NAMES = ("openclaw", "moltbot", "clawdbot", "clawdis")
"""What OpenClaw has been called, the newest first. Its folder and its config bore each name."""
SHARED_DATABASE = "state/openclaw.sqlite"
NEWEST_SHARED_SCHEMA = 18

Json = dict[str, Any]


def find_source(folder: Path) -> Path:
    """The state folder that `folder` is, or is the home of. Raises `Refused`."""
    for candidate in (*(folder / f".{name}" for name in NAMES), folder):
        marks = ("agents", "sessions", "cron", SHARED_DATABASE)
        if config_in(candidate) or any((candidate / name).exists() for name in marks):
            return candidate.resolve()
    raise actors.Refused(f"{folder} holds no OpenClaw state. Name its .openclaw folder.")


def config_in(source: Path) -> Path | None:
    return next((file for name in NAMES if (file := source / f"{name}.json").exists()), None)


def their_config(source: Path) -> Any:
    """As plain data. None if there is none, or it cannot be read."""
    try:
        return merged_config(file) if (file := config_in(source)) else None
    except ConfigError:
        return None


def located(source: Path, written: str) -> Path:
    """Where a path of the config leads, also if the folder was copied here from another home or machine."""
    path = Path(
        os.path.normpath(source / os.path.expanduser(written.strip().replace("\\", "/").replace("\0", "")))
    )
    for at, part in enumerate(path.parts):
        is_source = Path(os.path.realpath(Path(*path.parts[: at + 1]))) == source
        was_source = part.removeprefix(".") in NAMES and (part == source.name or not os.path.exists(path))
        inside = source.joinpath(*path.parts[at + 1 :])
        if (is_source or was_source) and os.path.exists(inside):
            return inside
    return path


def items(data: Any) -> list[Any]:
    return data if isinstance(data, list) else []


def read_json(file: Path) -> Any:
    """None if there is no such file. People edit these, and OpenClaw takes JSON5. Raises `Unreadable`."""
    if not os.path.isfile(file):
        return None
    try:
        return pyjson5.decode(file.read_text(encoding="utf-8-sig").strip() or "null")
    except OSError as error:
        raise Unreadable(f"Cannot read it: {error.strerror}. Mend that, and import again.") from None
    except (UnicodeError, pyjson5.Json5Exception):  # The error would quote the file, which may hold keys.
        raise Unreadable("It is not valid JSON in UTF-8. Mend it, and import again.") from None


@dataclass
class Records:
    """OpenClaw has moved each kind from files to its database. Where that has any of a kind, the files are stale."""

    jobs: list[Any] = field(default_factory=list)
    """Each with its `state`."""
    has_job_store: bool = False
    """A folder that was emptied does not say that its jobs were removed."""
    checklists: dict[str, str] = field(default_factory=dict)
    """The text of a heartbeat's checklist, by the id of its job."""
    paired: list[tuple[str, str, str]] = field(default_factory=list)
    """Channel, account and sender."""
    approvals: Any = None
    logins: Any = None
    """The auth profiles that the agents share."""
    devices: int = 0
    is_whole: bool = True
    """Only if all could be read may it be concluded that something was removed."""


def read_records(source: Path, config: Any, scratch: Path, notes: Notes) -> Records:
    records = Records()

    @contextmanager
    def reading(file: Path) -> Iterator[Path]:
        try:
            yield file
        except Unreadable as error:
            notes.problem(file, str(error))
            records.is_whole = False

    if (source / SHARED_DATABASE).exists():
        with reading(source / SHARED_DATABASE) as file:
            _read_database(file, scratch, records, notes)
        if not records.is_whole:
            return records
    if not records.jobs:
        store = member(config, "cron").get("store")
        with reading(located(source, store if isinstance(store, str) else "cron/jobs.json")) as file:
            records.jobs = _jobs_in(file)
            records.has_job_store |= os.path.isfile(file)
    if not records.paired:
        for file in sorted(source.glob("credentials/*-allowFrom.json")):
            with reading(file):
                channel, _, account = file.name.removesuffix("-allowFrom.json").partition("-")
                data = read_json(file)
                senders = items(data.get("allowFrom") if isinstance(data, dict) else data)
                records.paired += [
                    (channel, account, str(one)) for one in senders if isinstance(one, str | int)
                ]
    if not (member(records.approvals, "defaults") or member(records.approvals, "agents")):
        with reading(source / "exec-approvals.json") as file:
            records.approvals = read_json(file)
    with reading(source / "devices/paired.json") as file:
        records.devices = records.devices or len(member(read_json(file)))
    return records


def _jobs_in(file: Path) -> list[Any]:
    """Later releases keep the jobs' state in a file beside them. Without it, nobody knows which slots have run."""
    data, state_file = read_json(file), file.with_name(f"{file.stem}-state.json")
    jobs = data.get("jobs", []) if isinstance(data, dict) else data or []
    if not isinstance(jobs, list):
        raise Unreadable("It holds no list of jobs. Mend it, and import again.")
    try:
        states = member(read_json(state_file), "jobs")
    except Unreadable as error:
        raise Unreadable(f"Its jobs are left out because of {state_file.name}. {error}") from None
    for job in jobs:
        if isinstance(job, dict) and (state := member(states, str(job.get("id", job.get("jobId"))), "state")):
            job["state"] = state
    return jobs


def _read_database(file: Path, scratch: Path, records: Records, notes: Notes) -> None:
    copy = scratch / file.name
    try:
        snapshot(file, copy)
        with closing(apsw.Connection(str(copy))) as db:
            if any(
                version > NEWEST_SHARED_SCHEMA for (version,) in _rows(db, "schema_meta", "schema_version")
            ):
                notes.step(file, "It is newer than this trioclaw knows. Check its jobs: trioclaw cron list")
            _read_tables(db, records)
    except OSError as error:
        raise Unreadable(
            f"Cannot use {error.filename}: {error.strerror}. Mend that, and import again."
        ) from None
    except (apsw.Error, ValueError, TypeError) as error:
        raise Unreadable(
            f"It is damaged ({type(error).__name__}), so its jobs, paired senders, allowlists and keys are left "
            "out. Repair it with OpenClaw's doctor, and import again."
        ) from None
    finally:
        for one in scratch.glob(f"{copy.name}*"):
            one.unlink()


def _read_tables(db: apsw.Connection, records: Records) -> None:
    for job_id, body, state in _rows(db, "cron_jobs", "job_id", "job_json", "state_json"):
        job, state = _decoded(body), _decoded(state)
        is_sound = isinstance(job, dict) and isinstance(state, dict)
        records.jobs.append(job | {"state": member(job, "state") | state} if is_sound else {"id": job_id})
    records.has_job_store = has_column(db, "cron_jobs", "job_id")
    records.checklists = {
        job_id: text for job_id, text in _rows(db, "cron_job_scratch", "job_id", "content") if text
    }
    records.paired = _rows(db, "channel_pairing_allow_entries", "channel_key", "account_id", "entry")
    for (text,) in _rows(db, "exec_approvals_config", "raw_json"):
        records.approvals = json.loads(
            text
        )  # It may forbid commands, so damage must not pass for an empty one.
    for (text,) in _rows(db, "auth_profile_stores", "store_json"):
        records.logins = _decoded(text)
    for key, text in _rows(db, "config_machine_state", "state_key", "value_json"):
        if key == "authProfiles.store":
            records.logins = _decoded(text)
    records.devices = len(_rows(db, "device_pairing_paired", "device_id"))


def _rows(db: apsw.Connection, table: str, *columns: str) -> list[Any]:
    """No rows if this release has no such table."""
    if not has_column(db, table, columns[0]):
        return []
    return db.execute(f"SELECT {', '.join(columns)} FROM {table}").fetchall()


def _decoded(text: Any) -> Any:
    try:
        return json.loads(text)
    except (ValueError, TypeError, RecursionError):
        return None
