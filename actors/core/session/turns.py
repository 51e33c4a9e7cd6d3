"""What beginning, advancing and ending a turn does to a session."""

from collections.abc import Sequence
from typing import Literal, Unpack

from msgspec.structs import replace

from actors import events
from actors.core import files
from actors.core.routing.keys import name_of
from actors.core.session import previews, usage, waits
from actors.core.session.draft import Draft
from actors.core.session.fields import OutcomeFields
from actors.core.turn.envelopes import source_of
from actors.model.addresses import Route
from actors.model.inputs import Input, RunStatus
from actors.model.media import FOR_CLIENTS, StoredFile
from actors.model.outbox import Cancel
from actors.model.records import DETACHED
from actors.model.session import Notice, OpenCall, OpenTurn
from actors.model.transcript import Aside, Entry

INTERRUPTED_CALL = "The turn ended before this call returned. Whether it took effect is unknown."
NEVER_APPROVED = "The turn ended before this call was approved, so it was not run."

_ROW_STATUS: dict[RunStatus, Literal["done", "failed", "killed"]] = {
    "answered": "done",
    "failed": "failed",
    "cancelled": "killed",
}


def begin(draft: Draft, batch: Sequence[Input], notices: Sequence[Notice]) -> None:
    run_ids = tuple(input.run_id for input in batch)
    timeout_s = batch[0].timeout_s
    deadline = draft.now + round(1000 * min(timeout_s, 1e12)) if timeout_s else None
    turn = OpenTurn(run_ids, draft.now, deadline=deadline, model=_model_for(draft, batch[0]))
    draft.set(turn=turn, status="running", error="")
    draft.reason = draft.reason or "start"
    draft.events.append(_started(draft, recovered=False))
    if batch[0].kind == "compact":
        return
    if batch[0].kind == "call":
        call = waits.detached_calls(draft.waits)[batch[0].call_id].call
        record(draft, Entry("assistant", calls=(call,), parent_call=DETACHED))
        return
    if notices and not draft.forget_notices:
        draft.heard += notices
        lines = [f"{note.text} ({note.count} times)" if note.count > 1 else note.text for note in notices]
        draft.append(Entry("system", "\n".join(lines), stop="heard"))
    _enter(draft, batch)


def _model_for(draft: Draft, lead: Input) -> str | None:
    beat = draft.rules.spec.heartbeat
    if lead.model is None and lead.kind == "heartbeat" and beat is not None and beat.backend is not None:
        return beat.backend.name
    return lead.model


def _started(draft: Draft, *, recovered: bool) -> events.TurnStarted:
    return events.TurnStarted(draft.address, draft.run_ids, recovered, _awaited_at(draft))


def _awaited_at(draft: Draft) -> Route | None:
    lead = draft.running[0]
    awaited = lead.route is not None and lead.kind == "user" and draft.rules.may_send(lead.key, lead.route)
    return lead.route if awaited else None


def join(draft: Draft, batch: Sequence[Input]) -> None:
    """Steer: make waiting inputs part of the open turn."""
    if not batch:
        return
    previews.remove(draft, draft.running[0])  # The reply belongs below the new messages.
    draft.set_turn(run_ids=(*draft.run_ids, *(input.run_id for input in batch)))
    _enter(draft, batch)


def _enter(draft: Draft, batch: Sequence[Input]) -> None:
    if dropped := draft.row.dropped:
        text = "The queue was full, so messages were dropped unanswered. The latest began:\n"
        draft.append(Entry("system", text + "\n".join(f"- {line}" for line in dropped), stop="heard"))
        draft.set(dropped=())
    for input in batch:
        is_event = input.kind in ("report", "heartbeat") or input.scheduled is not None
        role: Literal["system", "user"] = "system" if is_event else "user"
        draft.append(
            Entry(
                role,
                input.text,
                at=input.at,
                run_id=input.run_id,
                sender=input.sender,
                images=input.images,
                attachments=files.described(input.attachments),
                asides=_skill_asides(draft, input),
                source="" if draft.rules.spec.prompt is None else source_of(input),
                quoted=input.quoted,
            )
        )
        if input.kind == "user":
            draft.set(interacted_at=input.at)


def _skill_asides(draft: Draft, input: Input) -> tuple[Aside, ...]:
    """Only the model is sent a called skill's instructions. People see the command as it was typed."""
    if input.skill is None or not input.skill.instructions:
        return ()
    return (Aside(draft.row.last_seq + 1, "system", input.skill.instructions),)


