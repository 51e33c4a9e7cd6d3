"""Backups: a state folder as one `.tar.gz`, with a manifest of hashes as its last member.

The order of copying keeps a backup consistent while the gateway runs. Channels' read positions are copied before the
stores, so a restored gateway may receive a message again, which it recognises, but never skips one. Archive files are
copied after the stores, so every session that a copied store has deleted has its archive file in the backup.
"""

import errno
import hashlib
import io
import os
import shutil
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from stat import S_ISREG

import msgspec

import actors
from gateway import locator
from gateway.config.problems import ConfigError
from gateway.files import scratch_folder
from gateway.migrate import outside
from gateway.migrate.importing import SCRATCH

FOLDER = "backups"
MANIFEST = "trioclaw-backup.json"
STORE = "openclaw-agent.sqlite"
_RESTORING = ".restore"
_SCRATCH = ".backup-"
_FOREIGN = "it holds something that a backup never does"
_NOT_STATE = (FOLDER, SCRATCH, _RESTORING, locator.FILE, "owner.lock", "owner.pid", actors.StoreCopy.FOLDER)


class Manifest(msgspec.Struct):
    format: int = 1
    files: dict[str, str] = {}
    left_out: list[str] = []
    """The paths that were not backed up, because they are links or otherwise not plain files."""
    damaged: dict[str, str] = {}
    """What is wrong with each agent's damaged store. Such a store's files are in the backup as they were."""
    workspaces: dict[str, str] = {}
    """By agent, where each workspace lay that was outside the state folder."""
    remarks: list[str] = []
    """What became of those workspaces, where that needs saying."""
    empty_folders: list[str] = []
    """Git, for one, needs them. They are no members of the archive, which version 0.1 would refuse."""


def create(
    state_dir: Path, target: Path, *, must_be_sound: bool = True, with_outside: bool = False
) -> Manifest:
    """Write a backup, even while the gateway runs. The file is named `target` only after it has been verified."""
    if not state_dir.is_dir() or target.exists():
        raise actors.Refused(
            f"{target} exists. Name a new file." if target.exists() else f"There is no {state_dir} yet."
        )
    if (
        must_be_sound
        and (state_dir / actors.StoreCopy.FOLDER / "agents").exists()
        and not actors.StoreView.agents_in(state_dir)
    ):
        raise actors.Refused(
            f"{state_dir} is a cluster's node, and holds only a cache. Back up PostgreSQL, or run: trioclaw "
            "cluster export"
        )
    manifest = Manifest()
    with _as_state_errors(target), scratch_folder(_ensure_folder(target.parent), _SCRATCH) as scratch:
        draft = scratch / "draft"
        with open(draft, "wb", opener=partial(os.open, mode=0o600)) as file:
            with tarfile.open(fileobj=file, mode="w:gz", compresslevel=1) as tar:
                for name, path in _sources(state_dir, scratch, manifest, must_be_sound):
                    with suppress(FileNotFoundError):  # Maintenance may remove an archive file at any time.
                        if copy := _copy(state_dir, path, scratch):
                            manifest.files[name] = _add(tar, name, copy)
                        else:
                            manifest.left_out.append(name)
                if with_outside:
                    _add_outside(tar, state_dir, scratch, manifest)
                data = msgspec.json.encode(manifest)
                info = tarfile.TarInfo(MANIFEST)
                info.size = len(data)
                tar.addfile(info, io.BytesIO(data))
            file.flush()
            os.fsync(file.fileno())
        _unpack(draft, None)
        draft.rename(target)
        actors.sync_folder(target.parent)
    return manifest


