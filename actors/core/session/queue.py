"""The queue policy: what becomes of a new input, and which inputs go into a turn."""

from itertools import takewhile

from msgspec.structs import replace

from actors.core.delivery import report_id
from actors.core.routing.keys import key_facts, name_of
from actors.core.rules import ISOLATE
from actors.core.session import failures, gathering, lifecycle, parking, recovery, turns
from actors.core.session.draft import Draft
from actors.model.errors import Refused
from actors.model.inputs import Input, QueueMode
from actors.model.records import DETACHED
from actors.model.session import DropPolicy, OpenTurn, SessionRow
from actors.model.specs import QueuePolicy
from actors.model.text import one_line
from actors.model.value import Value

DROPPED_LINES_KEPT = 20


class Settings(Value, frozen=True):
    mode: QueueMode
    quiet_ms: int
    cap: int
    drop: DropPolicy


def settings(policy: QueuePolicy, row: SessionRow | None, input: Input) -> Settings:
    channel = input.route.channel.strip().lower() if input.route else "webchat"
    mode = policy.by_channel.get(channel, policy.mode)
    quiet_ms = policy.quiet_ms_by_channel.get(channel, policy.quiet_ms)
    if row is None:
        return Settings(mode, quiet_ms, policy.cap, policy.drop)
    own = row.queue
    quiet_ms = quiet_ms if own.quiet_ms is None else own.quiet_ms
    return Settings(own.mode or mode, quiet_ms, own.cap or policy.cap, own.drop or policy.drop)


def admit(draft: Draft, input: Input) -> None:
    if input.kind == "event":
        draft.notify(input.key, input.run_id, input.text)
        draft.end(input, "answered")
        return
    if input.model is not None:
        input = replace(input, model=lifecycle.known_model(draft, input.model))
    _open_session(draft, input)
    rule = settings(draft.rules.policy.queue, draft.row, input)
    # Only a person steers or interrupts. What a program sends gets a turn of its own.
    mode = (input.mode or rule.mode) if input.kind == "user" else "followup"
    if mode == "interrupt" and not draft.row.exhausted and not input.piece_of:
        for other in _droppable(draft):
            draft.end(other, "cancelled", error="A newer message interrupted this one.")
        # A detached call needs an explicit stop.
        if not (draft.run_ids and any(call.parent == DETACHED for call in draft.turn.open_calls)):
            turns.abort(draft, "A newer message interrupted this one.")
    if draft.run_ids:
        during = draft.run_ids[0]
    elif draft.inputs:
        during = draft.inputs[-1].during
    else:
        during = ""
    input = draft.accept(replace(input, mode=mode, during=during))
    _note_source(draft, input)
    queued = gathering.first_pieces(_droppable(draft))
    if not draft.run_ids and not draft.row.exhausted:
        queued = queued[1:]  # The first waits for a slot, not for a turn.
    excess = queued[rule.cap :] if rule.drop == "new" else queued[: -rule.cap]
    for other in excess:
        error = f"The session's queue is full ({rule.cap} messages). Send it again later."
        for piece in gathering.whole([other], draft.waiting):
            draft.end(piece, "dropped", error=error)
        if rule.drop == "summarize":
            draft.set(dropped=(*draft.row.dropped, one_line(other.text, 160))[-DROPPED_LINES_KEPT:])
    if draft.run_ids and draft.turn.waiting:
        failures.tell_of_outage(draft)
    if draft.waits and input in draft.accepted:
        parking.tell_queued(draft, input)


def _droppable(draft: Draft) -> list[Input]:
    """What comes of a delegated run, a detached call or a job is never dropped. Those are bounded where they begin."""
    return [input for input in draft.waiting if input.kind not in ("report", "call") and not input.scheduled]


