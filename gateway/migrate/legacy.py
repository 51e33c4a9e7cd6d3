"""OpenClaw's older format: `sessions.json`, and one JSON-lines file for each transcript."""

import hashlib
import re
import shlex
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PureWindowsPath

import msgspec

import actors
from gateway.migrate.found import Found, Notes, Transcript, Unreadable, unlinked

INDEX = "sessions.json"
IMPORTED = ".trioclaw-imported"

_ROWS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_UNLINKED = re.compile(r"(.+)\.jsonl(?:\.reset\.[^.]+(?:\.\d+Z)?)?")


class _Files(msgspec.Struct, rename="camel"):
    session_id: str
    session_file: str | None = None


def folders_in(root: Path, default_agent: str) -> list[tuple[str, Path]]:
    """Each agent's folder that has an index. The oldest layout has one for no agent in particular."""
    found = [
        (index.parents[1].name, index.parent) for index in sorted(root.glob(f"agents/*/sessions/{INDEX}"))
    ]
    if (root / "sessions" / INDEX).exists():
        found.append((default_agent, root / "sessions"))
    return found


def digest_of(folder: Path) -> str:
    with (folder / INDEX).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def awaiting_import(state_dir: Path, default_agent: str) -> list[tuple[str, Path]]:
    """The folders whose index has not been imported.

    The doctor leaves imported files in place, and records the hash of the imported index beside them.
    """
    try:
        return [
            (agent, folder)
            for agent, folder in folders_in(state_dir, default_agent)
            if not (folder / IMPORTED).exists() or (folder / IMPORTED).read_text() != digest_of(folder)
        ]
    except OSError as error:
        raise actors.StateError(
            f"Cannot read {error.filename}: {error.strerror}. Check its permissions."
        ) from None


def read_legacy(folder: Path, notes: Notes) -> list[Found]:
    try:
        rows = actors.decode_json((folder / INDEX).read_bytes().removeprefix(b"\xef\xbb\xbf"), _ROWS)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Unreadable(
            f"It is not a JSON object of sessions in UTF-8 ({error}). Mend it, or restore its backup."
        ) from None
    names = {path.name for path in folder.iterdir()}
    found, all_rows_read = [], True
    linked: set[str] = set()
    for key, row in rows.items():
        try:
            files = actors.decode_json(bytes(row), _FILES)
        except msgspec.DecodeError as error:
            notes.problem(key, f"Its row in {folder / INDEX} cannot be read ({error}). It is not imported.")
            all_rows_read = False
            continue
        # The path is from the machine that wrote it, so only its last part is of use.
        wanted = (PureWindowsPath(files.session_file or "").name, f"{files.session_id}.jsonl")
        name = next((one for one in wanted if one in names), None)
        linked.add(name or "")
        transcript = _transcript(folder, name, files.session_id, notes) if name else None
        if transcript is None:
            notes.problem(key, f"Its transcript is missing from {folder}. It is imported empty.")
        found.append(Found(key, bytes(row), [transcript] if transcript else []))
    return found + (_unlinked(folder, names - linked, notes) if all_rows_read else [])


_FILES = msgspec.json.Decoder(_Files)


def _unlinked(folder: Path, names: set[str], notes: Notes) -> list[Found]:
    found = []
    for name in sorted(names):
        match = None if name.endswith(".trajectory.jsonl") else _UNLINKED.fullmatch(name)
        if match and (transcript := _transcript(folder, name, match[1], notes)):
            found.append(unlinked(transcript, (folder / name).stat().st_mtime_ns // 1_000_000))
    if found:
        notes.notice(
            folder, f"{len(found)} earlier transcripts belong to no key. They are archived as imported:<id>."
        )
    if deleted := sum(".jsonl.deleted." in name for name in names):
        notes.notice(folder, f"{deleted} files of deleted sessions are left where they are.")
    return found


def _transcript(folder: Path, name: str, session_id: str, notes: Notes) -> Transcript | None:
    path = folder / name
    if not path.resolve().is_relative_to(folder.resolve()) or not path.is_file():
        notes.problem(
            path, "It leads out of its folder, or is no file, and is not read. Put the file itself there."
        )
        return None
    return Transcript(session_id, str(path), str(path.stat().st_size), partial(_lines, path))


def _lines(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        for line in file:
            yield line.removeprefix(b"\xef\xbb\xbf").strip()


def fix_command(state_dir: Path) -> str:
    return f"TRIOCLAW_STATE_DIR={shlex.quote(str(state_dir))} trioclaw doctor --fix"


def refuse_legacy(state_dir: Path) -> None:
    """Refuse to start while sessions in OpenClaw's old format await import, or everyone would get an empty history."""
    if waiting := awaiting_import(state_dir, "main"):
        raise actors.StateError(
            f"Not ready: {waiting[0][1] / INDEX} holds sessions in OpenClaw's old format. "
            f"Back up {state_dir} first, then run: {fix_command(state_dir)}"
        )
