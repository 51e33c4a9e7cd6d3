"""Runs that a session delegates to others. Pure.

A delegated run's result reaches its parent once: as a tool's result if the tool waits for it, otherwise as a
report in the parent's queue. The parent's row lists the runs that it still expects, and a report that is
not on the list is refused.
"""

from actors.errors import Refused
from actors.messages import Child, Inbound, Send
from actors.session.draft import Draft, report_id

CHILDREN_MAX = 20


def expect(draft: Draft, child: Child, inbound: Inbound) -> None:
    """Harmless to repeat, as a tool does after a crash."""
    children = draft.row.children
    if child in children or any(given.run_id == report_id(child.run_id) for given in draft.inputs):
        return
    if len(children) + sum(given.kind == "report" for given in draft.inputs) >= CHILDREN_MAX:
        raise Refused(f"This session already has {CHILDREN_MAX} delegated runs open. Wait for their results.")
    draft.set(children=(*children, child))
    draft.post(f"send:{child.run_id}", child.address, Send(inbound))


def settle(draft: Draft, child: Child) -> None:
    """The tool has the result, so no report is wanted, whether or not one has arrived."""
    draft.set(children=tuple(other for other in draft.row.children if other != child))
    for given in draft.waiting:
        if given.run_id == report_id(child.run_id):
            draft.end(given, "answered")
