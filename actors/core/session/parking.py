"""Turns that wait for their calls, and calls that go on waiting after their turn.

A parked turn is only rows. It is woken when one of its waits ends, and runs its open calls again.

A person who steers must not go unheard meanwhile. So their message detaches the calls: the model is told that those are
pending, and answers. When a wait of a detached call ends, the session queues an input of the kind `call` for itself.
The turn of that input runs the call again, and tells the model of its result.
"""

import msgspec
from msgspec.structs import replace

from actors import events
from actors.core.delivery import report_id
from actors.core.session import children, client_calls, previews, turns, waits
from actors.core.session.draft import Draft, is_parked, open_waits_of
from actors.model.inputs import Input
from actors.model.records import Caller
from actors.model.session import Child
from actors.model.transcript import Entry
from actors.model.turn_commands import Parking

PENDING = (
    "This call is still waiting, and has no result yet. That will come later, as a message. Do not repeat it."
)
QUEUED = "An earlier request is still waiting. Your message is kept, and will be answered after it."


def park(draft: Draft, parking: Parking) -> None:
    """A wait that ended while the call was being unwound has not reached it, and so wakes it again at once."""
    calls = {call_id for call_id, _ in parking.blocked_on}
    for stored in draft.waits.values():
        if stored.call_id in calls and stored.end:
            noticed = (stored.call_id, stored.name) not in parking.blocked_on
            if noticed != stored.noticed:
                draft.put_wait(replace(stored, noticed=noticed))
    if draft.running[0].call_id in calls:
        _leave_pending(draft)
        turns.answer(draft, Entry("notice"), ())
        return
    previews.remove(draft, draft.running[0])
    draft.set_turn(live=False, parked=True, failed_starts=0, crashes=0, tool_crashes=0)
    draft.events.append(
        events.Parked(draft.address, draft.run_ids, open_waits_of(draft.turn.id, draft.waits.values()))
    )
    draft.reason = "wait"
    for input in draft.waiting:
        tell_queued(draft, input)


def tell_queued(draft: Draft, input: Input) -> None:
    """Tell a person that their message waits behind the parked turn."""
    if input.kind in ("user", "compact") and input.mode != "steer" and is_parked(draft.row, draft.waits):
        draft.events.append(events.Waiting(draft.address, (input.run_id,), QUEUED, 0))
        if input.route is not None and input.route not in draft.turn.told_queued:
            draft.set_turn(told_queued=(*draft.turn.told_queued, input.route))
            draft.tell(input, QUEUED, f"parked {draft.turn.id}")


def update(draft: Draft) -> None:
    """Act on whatever the last command has left in the session's waits and queue."""
    _take_reports(draft)
    client_calls.end_if_abandoned(draft)
    steered = any(input.kind == "user" and input.mode == "steer" for input in draft.waiting)
    if steered and is_parked(draft.maybe_row, draft.waits):
        for stored in draft.waits.values():
            if stored.caller is not None and not stored.wait.detached:
                draft.put_wait(replace(stored, wait=replace(stored.wait, detached=True)))
        _leave_pending(draft)
    for call_id, caller in waits.detached_calls(draft.waits).items():
        if all(input.call_id != call_id for input in draft.inputs):
            _wake_detached(draft, call_id, caller)


def _take_reports(draft: Draft) -> None:
    """The report of a run that a call waits for ends that wait, and gets no turn."""
    reports = {input.run_id: input for input in draft.waiting if input.kind == "report"}
    for stored in draft.waits.values():
        if stored.end is None and stored.wait.target and (report := reports.get(report_id(stored.child_run))):
            waits.end_wait(draft, stored, "resolved", msgspec.json.encode(report.text).decode())
            children.settle(draft, Child(stored.wait.target, stored.child_run))


def _leave_pending(draft: Draft) -> None:
    for call in reversed(draft.turn.open_calls):
        turns.record(
            draft,
            Entry("tool", PENDING, call_id=call.id, tool=call.name, parent_call=call.parent, stop="pending"),
        )


def _wake_detached(draft: Draft, call_id: str, caller: Caller) -> None:
    own = [one for one in draft.waits.values() if one.call_id == call_id]
    news = [one for one in own if one.end and not one.noticed]
    if not news:
        if all(one.end for one in own):  # The input that was to go on with it has been stopped or lost.
            waits.close_call(draft, call_id)
        return
    for stored in news:
        draft.put_wait(replace(stored, noticed=True))
    input = Input(
        f"call:{call_id}:{sum(one.end is not None for one in own)}",
        draft.address.key,
        digest="",
        text="",
        at=draft.now,
        kind="call",
        mode="followup",
        route=caller.route,
        authority=caller.authority,
        delegation=caller.delegation,
        context=caller.context,
        call_id=call_id,
    )
    draft.accept(input)