def _open_session(draft: Draft, input: Input) -> None:
    if input.kind == "report":
        children = tuple(child for child in draft.row.children if report_id(child.run_id) != input.run_id)
        if children == draft.row.children:
            raise Refused("The session was stopped, and no longer waits for this result.")
        draft.set(children=children)
    elif draft.maybe_row is None and input.kind != "post":  # A post brings no deleted session back.
        lifecycle.create(draft, delegation=input.delegation)
        if input.scheduled is not None and key_facts(input.key).kind == "automation":
            draft.set(scheduled=replace(input.scheduled, reminder=""), author=input.authority.author)
    if draft.row.archived_at is not None:
        if input.route is None and input.scheduled is None:
            raise Refused(f'Session "{input.key}" is archived. Restore it before starting new work.')
        draft.set(archived_at=None, archive_reason=None)
    draft.reason = draft.reason or "send"


def _note_source(draft: Draft, input: Input) -> None:
    if input.route is None or input.kind != "user":
        return
    row, facts = draft.row, key_facts(input.key)
    draft.set(route=input.route, took_group_input=row.took_group_input or input.route.kind != "direct")
    if facts.kind == "direct" and input.person and row.owners_chat != (input.authority.role != "guest"):
        draft.set(owners_chat=not row.owners_chat)
    if facts.kind == "direct" and input.person_name and input.person_name != row.person_name:
        draft.set(person_name=input.person_name)
    if facts.kind == "group":
        draft.notify_main(f"group {input.key}", f"There was activity in {input.key}")
    elif input.person and input.person not in row.senders and len(row.senders) < 2:
        draft.set(senders=(*row.senders, input.person))
        if row.senders and facts.kind == "main":
            draft.warnings.append(
                f"A second person's direct messages share {name_of(draft.address)}, so each can learn what the "
                f"other said. {ISOLATE}"
            )


def next_batch(waiting: list[Input]) -> list[Input]:
    """The inputs of the next turn."""
    first = waiting[0]
    if first.kind == "report":
        # Reports share a turn, or each would get a reply of its own. They may overtake people's messages.
        return [input for input in waiting if input.kind == "report" and _may_share_turn(input, first)]
    batch = _mergeable(waiting, first, "collect") if first.mode == "collect" else [first]
    return gathering.whole(batch, waiting)


def wait_ms(
    policy: QueuePolicy, row: SessionRow, waiting: list[Input], now: int, since_input_ms: float
) -> float:
    """How much longer the next turn waits for more input to join it."""
    first = waiting[0]
    rule = settings(policy, row, first)
    collecting = first.mode == "collect" and first.during and len(waiting) < rule.cap
    reporting = row.children and all(input.kind == "report" for input in waiting)
    quiet_ms = rule.quiet_ms - since_input_ms if collecting or reporting else 0
    if not any(input.piece for input in waiting):
        return quiet_ms
    return max(quiet_ms, gathering.wait_ms(next_batch(waiting), now, since_input_ms))


def steering(lead: Input, turn: OpenTurn, waiting: list[Input]) -> list[Input]:
    """The inputs that join the open turn now.

    One left over from an earlier turn is a follow-up, unless a later one joins: then it goes along, since
    the transcript keeps the order in which messages were sent. None joins a turn that is failing, since
    it would fail with it, though no model had seen it.
    """
    if recovery.is_failing(turn):
        return []
    batch = _mergeable(waiting, lead, "steer") if lead.kind == "user" else []
    return gathering.whole(batch, waiting) if batch and batch[-1].during == turn.id else []


def _mergeable(waiting: list[Input], lead: Input, mode: QueueMode) -> list[Input]:
    return list(takewhile(lambda input: input.mode == mode and _may_share_turn(input, lead), waiting))


def _may_share_turn(input: Input, lead: Input) -> bool:
    return (
        input.route == lead.route
        and input.authority == lead.authority
        and input.context == lead.context
        and input.output == lead.output
        and (input is lead or not any(one.skill and one.skill.tool for one in (input, lead)))
        and (input is lead or input.client_tools is lead.client_tools is None)
        and input.thinking == lead.thinking
        and input.model == lead.model
    )