def restore(archive: Path, state_dir: Path, *, aside: Path | None) -> Manifest:
    """Verify the whole archive, and only then move the folder's contents to `aside` and put the backup in place."""
    with _as_state_errors(archive), actors.open_loader(state_dir):
        present = [path for path in state_dir.iterdir() if path.name not in _NOT_STATE]
        if present and aside is None:
            raise actors.Refused(
                f"{state_dir} is not empty. Pass --force to set its contents aside, or use a new folder."
            )
        unpacked = state_dir / _RESTORING
        shutil.rmtree(unpacked, ignore_errors=True)
        try:
            manifest = _unpack(archive, _ensure_folder(unpacked))
            for agent in set(actors.StoreView.agents_in(unpacked)).difference(manifest.damaged):
                actors.StoreView(unpacked, agent).busy_keys()  # Refuses a store from a newer release.
            if aside:
                for path in present:
                    path.rename(_ensure_folder(aside) / path.name)
            for path in list(unpacked.iterdir()):
                path.rename(state_dir / path.name)
            os.sync()
        finally:
            shutil.rmtree(unpacked, ignore_errors=True)
        if manifest.workspaces and (state_dir / outside.FOLDER).is_dir():
            try:
                manifest.remarks = outside.put_back(state_dir)
            except ConfigError:
                manifest.remarks = [
                    f"The config cannot be read. Its workspaces are in {state_dir / outside.FOLDER}."
                ]
    return manifest


def _add_outside(tar: tarfile.TarFile, state_dir: Path, scratch: Path, manifest: Manifest) -> None:
    try:
        found = outside.workspaces(state_dir)
    except ConfigError:
        manifest.remarks.append(
            "The config cannot be read, so no workspace outside the state folder is included."
        )
        return
    packed: list[Path] = []
    for agent, root in sorted(found.items(), key=lambda item: item[1]):
        shown = actors.safe_text(str(root))
        if state_dir.resolve().is_relative_to(root):
            manifest.remarks.append(f"The workspace {shown} is left out, since it holds the state folder.")
        elif os.path.isdir(root) and not any(map(root.is_relative_to, packed)):
            packed.append(root)  # A workspace within it is packed and restored as a part of it.
            manifest.workspaces[agent] = shown
            for inner, is_empty_folder in _below(root, Path(), scratch.resolve()):
                name, copy = f"{outside.FOLDER}/{agent}/{inner.as_posix()}", None
                if is_empty_folder:
                    manifest.empty_folders.append(actors.safe_text(name))
                    continue
                with suppress(FileNotFoundError):
                    if name == actors.safe_text(name):
                        with suppress(PermissionError):
                            copy = _copy_below(root, inner.parts, scratch / "file")
                    if copy:
                        manifest.files[name] = _add(tar, name, copy)
                    else:
                        manifest.left_out.append(actors.safe_text(str(root / inner)))


def _below(root: Path, inner: Path, scratch: Path) -> Iterator[tuple[Path, bool]]:
    """Everything in the folder that has nothing in it to list, and whether that is an empty folder."""
    path = root / inner
    if path == scratch:
        return
    try:
        names = None if path.is_symlink() else sorted(os.listdir(path))
    except OSError:
        names = None
    if not names:
        yield inner, names is not None
    for name in names or ():
        yield from _below(root, inner / name, scratch)


def _sources(
    state_dir: Path, scratch: Path, manifest: Manifest, must_be_sound: bool
) -> Iterator[tuple[str, Path]]:
    yield from _files(
        state_dir,
        [path for path in state_dir.iterdir() if path.name not in ("agents", outside.FOLDER)],
        scratch,
        manifest,
    )
    agents = actors.StoreView.agents_in(state_dir)
    for agent in agents:
        view, copy = (
            actors.StoreView(state_dir, agent),
            actors.StoreView(_ensure_folder(scratch / "stores"), agent),
        )
        name = view.path.relative_to(state_dir).as_posix()
        if damage := _copy_store(view, copy):
            manifest.damaged[agent] = damage
            yield name, view.path
            yield f"{name}-wal", Path(f"{view.path}-wal")
        else:
            yield name, copy.path
        shutil.rmtree(scratch / "stores")
    if must_be_sound and agents and len(manifest.damaged) == len(agents):
        raise actors.StateError(f"No backup was made. {manifest.damaged[agents[0]]}")
    yield from _files(state_dir, list(state_dir.glob("agents")), scratch, manifest)


def _copy_store(view: actors.StoreView, copy: actors.StoreView) -> str:
    """Returns what is wrong with the store, if anything. A copy that fails for another reason raises."""
    try:
        view.copy_to(_ensure_folder(copy.path.parent) / STORE)
        if copy.damage() == "tables":
            return f"{view.path} has damaged tables. Run: trioclaw doctor"
    except actors.StateError:
        try:
            view.busy_keys()
        except actors.StateError as error:
            return str(error)
        raise
    return ""


