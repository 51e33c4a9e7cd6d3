"""What becomes of a turn whose attempt gave no reply. Pure.

A transient failure starts a wait for the model, during which the turn holds no slot and is tried now and then. The
wait lies within one attempt, so it uses none of the recovery budget. A turn gets one wait between two answers of the
model. When that is used up, the failure counts like any other: a resumed turn whose model never started has its next
attempt, and any other turn fails.
"""

from msgspec.structs import replace

from actors import events
from actors.agent.session_requests import Failure
from actors.core.session import turns
from actors.core.session.draft import Draft
from actors.model.session import OpenTurn, Outage
from actors.model.transcript import Entry
from actors.runtime.probes import backoff_s

WAITING = "The model is not available right now. Your message is kept, and will be answered when it is back."
UNREADABLE = "This message was stored in a form that cannot be read, so it was not answered. Send it again."


def settle(draft: Draft, failure: Failure) -> None:
    turn = draft.turn
    may_wait = turn.waiting if turn.outage else draft.rules.spec.limits.outage_wait_s > 0
    if not (failure.transient and may_wait):
        _count(draft, failure)
    elif turn.outage is None:
        _begin_wait(draft, failure)
    else:
        _put_aside(draft, failure, turn.outage.until, turn.outage.tries + 1)


def give_up(draft: Draft) -> None:
    """The wait has run out, and the model is still unavailable."""
    outage = draft.turn.outage
    assert outage is not None
    error = f"{outage.reason} It did not come back in time, so this message was not answered. Send it again later."
    _count(draft, Failure(error, in_backend=True, withdraws=outage.withdraws))


def time_out(draft: Draft) -> None:
    """The sender's own deadline has passed between two tries."""
    why = f" {draft.turn.outage.reason}" if draft.turn.outage else ""
    turns.fail(draft, timed_out(draft.running[0].timeout_s or 0) + why)


def timed_out(limit_s: float) -> str:
    return f"The turn timed out after {limit_s:g} s, the limit that its sender gave."


def fail_unreadable(draft: Draft) -> None:
    for input in draft.waiting:
        if input.unreadable:
            draft.end(input, "failed", error=UNREADABLE)
            draft.set()
    if any(input.unreadable for input in draft.running):
        turns.fail(draft, UNREADABLE)


def tell_of_outage(draft: Draft) -> None:
    """Tell each chat once whose message waits in or behind the turn."""
    for input in draft.inputs:
        if input.kind == "user" and input.route is not None and input.route not in draft.turn.told:
            draft.set_turn(told=(*draft.turn.told, input.route))
            draft.tell(input, WAITING, f"outage {draft.turn.id}")


def ends_in_s(turn: OpenTurn, wait_s: float, now: int) -> float:
    """Of the wait. A clock that was set back, or a limit that was lowered, shortens it to `wait_s`."""
    assert turn.outage is not None
    return min(wait_s, (turn.outage.until - now) / 1000)


def _begin_wait(draft: Draft, failure: Failure) -> None:
    until = _latest_end(draft)
    _put_aside(draft, failure, until, tries=1)
    if None not in draft.turn.told:
        draft.set_turn(told=(*draft.turn.told, None))
        draft.append(Entry("notice", WAITING))
    tell_of_outage(draft)
    draft.events.append(events.Waiting(draft.address, draft.run_ids, WAITING, until))
    draft.reason = "wait"


def _put_aside(draft: Draft, failure: Failure, until: int, tries: int) -> None:
    delay_ms = round(1000 * max(backoff_s(tries), failure.retry_after_s or 0))
    until = min(until, _latest_end(draft))
    outage = Outage(until, draft.now, delay_ms, tries, failure.error, failure.withdraws)
    draft.set_turn(live=False, outage=outage)


def _latest_end(draft: Draft) -> int:
    return draft.now + round(1000 * min(draft.rules.spec.limits.outage_wait_s, 1e9))


def _count(draft: Draft, failure: Failure) -> None:
    turn = draft.turn
    if failure.in_backend and turn.failed_starts:
        outage = turn.outage and replace(turn.outage, over=True)
        draft.set_turn(live=False, attempted_at=draft.now, outage=outage)
    else:
        turns.fail(draft, failure.error, withdraws=failure.withdraws)
