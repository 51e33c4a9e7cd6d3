"""Runs that a session delegates to others.

A delegated run's result reaches its parent once: as a tool's result if the tool waits for it, otherwise as a
report in the parent's queue. The parent's row lists the runs that it still expects, and a report that is
not on the list is refused.
"""

from actors.core.delivery import report_id
from actors.core.session.draft import Draft
from actors.model.errors import Refused
from actors.model.inputs import Inbound
from actors.model.outbox import Send
from actors.model.session import Child

CHILDREN_MAX = 20


def expect(draft: Draft, child: Child, inbound: Inbound) -> None:
    """Record a delegated run and send its message. Repeating this, as a tool does after a crash, is harmless."""
    children = draft.row.children
    if child in children or any(input.run_id == report_id(child.run_id) for input in draft.inputs):
        return
    if len(children) + sum(input.kind == "report" for input in draft.inputs) >= CHILDREN_MAX:
        raise Refused(f"This session already has {CHILDREN_MAX} delegated runs open. Wait for their results.")
    draft.set(children=(*children, child))
    draft.post(f"send:{child.run_id}", child.address, Send(inbound))


def settle(draft: Draft, child: Child) -> None:
    """The tool has the result, so no report is wanted, whether or not one has arrived."""
    draft.set(children=tuple(other for other in draft.row.children if other != child))
    for input in draft.waiting:
        if input.run_id == report_id(child.run_id):
            draft.end(input, "answered")
