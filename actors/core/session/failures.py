"""What becomes of a turn whose attempt gave no reply.

A transient failure starts a wait for the model, during which the turn holds no slot and is tried now and then. The
wait lies within one attempt, so it uses none of the recovery budget. A turn gets one wait between two answers of the
model. When that is used up, the failure counts like any other: a resumed turn whose model never started has its next
attempt, and any other turn fails.

A turn that is put aside has up to three timers: `retry` for its next try, `deadline` for its sender's timeout, and
`outage` for the end of its wait.
"""

from msgspec.structs import replace

from actors import events
from actors.core.session import recovery, turns
from actors.core.session.draft import Draft
from actors.model.session import Outage
from actors.model.transcript import Entry
from actors.model.turn_commands import Failure

WAITING = "The model is not available right now. Your message is kept, and will be answered when it is back."
UNREADABLE = "This message was stored in a form that cannot be read, so it was not answered. Send it again."


def settle(draft: Draft, failure: Failure, jitter: float) -> None:
    turn = draft.turn
    may_wait = turn.waiting if turn.outage else draft.rules.spec.limits.outage_wait_s > 0
    if not (failure.transient and may_wait):
        _count(draft, failure)
        return
    tries = turn.outage.tries + 1 if turn.outage else 1
    overdue = turn.outage is not None and turn.outage.overdue
    draft.set_turn(live=False, outage=Outage(tries, failure.error, failure.withdraws, overdue=overdue))
    if overdue:
        give_up(draft)
        return
    draft.set_timer("retry", max(recovery.outage_backoff_s(tries) * jitter, failure.retry_after_s or 0))
    if turn.outage is None:
        _announce_wait(draft)


def plan_retry(draft: Draft) -> bool:
    """Set the timers of a turn that has no attempt. Returns False if it needs none, and may be tried at once."""
    turn = draft.turn
    if "retry" not in draft.timers:
        delay_s = recovery.delay_s(turn, draft.now)
        if not delay_s and not turn.waiting:
            return False
        draft.set_timer("retry", delay_s)
    elif turn.waiting and draft.before is not None and draft.row.model != draft.before.model:
        draft.set_timer("retry", 0)  # The session has switched models, and the new one may be available.
    plan_deadline(draft)
    return True


def plan_deadline(draft: Draft) -> None:
    """Set the timer for the sender's own timeout, which goes on while the turn has no attempt."""
    timeout_s = draft.running[0].timeout_s
    if timeout_s and "deadline" not in draft.timers:
        draft.set_timer("deadline", recovery.time_left_s(draft.turn, timeout_s, draft.now))


def update_timers(draft: Draft) -> None:
    """Clear the timers that the turn no longer needs, and keep one for the end of its wait while it has one."""
    turn = draft.maybe_row.turn if draft.maybe_row else None
    if draft.timers and (turn is None or turn.live):
        draft.clear_timers("retry", "deadline")
    timer, wait_s = draft.timers.get("outage"), draft.rules.spec.limits.outage_wait_s
    if turn is None or turn.outage is None or turn.outage.over or turn.outage.overdue:
        if timer is not None:
            draft.clear_timers("outage")
    elif timer is None:
        draft.set_timer("outage", wait_s)
    elif (timer.length_ms or 0) > 1000 * wait_s + 1:  # The limit was lowered since the wait began.
        draft.set_timer("outage", min(wait_s, (timer.due_at - draft.now) / 1000))


def end_wait(draft: Draft) -> None:
    """The wait's time has run out. The turn gets a last try, since the model may have come back a moment ago."""
    turn = draft.maybe_row.turn if draft.maybe_row else None
    if turn is not None and turn.outage is not None:
        draft.set_turn(outage=replace(turn.outage, overdue=True))
        if not turn.live:
            draft.set_timer("retry", 0)


def give_up(draft: Draft) -> None:
    """The wait has run out, and the model is still unavailable."""
    outage = draft.turn.outage
    assert outage is not None
    error = f"{outage.reason} It did not come back in time, so this message was not answered. Send it again later."
    draft.clear_timers("retry")
    _count(draft, Failure(error, in_backend=True, withdraws=outage.withdraws))


def end_if_hopeless(draft: Draft) -> None:
    """End an open turn that has no attempt, if its recovery budget or its sender's time is used up.

    Once the turn has a timer for its deadline, only that timer says so, because the date may jump.
    """
    if reason := recovery.exhausted_reason(draft.turn):
        turns.exhaust(draft, reason)
    elif (
        "deadline" not in draft.timers
        and recovery.time_left_s(draft.turn, draft.running[0].timeout_s, draft.now) <= 0
    ):
        time_out(draft)


def time_out(draft: Draft) -> None:
    """The sender's own deadline has passed between two tries."""
    why = f" {draft.turn.outage.reason}" if draft.turn.outage else ""
    turns.fail(draft, timed_out(draft.running[0].timeout_s or 0) + why)


def timed_out(limit_s: float) -> str:
    return f"The turn timed out after {limit_s:g} s, the limit that its sender gave."


def fail_unreadable(draft: Draft) -> None:
    """End the inputs whose rows were damaged."""
    for input in draft.waiting:
        if input.unreadable:
            draft.end(input, "failed", error=UNREADABLE)
            draft.touch()
    if any(input.unreadable for input in draft.running):
        turns.fail(draft, UNREADABLE)


def tell_of_outage(draft: Draft) -> None:
    """Announce the outage, once, to each chat that has a message in the turn or queued behind it."""
    for input in draft.inputs:
        if input.kind == "user" and input.route is not None and input.route not in draft.turn.told:
            draft.set_turn(told=(*draft.turn.told, input.route))
            draft.tell(input, WAITING, f"outage {draft.turn.id}")


def _announce_wait(draft: Draft) -> None:
    draft.set_timer("outage", draft.rules.spec.limits.outage_wait_s)
    until = draft.timers["outage"].due_at
    if None not in draft.turn.told:
        draft.set_turn(told=(*draft.turn.told, None))
        draft.append(Entry("notice", WAITING))
    tell_of_outage(draft)
    draft.events.append(events.Waiting(draft.address, draft.run_ids, WAITING, until))
    draft.reason = "wait"


def _count(draft: Draft, failure: Failure) -> None:
    """Leave a resumed turn whose model never started to its next attempt, and fail any other."""
    turn = draft.turn
    if failure.in_backend and turn.failed_starts:
        outage = turn.outage and replace(turn.outage, over=True)
        draft.set_turn(live=False, attempted_at=draft.now, outage=outage)
        draft.reason = "wait"
    else:
        turns.fail(draft, failure.error, withdraws=failure.withdraws)