def resume(draft: Draft, queued_s: float = 0) -> None:
    """Commit an attempt before it is made, so that one that kills the process counts.

    `queued_s` is how long it has waited for a slot, which uses none of its sender's timeout.
    """
    turn = draft.turn
    if turn.deadline is not None:
        draft.set_turn(deadline=turn.deadline + round(1000 * queued_s))
    if turn.parked:
        draft.set_turn(live=True, parked=False)
        draft.reason = "start"
        draft.events.append(events.Resumed(draft.address, draft.run_ids, _awaited_at(draft)))
        return
    if turn.waiting:  # One more try within the same attempt.
        draft.set_turn(live=True)
        return
    draft.set_turn(live=True, failed_starts=turn.failed_starts + 1, attempted_at=draft.now)
    draft.reason = "recover"
    draft.events.append(_started(draft, recovered=True))


def pause(draft: Draft, *, refund: bool) -> None:
    """A clean stop costs the turn nothing: not a crash, and not the attempt that it cut short."""
    turn = draft.turn
    if refund and not turn.waiting:
        draft.set_turn(failed_starts=max(0, turn.failed_starts - 1))
    draft.set_turn(live=False)


def record(draft: Draft, entry: Entry) -> Entry:
    """Add an entry of the open turn, and keep the turn's counts."""
    turn = draft.turn
    if entry.role == "assistant" and not entry.parent_call and turn.outage is not None:
        draft.set_turn(outage=None)
        draft.reason = "start"
    if entry.usage is not None and entry.role == "assistant":
        draft.set(context_tokens=entry.usage.input + entry.usage.output)
    if entry.calls:
        opened = tuple(OpenCall(call.id, call.name, entry.parent_call) for call in entry.calls)
        rounds = turn.rounds if entry.parent_call else turn.rounds + 1
        draft.set_turn(open_calls=turn.open_calls + opened, rounds=rounds)
    if entry.role == "tool":
        draft.set_turn(open_calls=tuple(call for call in turn.open_calls if call.id != entry.call_id))
        if not entry.stop:  # A result that we wrote in the tool's place proves nothing about it.
            draft.set_turn(crashes=0, tool_crashes=0)
    if turn.handoff is not None and not draft.turn.open_calls:
        entry = replace(entry, hands_to=turn.handoff)
    entry = draft.append(entry)
    if is_said_early(entry) and draft.running[0].kind != "heartbeat":
        draft.tell(draft.running[0], entry.text, f"entry {entry.seq}", verbatim=False)
    if entry.role == "tool" and entry.stop != "pending" and draft.waits:
        _close_waiting_call(draft, entry)
    if turn.handoff is not None and not draft.turn.open_calls:
        draft.set_turn(handoff=None)
        draft.set(
            handed_to=None if turn.handoff == draft.address.agent else turn.handoff, backend_session=None
        )
        draft.events.append(events.HandedOff(draft.address, draft.run_ids, turn.handoff))
    return entry


def _close_waiting_call(draft: Draft, result: Entry) -> None:
    if result.parent_call == DETACHED:
        call_id = draft.running[0].call_id
        _close_detached(draft, call_id, f"has {'failed' if result.error else 'returned'}:\n{result.text}")
    elif not result.parent_call:
        for stored in draft.waits.values():
            if stored.caller and not stored.wait.detached and stored.caller.call.id == result.call_id:
                waits.close_call(draft, stored.call_id)
                return


def _close_detached(draft: Draft, call_id: str, what_happened: str) -> None:
    if (caller := waits.detached_calls(draft.waits).get(call_id)) is not None:
        text = f"Your pending call {waits.spelled_out(caller)} {what_happened}"
        draft.append(Entry("system", text, stop="heard"))
        waits.close_call(draft, call_id)


def is_said_early(entry: Entry) -> bool:
    """Whether the model said this to the person before a tool call."""
    return bool(entry.role == "assistant" and entry.calls and entry.text)


def answer(draft: Draft, reply: Entry, earlier: Sequence[Entry]) -> None:
    """`earlier` is what the model said before its tool calls."""
    _close_calls(draft)
    if reply.attachments and draft.running[0].route is None:
        seq = draft.row.last_seq + 1
        draft.files += [
            StoredFile(draft.row.session_id, blob, seq, FOR_CLIENTS) for blob in reply.attachments
        ]
        reply = replace(reply, attachments=files.without_data(reply.attachments))
    elif reply.attachments:
        draft.reply_files = reply.attachments
        reply = replace(reply, attachments=files.described(reply.attachments))
    if reply.role == "assistant":
        reply = record(draft, reply)
    _close(
        draft,
        "answered",
        text=usage.with_footer(draft, reply),
        seq=reply.seq,
        usage=reply.usage,
        earlier=tuple(entry.text for entry in earlier),
        earlier_seq=earlier[0].seq if earlier else 0,
        cut_short=reply.stop if reply.stop in ("length", "content_filter") else "",
    )


