"""One reader's view of a run's events: each gets an id, and those that it has missed are rebuilt from the store.

An id is `<seq>.<index>.<count>`. The first two are a place in the transcript: the entry, and which of its events. They
mean the same in every process, so tool events are given exactly once across a resumption. The text so far and the open
waits are not history but the present, so a reader that resumes is given them again.
"""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from actors import events
from actors.core.call_events import call_events
from actors.core.turn.completions import CALLS_MAX
from actors.model.addresses import Address
from actors.model.errors import Refused
from actors.model.inputs import Outcome
from actors.model.transcript import Entry

Place = tuple[int, int]

BEGUN: Place = (0, 1)
"""The place of a reader that has seen the turn begin, and no tool call."""

_ID = re.compile(r"([0-9]{1,18})\.([0-9]{1,4})\.([0-9]{1,18})")


class Reader:
    def __init__(self, after: str | None) -> None:
        found = _ID.fullmatch(after) if isinstance(after, str) else None
        if after and found is None:
            raise Refused("That is not an event's id. Give the id of the last event that you got, or none.")
        seq, index, self._count = map(int, found.groups()) if found else (0, 0, 0)
        self._place: Place = (seq, index)
        self._shown: str | None = None if found else ""
        """The text that it has been given. None if that is unknown."""
        self._waits: set[str] = set()

    def has_seen(self, event: events.RunEvent) -> bool:
        if isinstance(event, events.WaitOpened):
            return event.wait.id in self._waits
        place = _place_of(event)
        return place is not None and place <= self._place

    def take(self, event: events.RunEvent) -> events.RunEvent:
        """The event as this reader is to get it."""
        self._place, self._count = _place_of(event) or self._place, self._count + 1
        if isinstance(event, events.WaitOpened):
            self._waits.add(event.wait.id)
        elif isinstance(event, events.Delta):
            shown = self._shown
            if shown is not None and event.text.startswith(shown) and not (event.replace and shown):
                event = replace(event, added=event.text[len(shown) :], replace=False)
            else:
                event = replace(event, added=event.text, replace=True)
            self._shown = event.text
        return replace(event, id=f"{self._place[0]}.{self._place[1]}.{self._count}")

    def unseen(self, happened: Sequence[events.RunEvent]) -> list[events.RunEvent]:
        """Text that came before a tool event that it has seen is stale, and is left out too."""
        last_seen = max(
            (n for n, one in enumerate(happened) if _place_of(one) and self.has_seen(one)), default=-1
        )
        return [
            event
            for number, event in enumerate(happened)
            if not self.has_seen(event) and not (number < last_seen and isinstance(event, events.Delta))
        ]


def rebuilt(
    address: Address, outcome: Outcome, entries: Sequence[Entry], streamed: str
) -> list[events.RunEvent]:
    """The events of a run that has begun, but for its end. `entries` are those that follow its message."""
    run_ids = (outcome.run_id,)
    found: list[events.RunEvent] = [events.TurnStarted(address, run_ids, recovered=False)]
    # A run that joined a turn shares the entries of the run that began it.
    turn_id = next((entry.run_id for entry in entries if entry.role != "user" and entry.stop != "heard"), "")
    for entry in entries:
        if entry.run_id != turn_id or (outcome.seq and entry.seq > outcome.seq):
            continue
        if entry.role == "assistant" and entry.text:
            found.append(events.Delta(address, run_ids, entry.text, entry.text, replace=True))
        found += call_events(address, run_ids, entry)
        if entry.role == "tool":
            found.append(events.ToolEnded(address, run_ids, entry))
    if streamed and not outcome.ended:
        found.append(events.Delta(address, run_ids, streamed, streamed, replace=True))
    return found + [events.WaitOpened(address, run_ids, wait) for wait in outcome.waits]


def _place_of(event: events.RunEvent) -> Place | None:
    match event:
        case events.TurnStarted(recovered=False):
            return BEGUN
        case events.ToolStarted(seq=seq, index=index) if seq:
            return seq, index
        case events.ClientCalled(seq=seq):
            return seq, CALLS_MAX
        case events.ToolEnded(result=result):
            return result.seq, 0
    return None
