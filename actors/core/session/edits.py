"""What each command does to a session's rows. The machine says in which states a command applies."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import UNSET
from msgspec.structs import replace

from actors import events
from actors.core.delivery import channel_id, lane_of
from actors.core.reply_to import reply_target
from actors.core.session import (
    branches,
    chat_commands,
    children,
    failures,
    gathering,
    lifecycle,
    overhearing,
    parking,
    previews,
    queue,
    received,
    side_notes,
    turns,
    waits,
)
from actors.core.session.chat_commands import Findings
from actors.core.session.draft import Draft
from actors.model.branches import Cut
from actors.model.change import Change
from actors.model.commands import (
    Command,
    Create,
    Delete,
    Erase,
    Fork,
    Notify,
    Patch,
    Recover,
    Reset,
    Rewind,
    Stop,
)
from actors.model.errors import Conflict, NotFound, Refused
from actors.model.inputs import Input, Outcome
from actors.model.media import StoredFile
from actors.model.outbox import Deliver, OutboxRow
from actors.model.runtime_commands import Remove
from actors.model.text import one_line, safe_text
from actors.model.transcript import Entry
from actors.model.turn_commands import (
    AnnounceCompaction,
    AttemptEnded,
    BackendStarted,
    BeginPreview,
    CarryOver,
    CommitCharges,
    DropSignatures,
    ExpectChild,
    HandOff,
    KeepBackendSession,
    KeepFile,
    MarkFlushed,
    MoveBoundary,
    OpenWait,
    Parking,
    Record,
    RecordSteps,
    SendToChat,
    SettleChild,
    Steer,
)

NOTICE_MAX_CHARS = 2000
CHAT_SENDS_PER_TURN = 50


def admit(
    draft: Draft,
    input: Input,
    findings: Findings,
    state: str,
    overheard: Sequence[Input],
    since_input_ms: float,
) -> None:
    """Queue a message, or carry it out at once if it is a chat command. `state` is the session's, in words."""
    if any(other.run_id == input.run_id for other in draft.inputs):
        raise Conflict("The input is already here.")
    command = chat_commands.of_input(input, draft.rules.policy) or chat_commands.of_skill(input, findings)
    if command is not None and gathering.is_rest_of_paste(input, draft.waiting, draft.now, since_input_ms):
        command = None
    chat = lane_of(input.route) if overheard and input.route else ""
    overheard = [other for other in overheard if other.route and lane_of(other.route) == chat]
    if command is None:
        _admit_message(draft, input, overheard, since_input_ms)
    else:
        if command.name in ("think", "skill"):
            input = overhearing.with_history(draft, input, overheard)
        else:
            overheard = []
        try:
            chat_commands.run(draft, input, command, replace(findings, state=state))
        except NotFound:
            raise
        except Refused as refusal:
            # Whoever typed the command gets the refusal as its reply.
            draft.discard_edits()
            draft.end(input, "answered", text=str(refusal))
    if overheard and draft.accepted:
        draft.overheard_taken = chat
    draft.claim = input.run_id


def _admit_message(draft: Draft, input: Input, overheard: Sequence[Input], since_input_ms: float) -> None:
    if input.overheard is None:
        if input.piece is not None:
            input = gathering.placed(input, draft.waiting, draft.now, since_input_ms)
        for piece in overhearing.with_context(draft, input, overheard):
            queue.admit(draft, piece)
    elif (rest := overhearing.as_rest_of_message(draft, input, since_input_ms)) is not None:
        queue.admit(draft, rest)
    else:
        overhearing.keep(draft, input, input.overheard)


def as_change(draft: Draft) -> Change:
    """Seal the draft, with the side notes for the inputs that it has ended."""
    return draft.seal(side_notes.left_by(draft) if draft.ended else ())


def status_of(draft: Draft, input: Input) -> Outcome:
    """How far an input that this draft admitted has come."""
    for _, outcome in draft.ended:
        if outcome.run_id == input.run_id:
            return outcome
    return Outcome(input.run_id, input.key, "running" if input.run_id in draft.run_ids else "queued")


def from_caller(draft: Draft, command: Command[Any], cut: Cut | None = None) -> list[str] | None:
    """Returns the runs that a `Stop` ended."""
    match command:
        case Create(label, model, parent_key, life_ms):
            is_new = draft.maybe_row is None
            if is_new:
                lifecycle.create(draft, parent_key, expires_at=draft.now + life_ms if life_ms else None)
            lifecycle.patch(draft, Patch(label=label or UNSET, model=model or UNSET))
            draft.reason = "create" if is_new else "patch"
        case Patch():
            lifecycle.patch(draft, command)
        case Stop(run_id):
            return turns.stop(draft, "The run was stopped.", run_id)
        case Reset():
            lifecycle.start_again(draft)
        case Recover():
            lifecycle.recover(draft)
        case Rewind():
            branches.rewind(draft, command, cut)
        case Fork():
            branches.fork(draft, command, cut)
        case Erase():
            turns.stop(draft, "The session was erased.")
            lifecycle.remove(draft)
            draft.erased = True
        case Notify(text, topic):
            line = safe_text(one_line(text, NOTICE_MAX_CHARS))
            draft.notify(draft.address.key, safe_text((topic or line)[:NOTICE_MAX_CHARS]), line)
        case Delete():
            if draft.address.key == f"agent:{draft.address.agent}:main":
                raise Refused(f"Cannot delete the main session ({draft.address.key}). Reset it instead.")
            turns.stop(draft, "The session was deleted.")
        case Remove():
            lifecycle.remove(draft)
        case _:
            raise TypeError(f"A caller's {type(command).__name__} has no edit.")
    return None