def fail(draft: Draft, error: str, *, withdraws: tuple[str, ...] = ()) -> None:
    """The model never sees the messages of `withdraws` again."""
    _close_calls(draft)
    draft.append(Entry("notice", error, error=True, stop="error", withdraws=withdraws))
    draft.set(error=error)
    _close(draft, "failed", error=error)


def exhaust(draft: Draft, reason: str) -> None:
    error = (
        f"This message was interrupted and could not be resumed: {reason}. The history is kept and later "
        'messages are held. Send /new or /reset to start again, or choose "Resume in new session".'
    )
    fail(draft, error)
    draft.set(exhausted=reason)
    draft.reason = "exhausted"
    draft.warnings.append(f"Recovery of {name_of(draft.address)} is exhausted: {reason}")


def stop(draft: Draft, why: str, run_id: str | None = None) -> list[str]:
    """Cancel the waiting input and then the turn, or only `run_id`. Returns the runs that ended."""
    if draft.maybe_row is None:
        return []
    detached = {
        call_id: caller
        for call_id, caller in waits.detached_calls(draft.waits).items()
        if run_id is None or run_id in caller.run_ids
    }
    stopped = [
        input
        for input in draft.waiting
        if input.kind != "post" and (run_id in (None, input.run_id) or input.call_id in detached)
    ]
    unwanted = waits.awaited_children(draft.waits)
    for input in stopped:
        draft.end(input, "cancelled", error=why)
    if stopped:
        draft.touch()
    for call_id in detached:
        if all(input.call_id != call_id for input in draft.running):
            _close_detached(draft, call_id, "was cancelled.")
    if run_id is None or run_id in draft.run_ids or any(input.call_id in detached for input in draft.running):
        stopped += draft.running
        abort(draft, why)
        unwanted.update(child.run_id for child in draft.row.children)
    _cancel_children(draft, unwanted - waits.awaited_children(draft.waits))
    if run_id is None and (draft.row.exhausted or draft.row.dropped):
        draft.set(exhausted="", dropped=())
    draft.reason = "abort"
    run_ids = [input.run_id for input in stopped] + [caller.run_ids[0] for caller in detached.values()]
    return list(dict.fromkeys(run_ids))


def _cancel_children(draft: Draft, run_ids: set[str]) -> None:
    for child in draft.row.children:
        if child.run_id in run_ids:
            draft.post(f"cancel:{child.run_id}", child.address, Cancel(child))
            draft.set(children=tuple(other for other in draft.row.children if other != child))


def abort(draft: Draft, why: str) -> None:
    """End the open turn, if there is one, and keep the text that it had streamed."""
    if draft.row.turn is None:
        return
    _close_calls(draft)
    seq = 0
    if draft.streamed:
        seq = draft.append(Entry("assistant", draft.streamed, stop="aborted")).seq
    _close(draft, "cancelled", error=why, text=draft.streamed, seq=seq)


def _close_calls(draft: Draft) -> None:
    if not draft.turn.open_calls:
        return
    draft.set_turn(handoff=None)
    unapproved = {
        one.caller.call.id
        for one in draft.waits.values()
        if one.caller
        and not one.wait.detached
        and one.end is None
        and one.name == f"{one.caller.call.id} approval"
    }
    for call in reversed(draft.turn.open_calls):
        record(draft, unknown_result(call, NEVER_APPROVED if call.id in unapproved else INTERRUPTED_CALL))


def unknown_result(call: OpenCall, text: str) -> Entry:
    return Entry(
        "tool", text, call_id=call.id, tool=call.name, parent_call=call.parent, error=True, stop="unknown"
    )


def _close(draft: Draft, status: RunStatus, **details: Unpack[OutcomeFields]) -> None:
    if status != "answered" or details["text"] or details["earlier"]:
        draft.set(replied_at=draft.now)
    details["total_usage"] = draft.turn.usage
    running = draft.running
    for input in running:
        draft.end(input, status, **details)
    if running:
        previews.remove(draft, running[0])
    draft.set(turn=None, status=_ROW_STATUS[status])
    draft.reason = "end"
