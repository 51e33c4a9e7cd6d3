"""The part of the system prompt that comes from disk, which an agent reads once for all its turns."""

import math
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
import trio

from actors.agent.turn.skill_cache import SkillCache
from actors.agent.workspace_files import READ_MAX_BYTES, WorkspaceFiles
from actors.core.turn.prompt_files import NOTES, NOTES_MAX_CHARS, Names, all_names, fitted
from actors.model.dates import local_time
from actors.model.errors import Unavailable
from actors.model.skills import SkillSet
from actors.model.specs import AgentSpec
from actors.model.text import safe_text
from actors.model.tool import Tool
from actors.runtime.batcher import Batcher
from actors.runtime.threads import Executor

RECENT_S = 0.5
CUT_NOTICE = "[These files are too long to be shown whole: {}. Read them if you need the rest.]"

_Read = dict[str, tuple[tuple[int, ...], str]]
"""By name, each file's version and text."""


class Workspace:
    """A lone turn checks the files, so an edit counts at once. Under load, turns share a recent check."""

    def __init__(self, spec: AgentSpec, executor: Executor, state_dir: Path) -> None:
        self._spec, self._executor = spec, executor
        self.files: WorkspaceFiles | None = None
        if spec.workspace is not None:
            self.files = WorkspaceFiles(spec.workspace, state_dir, untrusted=spec.untrusted_workspace)
        self._root = spec.workspace if spec.workspace_prompt else None
        self._max_bytes = max(READ_MAX_BYTES, 4 * spec.prompt.file_max_chars if spec.prompt else 0)
        self._checks = Batcher(self._check, 10_000)
        self._read: _Read = {}
        self._sections: dict[Names, str] = {}
        self._checked_at = -math.inf
        self.skills = SkillCache(spec.skills)

    async def run(self) -> None:
        await self._checks.run()

    def close(self) -> None:
        """End `run`. The turns that still use it then check the files themselves."""
        self._checks.close()

    async def prompt(self, instructions: str, names: Names, *, alone: bool) -> str:
        if alone:
            self.skills.want_fresh()
        if alone or trio.current_time() - self._checked_at > RECENT_S:
            await self._refresh()
        if names not in self._sections:
            parts, cut = fitted(self._spec.prompt, names, self._texts())
            sections = [f"# {name}\n\n{text}" for name, text in parts]
            if cut and self._spec.prompt is not None:
                sections.append(CUT_NOTICE.format(", ".join(cut)))
            self._sections[names] = "\n\n".join(sections)
        return "\n\n".join(filter(None, [instructions, self._sections[names]]))

    async def sizes(self, names: Names, tools: Iterable[Tool], window: int) -> list[tuple[str, int]]:
        instructions = self._spec.instructions
        sizes = (
            [("instructions", len(instructions))] if instructions and isinstance(instructions, str) else []
        )
        await self._refresh()
        parts, cut = fitted(self._spec.prompt, names, self._texts())
        sizes += [(f"{name} (cut)" if name in cut else name, len(text)) for name, text in parts]
        if listing := self.skills.listing(window):
            sizes.append(("skills", len(listing)))
        return sizes + [(f"tool {tool.schema.name}", len(msgspec.json.encode(tool.schema))) for tool in tools]

    async def fresh_skills(self) -> SkillSet:
        self.skills.want_fresh()
        with suppress(Unavailable):  # A file of the prompt that cannot be read is for a turn to report.
            await self._refresh()
        return self.skills.current

    async def remember(self, notes: str, now: int) -> None:
        """Add to the day's file in `memory/`. Raises `OSError` and `ToolError`."""
        assert self.files is not None
        day = local_time(now, self._spec.timezone or "UTC").date()
        await self._executor.run(partial(self.files.append, f"{NOTES}{day}.md", notes.strip() + "\n\n"))

    def _texts(self) -> dict[str, str]:
        return {safe_text(name): text for name, (_, text) in self._read.items() if text}

    async def _refresh(self) -> None:
        if self._root is not None or self._spec.skills is not None:
            await self._checks.ask(None)

    async def _check(self, asked: list[None]) -> list[None]:
        try:
            found = await self._executor.run(self._read_all)
        except OSError as error:
            raise Unavailable(
                f"Cannot read {error.filename}: {error.strerror}. Mend the workspace."
            ) from None
        if found != self._read:
            self._read, self._sections = found, {}
        self._checked_at = trio.current_time()
        return asked

    def _read_all(self) -> _Read:
        self.skills.refresh()
        if self._root is None:
            return {}
        assert self.files is not None
        found: _Read = {}
        for name in all_names(self._spec.prompt):
            if name != NOTES:
                self._read_into(found, name)
        room = NOTES_MAX_CHARS
        for name in sorted(self.files.names_in(NOTES), reverse=True):  # The newest days come first.
            if room > 0 and name.endswith(".md") and not name.startswith("."):
                room -= self._read_into(found, NOTES + name)
        return found

    def _read_into(self, found: _Read, name: str) -> int:
        """Returns the length of the file's text."""
        assert self.files is not None
        if (version := self.files.version(name)) is None:
            return 0
        known = self._read.get(name)
        if known is None or known[0] != version or not version:
            known = version, (self.files.read(name, self._max_bytes) or "").strip()
        found[name] = known
        return len(known[1])