def _files(
    state_dir: Path, paths: list[Path], scratch: Path, manifest: Manifest
) -> Iterator[tuple[str, Path]]:
    for path in sorted(paths):
        name = path.relative_to(state_dir).as_posix()
        if (
            name in _NOT_STATE
            or path == scratch
            or (name.startswith("agents/") and path.name.startswith(STORE))
        ):
            continue
        if name != actors.safe_text(name):  # The manifest could not hold it.
            manifest.left_out.append(actors.safe_text(name))
        elif path.is_file() and (path.parent == state_dir or not path.is_symlink()):
            yield name, path
        elif path.is_dir() and not path.is_symlink():
            try:
                within = list(path.iterdir())
            except (FileNotFoundError, NotADirectoryError):  # A command in a workspace has just removed it.
                continue
            if not within:
                manifest.empty_folders.append(name)
            yield from _files(state_dir, within, scratch, manifest)
        elif os.path.lexists(path):
            manifest.left_out.append(name)


def _copy(state_dir: Path, path: Path, scratch: Path) -> Path | None:
    """A copy to pack, since a file in use may change after it is hashed. None if it is a plain file no longer."""
    if path.is_relative_to(scratch):
        return path
    copy, parts = scratch / "file", path.relative_to(state_dir).parts
    if len(parts) == 1 or (parts[0] == "agents" and path.name.startswith(STORE)):
        return Path(shutil.copy2(path, copy))
    return _copy_below(state_dir, parts, copy)


def _copy_below(root: Path, parts: tuple[str, ...], copy: Path) -> Path | None:
    try:
        opened = _open_without_links(root, parts)
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENOTDIR, errno.ENXIO):
            return None
        raise OSError(error.errno, error.strerror, str(root.joinpath(*parts))) from None
    try:
        if not S_ISREG((stat := os.fstat(opened)).st_mode):
            return None
        with open(opened, "rb", closefd=False) as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target)
    finally:
        os.close(opened)
    copy.chmod(stat.st_mode & 0o777 | 0o400)
    os.utime(copy, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    return copy


def _open_without_links(root: Path, parts: tuple[str, ...]) -> int:
    """A command that runs in a workspace can put a link or a pipe in the place of anything that was just listed."""
    opened = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    for part in parts:
        folder = opened
        try:
            opened = os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        finally:
            os.close(folder)
    return opened


def _add(tar: tarfile.TarFile, name: str, path: Path) -> str:
    """Pack a copy, remove it and return its hash."""
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    tar.add(path, name)
    path.unlink()
    return digest


def _unpack(archive: Path, into: Path | None) -> Manifest:
    """Check every file against the manifest, and write them if there is a folder to write to."""
    digests, manifest = {}, None
    with tarfile.open(archive, "r|gz") as tar:
        for member in tar:
            name = _inner_path(member.name)
            if not member.isfile() or not (source := tar.extractfile(member)):
                raise tarfile.ReadError(_FOREIGN)
            if member.name == MANIFEST:
                manifest = msgspec.json.decode(source.read(), type=Manifest)
                continue
            digest = hashlib.sha256()
            path = _ensure_folder((into / name).parent) / name.name if into else Path(os.devnull)
            with open(path, "wb", opener=partial(os.open, mode=0o600 | member.mode & 0o100)) as file:
                while data := source.read(1 << 20):
                    digest.update(data)
                    file.write(data)
            digests[member.name] = digest.hexdigest()
    if manifest is None or manifest.files != digests:
        raise tarfile.ReadError("its files do not match a manifest")
    for folder in map(_inner_path, manifest.empty_folders):
        if into:
            _ensure_folder(into / folder)
    return manifest


def _inner_path(name: str) -> PurePosixPath:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or "\0" in name:
        raise tarfile.ReadError(_FOREIGN)
    return path


def _ensure_folder(folder: Path) -> Path:
    if not folder.is_dir():
        _ensure_folder(folder.parent)
        folder.mkdir(0o700)
    return folder


@contextmanager
def _as_state_errors(archive: Path) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, zlib.error, EOFError, msgspec.DecodeError) as error:
        raise actors.StateError(
            f"{archive} is damaged, or is no backup of trioclaw's: {error}. Use another."
        ) from None
    except OSError as error:
        raise actors.StateError(
            f"Cannot use {error.filename or archive}: {error.strerror}. Check the path and the free space."
        ) from None
