"""Stores filled directly, with rows of any age."""

import subprocess
import sys
from contextlib import closing, contextmanager

from msgspec.structs import replace

from actors import Entry, Generation, Input, Route, SessionFilter, SessionRow, StoreView, system_clock
from actors.model.change import Change
from actors.model.outbox import Deliver, OutboxRow
from actors.model.spending import Charge
from actors.store import changes, schema, search
from actors.store.rows import text as json_text
from tests.support.rig import EPOCH_MS


def row(name, age_s=0, now=EPOCH_MS, **fields):
    at = now - round(age_s * 1000)
    return SessionRow(f"agent:main:{name}", f"id-{name}", at, at, **fields)


def fill(state, rows, texts=lambda row: ["hi"], earlier=0):
    """Each session gets `earlier` ended generations too, with the same texts."""
    state.mkdir(0o700, exist_ok=True)
    with closing(schema.open_for_writing(schema.store_path(state, "main"))) as db, db:
        batch = []
        for one in rows:
            said = texts(one)
            ended = [
                Generation(f"{one.session_id}-{n}", one.key, 0, one.updated_at - n, len(said))
                for n in range(earlier)
            ]
            generations = (Generation(one.session_id, one.key, one.created_at), *ended)
            entries = tuple(
                (g.session_id, Entry("user", text, seq))
                for g in generations
                for seq, text in enumerate(said, 1)
            )
            stored = replace(one, last_seq=len(said))
            batch.append(changes.Packed(Change(one.key, stored, entries=entries, generations=generations)))
            if len(batch) == 500:
                changes.apply(db, batch)
                batch.clear()
        changes.apply(db, batch)


def charge(state, session, model, spending, at):
    """Counts model calls for a session that `fill` has stored."""
    change = Change(session.key, session, charges=(Charge(model, spending),), at=at)
    with closing(schema.open_for_writing(schema.store_path(state, "main"))) as db, db:
        changes.apply(db, [changes.Packed(change)])


def index(state):
    """As it would be in a store that has been running."""
    with closing(schema.open_for_writing(schema.store_path(state, "main"))) as db, db:
        while search.is_behind(db):
            search.index_slice(db)


def fates(state):
    """By the key without its agent: "live", or why it is archived."""
    rows, _ = StoreView(state, "main").sessions(SessionFilter(archived=None))
    return {one.key.removeprefix("agent:main:"): one.archive_reason or "live" for one in rows}


@contextmanager
def pinned_reader(state):
    """Another process holds a read transaction while the block lasts."""
    code = "import apsw, sys; d = apsw.Connection(sys.argv[1]); d.execute('BEGIN; SELECT * FROM counts').fetchall()"
    command = [
        sys.executable,
        "-c",
        f"{code}; print(flush=True); sys.stdin.read()",
        schema.store_path(state, "main"),
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        assert reader.stdout.readline() == b"\n"
        yield


def is_on_disk(data, state):
    """Call it only once the host has closed."""
    return any(data in path.read_bytes() for path in state.rglob("*") if path.is_file())


def everything_in(state):
    """Each row, with each of its generations and their entries, the live one last."""
    found = {}
    for agent in StoreView.agents_in(state):
        view = StoreView(state, agent)
        for one in view.sessions(SessionFilter(archived=None))[0]:
            lengths = {g.session_id: g.last_seq for g in view.generations(one.key)[::-1]} | {
                one.session_id: one.last_seq
            }
            found[one.key] = (
                one,
                {name: list(view.entries(name, 1, last)) for name, last in lengths.items()},
            )
    return found


def interrupt(state, name, turn):
    """A session that a crash left in this turn."""
    one = row(name, now=system_clock(), status="running", turn=turn, open_inputs=1, last_seq=1)
    change = Change(
        one.key,
        one,
        accepted=(Input(turn.id, one.key, "", "hi"),),
        generations=(Generation(one.session_id, one.key, 0),),
        entries=((one.session_id, Entry("user", "hi", 1, run_id=turn.id)),),
    )
    state.mkdir(0o700, exist_ok=True)
    with closing(schema.open_for_writing(schema.store_path(state, "main"))) as db, db:
        changes.apply(db, [changes.Packed(change)])


def bury(state, count, agent="main"):
    """Dead letters, to the chats 0, 1 and so on of the channel `chat`."""
    letters = [
        OutboxRow(
            f"reply-{agent}-{number}",
            f"lane {number}",
            Deliver(
                route=Route("chat", str(number)),
                parts=("hi",),
                key=f"agent:{agent}:main",
                since=EPOCH_MS,
                error="Gone.",
            ),
            dead=True,
        )
        for number in range(count)
    ]
    state.mkdir(0o700, exist_ok=True)
    with closing(schema.open_for_writing(schema.store_path(state, agent))) as db, db:
        db.executemany(
            "INSERT INTO outbox (id, body) VALUES (?, ?)", [(one.id, json_text(one)) for one in letters]
        )
