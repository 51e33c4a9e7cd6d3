"""The system prompt: the agent's instructions and its workspace's files."""

import math
import os
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import msgspec
import trio

from actors.model.errors import Unavailable
from actors.model.specs import AgentSpec
from actors.model.text import cut_middle, safe_text
from actors.model.tool import Tool
from actors.runtime.batcher import Batcher
from actors.runtime.threads import Executor

SHARED_FILES = ("AGENTS.md", "SOUL.md")
FILE_MAX_CHARS = 20_000
NOTES_MAX_CHARS = 20_000
"""The limit for all of `memory/*.md` together. They are read in reverse order of name, so the newest days first."""
READ_MAX_BYTES = 1 << 20
RECENT_S = 0.5

Parts = list[tuple[str, str]]


class Workspace:
    """A lone turn checks the files, so an edit counts at once. Under load, turns share a recent check."""

    def __init__(self, spec: AgentSpec, executor: Executor) -> None:
        self._spec, self._executor = spec, executor
        self._root = spec.workspace if spec.workspace_prompt else None
        self._checks = Batcher(self._check, 10_000)
        self._cache: dict[str, tuple[tuple[int, int, int], str]] = {}
        self._recent: dict[bool, Parts] = {}
        self._checked_at = -math.inf

    async def run(self) -> None:
        await self._checks.run()

    async def prompt(self, instructions: str, private: bool, *, alone: bool) -> str:
        stale = alone or trio.current_time() - self._checked_at > RECENT_S
        files = await self._files(private) if stale else self._recent[private]
        sections = [f"# {name}\n\n{text}" for name, text in files]
        return "\n\n".join(filter(None, [instructions, *sections]))

    async def sizes(self, private: bool, tools: Iterable[Tool]) -> list[tuple[str, int]]:
        instructions = self._spec.instructions
        sizes = (
            [("instructions", len(instructions))] if instructions and isinstance(instructions, str) else []
        )
        sizes += [(name, len(text)) for name, text in await self._files(private)]
        return sizes + [(f"tool {tool.schema.name}", len(msgspec.json.encode(tool.schema))) for tool in tools]

    async def remember(self, notes: str, now: int) -> None:
        """Add to the day's file in `memory/`."""
        assert self._spec.workspace is not None
        day = datetime.fromtimestamp(now / 1000, UTC).date()
        await self._executor.run(partial(_append, self._spec.workspace / "memory" / f"{day}.md", notes))

    async def _files(self, private: bool) -> Parts:
        return [] if self._root is None else await self._checks.ask(private)

    async def _check(self, wanted: list[bool]) -> list[Parts]:
        try:
            shared, memory = await self._executor.run(self._read_all)
        except OSError as error:
            raise Unavailable(
                f"Cannot read {error.filename}: {error.strerror}. Mend the workspace."
            ) from None
        self._recent, self._checked_at = {False: shared, True: shared + memory}, trio.current_time()
        return [self._recent[private] for private in wanted]

    def _read_all(self) -> tuple[Parts, Parts]:
        assert self._root is not None
        memory, room = self._read(["MEMORY.md"], FILE_MAX_CHARS), NOTES_MAX_CHARS
        with suppress(FileNotFoundError, NotADirectoryError):
            for name in sorted(os.listdir(self._root / "memory"), reverse=True):
                if room > 0 and name.endswith(".md") and not name.startswith("."):
                    for part in self._read([f"memory/{name}"], room):
                        memory.append(part)
                        room -= len(part[1])
        return self._read(SHARED_FILES, FILE_MAX_CHARS), memory

    def _read(self, names: Iterable[str], limit: int) -> Parts:
        parts = []
        for name in names:
            with suppress(FileNotFoundError, IsADirectoryError):
                path = f"{self._root}/{name}"
                stat = os.stat(path)
                version = (stat.st_mtime_ns, stat.st_size, stat.st_ino)
                if name not in self._cache or self._cache[name][0] != version:
                    with open(path, encoding="utf-8-sig", errors="replace") as file:
                        self._cache[name] = (version, safe_text(file.read(READ_MAX_BYTES)).strip())
                if text := self._cache[name][1]:
                    parts.append((safe_text(name), cut_middle(text, limit)))
        return parts


def _append(path: Path, notes: str) -> None:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.write(notes.strip() + "\n\n")
