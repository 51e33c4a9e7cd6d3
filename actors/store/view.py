"""A look at a store from outside its host, whether or not that is running."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Literal, TypeVar

import apsw

from actors.model.backlog import Backlog
from actors.model.cleanup import Cleanup, Space
from actors.model.errors import StateError
from actors.model.inputs import Outcome
from actors.model.listing import SessionFilter
from actors.model.session import SessionRow
from actors.model.transcript import Entry, Generation
from actors.store import (
    ageing,
    backlog,
    entries,
    generations,
    inputs,
    schema,
    search,
    sessions,
    set_aside,
    space,
)
from actors.store.set_aside import BadRow

T = TypeVar("T")

PAGE_ENTRIES = 200


class StoreView:
    """Blocking, read-only, and takes no lock. Each call is one short transaction. Raises `StateError`."""

    def __init__(self, state_dir: Path, agent: str) -> None:
        self.path = schema.store_path(state_dir, agent)

    @staticmethod
    def agents_in(state_dir: Path) -> list[str]:
        """The agents that have a store there, whether or not they are configured."""
        return sorted(path.parents[1].name for path in state_dir.glob(str(schema.store_path(Path(), "*"))))

    def copy_to(self, path: Path) -> None:
        """Write the store, as it stands at one moment, to a new file."""

        def copy(db: apsw.Connection) -> None:
            with closing(apsw.Connection(str(path))) as target, target.backup("main", db, "main") as backup:
                backup.step(-1)

        self._read(copy)

    def damage(self) -> Literal["tables", "index"] | None:
        """Read the whole store, and say what is damaged. The search index can be rebuilt; the tables cannot."""
        return self._read(search.damage)

    def bad_rows(self) -> list[BadRow]:
        """Read the whole store, and list the rows that were set aside or will be when they are next read."""

        def find(db: apsw.Connection) -> list[BadRow]:
            found = set_aside.listed(db) if db.pragma("user_version") >= 2 else []
            for source, faults in set_aside.find_all(db):
                found += [BadRow(source.table, str(row_id), fault) for row_id, fault in faults.items()]
            return found

        return self._read(find)

    def sessions(self, wanted: SessionFilter, limit: int | None = None) -> tuple[list[SessionRow], int]:
        """The sessions that fit the filter, the last written first, and how many fit in all."""
        return self._read(
            partial(sessions.page, wanted=wanted, limit=-1 if limit is None else limit, offset=0)
        )

    def row(self, key: str) -> SessionRow | None:
        return self._read(partial(sessions.by_keys, keys=[key])).get(key)

    def busy_keys(self) -> list[str]:
        """The sessions with input that has not ended."""
        return self._read(inputs.busy_keys)

    def backlog(self) -> Backlog:
        return self._read(backlog.read_any_format)

    def space(self) -> Space:
        try:
            return space.measure(self.path)
        except OSError as error:
            raise StateError(
                f"Cannot measure {error.filename}: {error.strerror}. Check its permissions."
            ) from None

    def last_cleanup(self) -> Cleanup | None:
        return self._read(ageing.last_pass)

    def outcomes(self, run_ids: list[str]) -> dict[str, Outcome]:
        """How far each of these runs has come. One that the store does not have is left out."""
        return {
            run_id: known.outcome
            for run_id, known in self._read(partial(inputs.find, run_ids=run_ids)).items()
        }

    def generations(self, key: str) -> list[Generation]:
        return self._read(partial(generations.of_key, key=key))

    def entries(self, session_id: str, first: int, last: int) -> Iterator[Entry]:
        for start in range(max(first, 1), last + 1, PAGE_ENTRIES):
            end = min(start + PAGE_ENTRIES - 1, last)
            yield from self._read(
                partial(entries.page, session_id=session_id, first=start, last=end, max_bytes=1 << 62)
            )

    def _read(self, work: Callable[[apsw.Connection], T]) -> T:
        try:
            if schema.stored_version(self.path) == 0:
                db = schema.open_for_writing(None)
            else:
                db = schema.open_for_reading(self.path, apsw.SQLITE_OPEN_READONLY)
            with closing(db), db:
                result = work(db)
            return result
        except apsw.Error as error:
            raise schema.unusable(self.path, error) from None