def from_turn(draft: Draft, command: Command[Any]) -> Entry | None:
    """Returns the entry that a `Record` stored."""
    match command:
        case Record(entry, approvals):
            stored = turns.record(draft, entry)
            for approval in approvals:
                waits.open_wait(draft, approval)
            return stored
        case OpenWait():
            waits.open_wait(draft, command)
        case RecordSteps(steps):
            draft.steps = steps
            if not draft.turn.has_steps:
                draft.set_turn(has_steps=True)
            if draft.turn.crashes and any(step.state != "started" for step in steps):
                draft.set_turn(crashes=0, tool_crashes=0)
        case SendToChat(row, fingerprint, record, blobs, tag):
            if len(draft.turn.delivered) >= CHAT_SENDS_PER_TURN:
                raise Refused(
                    f"A turn may send {CHAT_SENDS_PER_TURN} messages to chats. This one was not sent."
                )
            draft.outbox.append(_as_reply(draft, row, tag))
            draft.files += [StoredFile(row.id, blob) for blob in blobs]
            draft.steps = (record,)
            draft.set_turn(has_steps=True, delivered=(*draft.turn.delivered, fingerprint))
        case KeepFile():
            received.keep(draft, command)
        case BeginPreview(text, verbatim):
            previews.begin(draft, text, verbatim=verbatim)
        case HandOff(agent):
            draft.set_turn(handoff=agent)
        case Steer():
            turns.join(draft, queue.steering(draft.running[0], draft.turn, draft.waiting))
        case BackendStarted():
            draft.set_turn(failed_starts=0)
        case CommitCharges():
            pass  # Every step takes the charges along.
        case KeepBackendSession(backend, session):
            draft.set(backend_session=(backend, session))
        case DropSignatures():
            draft.set(unsigned_before=draft.row.last_seq + 1)
        case MarkFlushed():
            draft.set(flushed=True)
        case AnnounceCompaction(phase, text):
            _announce_compaction(draft, phase, safe_text(text))
        case MoveBoundary(summary, first_kept, tokens):
            _move_boundary(draft, summary, first_kept, tokens)
        case CarryOver(carried):
            draft.set(carry_from=None)
            if carried is not None:
                draft.append(carried)
        case ExpectChild(child, inbound):
            children.expect(draft, child, inbound)
        case SettleChild(child):
            children.settle(draft, child)
        case _:
            raise TypeError(f"A turn's {type(command).__name__} has no edit.")
    return None


def end_attempt(draft: Draft, end: AttemptEnded, jitter: float) -> None:
    assert end.result is not None, "only the machine cancels an attempt, and it is then Stopping"
    if isinstance(end.result, Entry):
        turns.answer(draft, end.result, end.said_early)
        return
    if isinstance(end.result, Parking):
        parking.park(draft, end.result)
        return
    if end.backend_started:
        draft.set_turn(failed_starts=0)
    failures.settle(draft, end.result, jitter)


def _announce_compaction(draft: Draft, phase: Literal["start", "failed"], text: str) -> None:
    draft.append(Entry("notice", text, error=phase == "failed"))
    draft.events.append(events.Compacting(draft.address, draft.run_ids, phase))
    if phase == "failed" and draft.running[0].kind == "user":
        draft.tell(draft.running[0], text, f"entry {draft.row.last_seq}")


def _move_boundary(draft: Draft, summary: Entry, first_kept: int, tokens: int) -> None:
    # A model that had forgotten a pending call would make it again.
    pending = [
        f"\nYour call {waits.spelled_out(caller)} is pending. Its result will come as a message."
        for caller in waits.detached_calls(draft.waits).values()
    ]
    turns.record(draft, replace(summary, text=summary.text + "".join(pending), first_kept=first_kept))
    draft.set(
        context_from=first_kept, context_tokens=tokens, compactions=draft.row.compactions + 1, flushed=False
    )
    draft.events.append(events.Compacting(draft.address, draft.run_ids, "end"))
    draft.reason = "compact"


def _as_reply(draft: Draft, row: OutboxRow, tag: str) -> OutboxRow:
    """A tool's message that names none to reply to is placed as the turn's own are. On Slack that is their thread."""
    message = row.effect
    if not isinstance(message, Deliver) or message.reply_to:
        return row
    route, is_first = message.route, not draft.turn.has_replied
    if (traits := draft.rules.rich_channels.get(channel_id(route.channel, route.account))) is None:
        return row
    reply_to, all_reply = reply_target(traits, route, draft.running, is_first=is_first, tag=tag)
    if reply_to and route == draft.running[0].route:
        draft.set_turn(has_replied=True)
    return replace(row, effect=replace(message, reply_to=reply_to, all_reply=all_reply))
