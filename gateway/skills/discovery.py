"""Finding and reading the `SKILL.md` files below one folder, within bounds and without following a link astray."""

import errno
import os
from collections import deque
from contextlib import suppress
from itertools import islice
from pathlib import Path

import msgspec

import actors
from gateway.config.sandbox import resolved
from gateway.skills.front_matter import BadSkill, FrontMatter, parse
from gateway.skills.watching import Watch

FILE_NAME = "SKILL.md"
DEPTH_MAX = 6
FOLDERS_MAX = 2000
ENTRIES_MAX = 10_000
INSTRUCTIONS_MAX_CHARS = 20_000
"""Longer instructions are not kept in memory. A command then has the model read them."""


class Found(msgspec.Struct, frozen=True):
    """A skill, or something that stands where one should. Then `problem` gives the cause and the cure."""

    name: str
    path: Path
    front: FrontMatter = FrontMatter()
    instructions: str = ""
    problem: str = ""

    @property
    def key(self) -> str:
        """Its key under `skills.entries`."""
        return self.front.key or self.name


class Root(msgspec.Struct, frozen=True):
    path: Path
    state_dir: Path
    file_max_bytes: int
    link_targets: tuple[Path, ...] | None
    """The other folders into which a link may lead. With None, it may lead anywhere."""
    confined_to: Path | None
    """The workspace that it lies in, if commands run there. They can plant links and pipes, also during a scan."""
    shell_workspaces: tuple[Path, ...] = ()
    """All in which commands run. A link into one is followed, but no further link that lies there."""


def scan(root: Root, watch: Watch) -> list[Found]:
    """The shallower skills come first, and then the order is that of their folders' names."""
    return _Scan(root, watch).run()


class _Scan:
    def __init__(self, root: Root, watch: Watch) -> None:
        self._root, self._watch = root, watch
        self._real_root = _real(root.path)
        self._found: list[Found] = []

    def run(self) -> list[Found]:
        waiting, seen = deque([(self._root.path, 0)]), set[Path]()
        for _ in range(FOLDERS_MAX):
            if not waiting:
                break
            folder, depth = waiting.popleft()
            try:
                if (real := self._followed(folder)) not in seen:
                    seen.add(real)
                    waiting += [(below, depth + 1) for below in self._visit(real, depth)]
            except BadSkill as error:
                self._note(folder, str(error))
            except OSError as error:
                _raise_if_passing(error)
                self._note(folder, f"Cannot read it: {error.strerror}. Check the path and its permissions.")
        if waiting:
            self._note(self._root.path, f"Only {FOLDERS_MAX} folders are searched. Move the others away.")
        return self._found

    def _followed(self, folder: Path) -> Path:
        root, real = self._root, _real(folder)
        if real != folder:
            self._watch(str(folder))
        if root.confined_to is not None:
            if not real.is_relative_to(root.confined_to):
                raise BadSkill(
                    "It is a link out of a workspace in which commands run. "
                    "Copy the folder in, or add its target to skills.load.extraDirs."
                )
        elif real != folder and resolved(_first_hop(folder), root.shell_workspaces) is None:
            raise BadSkill(
                "It leads through a loop of links, or through a link in a workspace in which commands run. "
                "Link to the folder itself."
            )
        elif root.link_targets is not None:
            allowed = (self._real_root, *map(_real, root.link_targets))
            if not any(real.is_relative_to(other) for other in allowed):
                raise BadSkill(
                    f"It is a link to {real}. To trust that, add it to skills.load.allowSymlinkTargets."
                )
        return real

    def _visit(self, folder: Path, depth: int) -> list[Path]:
        """Load the folder's skill, if it has one. Returns the folders below it that are to be searched."""
        if depth and os.path.lexists(folder / FILE_NAME):
            self._load(folder / FILE_NAME)
            return []
        self._watch(str(folder))
        with os.scandir(folder) as listing:
            entries = sorted(islice(listing, ENTRIES_MAX), key=lambda entry: entry.name)
        # A skill that was written on macOS or Windows may spell the name in another case.
        if own := [entry.name for entry in entries if entry.name.lower() == FILE_NAME.lower()]:
            self._load(folder / own[0])
        if (own and depth) or depth == DEPTH_MAX:
            return []
        return [folder / entry.name for entry in entries if _may_hold_skills(entry)]

    def _load(self, file: Path) -> None:
        self._watch(str(file))
        try:
            front, instructions = parse(self._read(file))
        except BadSkill as error:
            self._note(file, str(error))
            return
        instructions = instructions.replace("{baseDir}", str(file.parent))
        if len(instructions) > INSTRUCTIONS_MAX_CHARS:
            instructions = ""
        self._found.append(Found(front.name or _name_of(file), file, front, instructions))

    def _read(self, file: Path) -> str:
        root = self._root
        if actors.safe_text(str(file)) != str(file):
            raise BadSkill("Its path is not UTF-8. Rename the folder.")
        try:
            inside = root.confined_to or file.parent
            data = actors.read_inside(inside, root.state_dir, str(file), root.file_max_bytes + 1)
        except actors.ToolError:
            raise BadSkill(
                "It is a link that leads out of its folder. Link the whole folder, or copy it."
            ) from None
        except OSError as error:
            _raise_if_passing(error)
            raise BadSkill(f"Cannot read it: {error.strerror}. Make it a readable text file.") from None
        if len(data) > root.file_max_bytes:
            raise BadSkill(
                f"It has more than {root.file_max_bytes:,} bytes. Split it, or raise skills.limits.maxSkillFileBytes."
            )
        return actors.decode_text(data)

    def _note(self, path: Path, problem: str) -> None:
        shown = Path(actors.safe_text(str(path)))
        self._found.append(Found(_name_of(shown), shown, problem=actors.safe_text(problem)))


def _raise_if_passing(error: OSError) -> None:
    """A shortage says nothing about the skill, which must not be remembered as broken."""
    if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
        raise error


def _may_hold_skills(entry: os.DirEntry[str]) -> bool:
    """A link that leads nowhere counts, so that it is reported."""
    if entry.name.startswith(".") or entry.name == "node_modules":
        return False
    with suppress(OSError):
        return entry.is_dir() or (entry.is_symlink() and not entry.is_file())
    return True


def _name_of(path: Path) -> str:
    is_file = path.name.lower() == FILE_NAME.lower()
    return actors.one_line(path.parent.name if is_file else path.name, 100)


def _first_hop(path: Path) -> Path:
    return path.parent / path.readlink() if path.is_symlink() else path


def _real(path: Path) -> Path:
    """Unlike `Path.resolve`, it does not raise for a loop of links."""
    return Path(os.path.realpath(path))
