"""Brings a folder or a file over as a whole. It is never merged, and never replaces what was edited here."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from gateway.files import write_private
from gateway.migrate.ledger import digest
from gateway.migrate.move import Move
from gateway.migrate.starter import is_unused


def bring_skills(move: Move) -> None:
    """One by one, since we may have others already."""
    for folder in (move.source / "skills", *sorted(move.source.glob("agents/*/agent/workshop-skills"))):
        for theirs in sorted(folder.glob("*")):
            name = theirs.relative_to(move.source)
            target = Path(os.path.realpath(theirs))
            if theirs.is_symlink() and not target.is_relative_to(move.source):
                _bring_link(move, name, target)
            elif theirs.is_dir():
                bring_folder(move, theirs, name)
            elif theirs.is_file():
                bring_file(move, theirs, name, move.state_dir)


def bring_folder(
    move: Move, theirs: Path, name: Path, *, is_workspace: bool = False, extra: Mapping[str, str] = {}
) -> None:
    """`extra` holds files to add where the folder has none of that name."""
    ours, key = move.state_dir / name, name.as_posix()
    try:
        their_digest = _folder_digest(theirs, extra)
        is_free = not os.path.lexists(ours) or (is_workspace and not ours.is_symlink() and is_unused(ours))
        verdict = move.ledger.judge(
            "folder", key, their_digest, None if is_free else _folder_digest(ours, extra)
        )
        if verdict == "conflict":
            move.notes.step(theirs, f"It is not copied, since {ours} exists and differs. Copy what you need.")
        elif (verdict == "take" or (is_workspace and is_free)) and not move.dry_run:
            _replace(ours, _copied(theirs, move.scratch / "new", extra), move.scratch / "old")
            move.ledger.note("folder", key, their_digest, _folder_digest(ours, extra))
    except OSError:
        move.notes.problem(theirs, f"Some of its files cannot be read. Copy it to {ours} yourself.")
    move.ledger.save()


def bring_file(move: Move, theirs: Path, name: Path, home: Path) -> None:
    """The copy is private. A dry run writes it only if `home` is not the state folder."""
    ours, key = home / name, name.as_posix()
    try:
        data = theirs.read_bytes()
        verdict = move.ledger.judge(
            "file", key, digest(data), digest(ours.read_bytes()) if ours.exists() else None
        )
    except OSError as error:
        move.notes.problem(theirs, f"Cannot read it: {error.strerror}. Copy it to {ours} yourself.")
        return
    if verdict == "conflict":
        move.notes.step(theirs, f"It is not copied, since {ours} exists and differs. Copy what you need.")
    elif verdict == "take" and not (move.dry_run and home == move.state_dir):
        make_parents(ours)
        write_private(ours, data)
        move.ledger.note("file", key, digest(data))


def make_parents(path: Path) -> None:
    """Unlike `mkdir(parents=True)`, it makes each of them private."""
    for folder in reversed(path.parents):
        if not folder.is_dir():
            folder.mkdir(0o700)


def _bring_link(move: Move, name: Path, target: Path) -> None:
    ours, key, theirs = move.state_dir / name, name.as_posix(), digest(str(target))
    if (
        not os.path.lexists(ours)
        and move.ledger.judge("link", key, theirs, None) == "take"
        and not move.dry_run
    ):
        make_parents(ours)
        ours.symlink_to(target)
        move.ledger.note("link", key, theirs)


def _copied(theirs: Path, copy: Path, extra: Mapping[str, str]) -> Path:
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(theirs, copy, symlinks=True, ignore=_special_files)
    copy.chmod(copy.stat().st_mode | 0o700)  # A read-only folder cannot be moved.
    real = theirs.resolve()
    for name, entry in _walk(copy):
        # A relative link out of the folder would lead elsewhere from the folder's new place.
        if entry.is_symlink() and not os.path.isabs(written := os.readlink(entry)):
            target = Path(os.path.normpath((real / name).parent / written))
            if not target.is_relative_to(real):
                os.unlink(entry)
                os.symlink(target, entry)
    for name, text in extra.items():
        if not os.path.lexists(copy / name):
            (copy / name).write_text(text, encoding="utf-8", errors="replace")
    return copy


def _replace(ours: Path, copy: Path, aside: Path) -> None:
    """After a kill between the two renames the folder is missing, and the next import copies it again."""
    make_parents(ours)
    if os.path.lexists(ours):
        ours.rename(aside)
    copy.rename(ours)
    shutil.rmtree(aside, ignore_errors=True)


def _folder_digest(folder: Path, extra: Mapping[str, str]) -> str:
    """Of names, sizes and times, which a copy keeps. A workspace may be too large to read twice."""
    found = hashlib.sha256()
    for name, entry in _walk(folder):
        if entry.is_symlink():
            found.update(ascii(name).encode())
        elif entry.is_file() and name not in extra:
            found.update(ascii((name, entry.stat().st_size, entry.stat().st_mtime_ns)).encode())
    for name, text in extra.items():
        file = folder / name
        found.update(file.read_bytes() if file.is_file() else text.encode(errors="replace"))
    return found.hexdigest()[:32]


def _walk(folder: Path, prefix: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        yield prefix + entry.name, entry
        if entry.is_dir(follow_symlinks=False):
            yield from _walk(Path(entry), f"{prefix}{entry.name}/")


def _special_files(folder: str, names: list[str]) -> list[str]:
    """Pipes, sockets and devices, which hold nothing to copy."""
    paths = [Path(folder, name) for name in names]
    return [path.name for path in paths if not (path.is_symlink() or path.is_file() or path.is_dir())]
