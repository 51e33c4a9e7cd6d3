"""Rewinding and forking. Each starts a generation with a copy of a transcript's first entries."""

from actors.core.routing.keys import is_incognito
from actors.core.rules import is_private
from actors.core.session import lifecycle, turns
from actors.core.session.draft import Draft
from actors.model.addresses import Address
from actors.model.branches import Cut
from actors.model.commands import Fork, Rewind
from actors.model.errors import Conflict, NotFound, Refused
from actors.model.session import OpenCall
from actors.model.transcript import Entry, Generation
from actors.model.value import new_id

CUT_CALL = "The conversation was cut before this call returned. Whether it took effect is unknown."
CUT_PENDING = "The conversation was cut here. A call that is still pending will not return."


def rewind(draft: Draft, wanted: Rewind, cut: Cut | None) -> None:
    row = draft.row
    cut = _checked(cut, row.key, wanted.expected_session_id)
    turns.stop(draft, "The conversation was rewound.")
    lifecycle.replace_generation(draft, Generation(new_id(), row.key, draft.now))
    _go_on_from(draft, cut)
    draft.reason = (
        "reset"  # To a listener it is one: the session id is new, and the history must be loaded again.
    )


def fork(draft: Draft, wanted: Fork, cut: Cut | None) -> None:
    """The draft is the new session's."""
    key = draft.address.key
    if is_incognito(key) or is_incognito(wanted.source):
        raise Refused("An incognito thread cannot be forked, and a fork cannot be one. Rewind it instead.")
    if draft.maybe_row is not None:
        raise Conflict(f"The session {key} exists. Give the fork a new key, or delete that session.")
    cut = _checked(cut, wanted.source, wanted.expected_session_id)
    source = cut.row
    lifecycle.create(draft)
    ancestors = (*source.forked_from, *source.lineage, Address(draft.address.agent, source.key))
    draft.set(
        forked_from=tuple(dict.fromkeys(ancestors)),
        model=source.model,
        model_locked=source.model_locked,
        thinking=source.thinking,
        senders=source.senders,
        # A private key must not open the workspace's memory, or recall, to a history that was kept from them.
        took_group_input=not is_private(source),
    )
    _go_on_from(draft, cut)


def _checked(cut: Cut | None, key: str, expected_session_id: str | None) -> Cut:
    if cut is None:
        raise NotFound(f"No session found: {key}. List the sessions to see their keys.")
    if expected_session_id not in (None, cut.row.session_id):
        raise Refused(f"{key} was reset since you last saw it. Load it again.")
    if not 0 <= cut.seq <= cut.row.last_seq:
        raise Refused(f"{key} has no entry {cut.seq}. Give a seq from 0 to {cut.row.last_seq}.")
    return cut


def _go_on_from(draft: Draft, cut: Cut) -> None:
    """A CLI backend's own session id is left behind, since that session knows what came after the cut."""
    source = cut.row
    draft.copy_from = source.session_id
    draft.set(
        last_seq=cut.seq,
        context_from=_boundary(cut),
        handed_to=_agent(cut, draft.address.agent),
        # Signed blocks stay valid, since all that came before them is unchanged. Those yet to come are too.
        unsigned_before=min(source.unsigned_before, cut.seq + 1),
        compactions=sum(mark.role == "summary" and mark.seq <= cut.seq for mark in cut.marks),
        title=source.title if cut.seq else "",
    )
    lifecycle.take_up(draft, cut.tail)
    calls: dict[str, OpenCall] = {}
    for entry in cut.tail:
        calls |= {call.id: OpenCall(call.id, call.name, entry.parent_call) for call in entry.calls}
        if entry.role == "tool":
            calls.pop(entry.call_id, None)
    for call in reversed(calls.values()):
        draft.append(turns.unknown_result(call, CUT_CALL))
    if any(mark.stop == "pending" and draft.row.context_from <= mark.seq <= cut.seq for mark in cut.marks):
        draft.append(Entry("system", CUT_PENDING, stop="heard"))


def _boundary(cut: Cut) -> int:
    """A summary from an older release does not say where its boundary was. The model then gets it and all else."""
    summaries = [mark for mark in cut.marks if mark.role == "summary"]
    kept = [summary for summary in summaries if summary.seq <= cut.seq]
    if kept == summaries and cut.row.context_from <= cut.seq:
        return cut.row.context_from
    return kept[-1].first_kept if kept else 0


def _agent(cut: Cut, own: str) -> str | None:
    """The agent that the conversation had been handed to at the cut."""
    handoffs = [mark for mark in cut.marks if mark.hands_to]
    kept = [handoff for handoff in handoffs if handoff.seq <= cut.seq]
    if kept == handoffs:
        return cut.row.handed_to
    return kept[-1].hands_to if kept and kept[-1].hands_to != own else None
