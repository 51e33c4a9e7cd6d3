"""Turns that wait for their sender to run its own tools.

The calls of one model message share one wait, which is committed with that message. So they are given out together,
and their results arrive in one commit. Nobody would read the rest of a turn whose sender has gone or has moved on, so
such a turn is ended, where other waits would time out into the tool or be detached.
"""

from actors.core.session import turns
from actors.core.session.draft import Draft, is_parked
from actors.model.inputs import Input

TIMED_OUT = "The client did not send the results of its tools in time."
SUPERSEDED = "A new message came before the results of the client's tools."


def end_if_abandoned(draft: Draft) -> None:
    ends = [one.end for one in draft.waits.values() if one.wait.kind == "client" and one.caller is not None]
    if not ends or not draft.run_ids:
        return
    if "timed-out" in ends:
        turns.fail(draft, TIMED_OUT)
    elif None in ends and is_parked(draft.row, draft.waits):
        lead = draft.running[0]
        if any(_supersedes(input, lead) for input in draft.waiting):
            turns.abort(draft, SUPERSEDED)


def _supersedes(input: Input, lead: Input) -> bool:
    own, other = lead.client_tools, input.client_tools
    same_client = own is not None and other is not None and own.client == other.client
    return input.kind == "user" and (same_client or input.mode == "steer")
