"""The summary that the first turn after a reset is given of the conversation that ended.

It is an entry of the same session, so it reaches nobody else, and goes when the session does. One commit stores it and
clears the row's `carry_from`. After a kill before that, the next attempt asks for it again.
"""

from functools import partial

import apsw
import trio

from actors.agent.turn.attempt import Attempt
from actors.agent.turn.compaction import ask_in_one_pass
from actors.core.routing.keys import name_of
from actors.core.turn.request import visible
from actors.model.backend import Backend
from actors.model.errors import TrioclawError
from actors.model.transcript import Entry
from actors.model.turn_commands import CarryOver
from actors.runtime.supervision import report_failure
from actors.store import entries, generations

WITHIN_S = 15
"""A person's message waits for the summary, and for no longer than this."""

CARRY = (
    "The conversation below has ended, and a new one begins. Note, very briefly, what the assistant may still need: "
    "the topics, decisions, open tasks, and exact names and numbers. Reply with the notes only."
)
HEAD = "From an earlier conversation, which has ended. Bring it up only where it helps:\n"
FAILED = "The earlier conversation could not be summarised, so this one starts without it."


async def carry_over(attempt: Attempt, backend: Backend, turn_deadline: float) -> None:
    """Whatever goes wrong, the turn goes on with most of its time left, and no later turn tries again."""
    policy = attempt.services.rules.spec.compaction
    entry: Entry | None = Entry("notice", FAILED)
    limit_s = min(WITHIN_S, (turn_deadline - trio.current_time()) / 4)
    try:
        with trio.move_on_after(max(0, limit_s)):
            entry = await _summary(attempt, policy.backend or backend) if policy.carry_over else None
    except TrioclawError:
        pass  # The notice says so, and the model's health has the cause.
    except Exception as error:  # noqa: BLE001 - a bug here would otherwise fail every message of the session
        report_failure(f"The summary over a reset of {name_of(attempt.address)}", error)
    await attempt.ask(CarryOver(entry))


async def _summary(attempt: Attempt, backend: Backend) -> Entry | None:
    row = attempt.row
    assert row.carry_from is not None
    read = partial(_context_of, key=row.key, session_id=row.carry_from)
    earlier = visible(await attempt.services.store_for(row.key).read("ended conversation", read))
    if not any(entry.role in ("user", "summary") for entry in earlier):
        return None
    text = await ask_in_one_pass(attempt, backend, backend.context_window, CARRY, earlier)
    return Entry("summary", HEAD + text, model=backend.name) if text else Entry("notice", FAILED)


def _context_of(db: apsw.Connection, key: str, session_id: str) -> list[Entry]:
    """Maintenance may have removed the generation since."""
    if (ended := generations.by_id(db, key, session_id)) is None:
        return []
    return entries.contexts(db, [(session_id, ended.context_from, ended.last_seq)])[0]
