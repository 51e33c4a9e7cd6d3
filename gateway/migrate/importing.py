"""An import: every session that the readers find goes through the loader. One that fails stops no other."""

import hashlib
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import msgspec

import actors
from gateway.migrate import legacy, rows
from gateway.migrate.current import read_current
from gateway.migrate.found import Found, Notes, Unreadable
from gateway.migrate.history import History

SCRATCH = ".import"

Progress = Callable[[str, list[Found]], AbstractContextManager[Iterable[Found]]]


class Import:
    def __init__(
        self, loader: actors.Loader, progress: Progress = lambda _, found: nullcontext(found)
    ) -> None:
        self.notes = Notes()
        self.fates: dict[str, Counter[str]] = {}
        """For each agent, the number of sessions with each outcome, such as "added" or "failed"."""
        self.dm_scopes = Counter[str]()
        self.logins: dict[str, Any] = {}
        """Each agent's own auth profiles, by the name of its folder."""
        self.last_chats: dict[str, dict[str, Any]] = {}
        """The chat that each session last replied to, by its key."""
        self.tools_called = set[str]()
        self.loader, self._progress = loader, progress
        self._keys: set[tuple[str, str]] = set()

    def everything(self, source: Path, scratch: Path) -> None:
        databases = {
            path.parents[1].name: path for path in sorted(source.glob("agents/*/agent/openclaw-agent.sqlite"))
        }
        for agent, path in list(databases.items()):
            with self._noting_failure(path), read_current(path, scratch, self.notes) as (found, logins):
                self.logins[agent] = logins
                if found is None:
                    del databases[agent]
                else:
                    self._load_all(agent, found)
        for agent, folder in legacy.folders_in(source, "main"):
            if agent in databases:
                self.notes.notice(
                    folder / legacy.INDEX, "It is left out, since the agent's database has replaced it."
                )
            else:
                self.legacy_folder(agent, folder)

    def legacy_folder(self, agent: str, folder: Path) -> bool:
        """Import a folder in OpenClaw's old format, and return whether its index could be read."""
        with self._noting_failure(folder / legacy.INDEX):
            self._load_all(agent, legacy.read_legacy(folder, self.notes))
            return True
        return False

    def _load_all(self, name: str, found: list[Found]) -> None:
        if not (agent := actors.slug(name)):
            raise Unreadable("Its folder's name is no agent id. Rename it to letters from a to z.")
        fates = self.fates.setdefault(agent, Counter())
        with self._progress(agent, found) as each:
            for session in each:
                fate = "failed"
                with self._noting_failure(session.key):
                    fate = self._load(agent, session)
                fates[fate] += 1

    def _load(self, agent: str, found: Found) -> str:
        try:
            row = rows.converted(agent, found, self.notes)
        except (msgspec.DecodeError, actors.Refused) as error:
            raise Unreadable(f"Its row cannot be read, so it is not imported: {error}") from None
        if (agent, row.key) in self._keys:
            raise Unreadable(
                f"Another session is imported as {row.key} already. Rename this one, and import again."
            )
        self._keys.add((agent, row.key))
        if scope := rows.dm_scope_of(row.key):
            self.dm_scopes[scope] += 1
        facts = msgspec.json.encode([row, [(one.session_id, one.version) for one in found.transcripts]])
        if chat := rows.last_chat(found):
            self.last_chats[row.key] = chat
        history = self._noting_calls(History(row.key, row.updated_at, self.notes).read(found.transcripts))
        fate = self.loader.add(agent, row, hashlib.sha256(facts).hexdigest()[:32], history)
        if fate == "beside":
            self.notes.notice(
                row.key, "It has a conversation here already. The imported one is under /sessions."
            )
        return fate

    def _noting_calls(
        self, history: Iterable[actors.Generation | actors.Entry]
    ) -> Iterator[actors.Generation | actors.Entry]:
        for item in history:
            if isinstance(item, actors.Entry):
                self.tools_called.update(call.name for call in item.calls)
            yield item

    @contextmanager
    def _noting_failure(self, where: object) -> Iterator[None]:
        try:
            yield
        except Unreadable as error:
            self.notes.problem(where, str(error))
        except OSError as error:
            self.notes.problem(
                where, f"Cannot use {error.filename}: {error.strerror}. Mend that, and import again."
            )


@contextmanager
def scratch_folder(state_dir: Path, *, dry_run: bool) -> Iterator[Path]:
    """A temporary folder for copies of OpenClaw's stores.

    Except in a dry run, it is in the state folder, which has room for a store. Its name there is fixed, so that the
    next import removes what a killed one left.
    """
    scratch = Path(tempfile.mkdtemp(prefix="trioclaw-")) if dry_run else state_dir / SCRATCH
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(0o700)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
