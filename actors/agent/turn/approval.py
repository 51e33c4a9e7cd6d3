"""From a tool's verdict on a call to the wait that asks a person."""

from msgspec.structs import replace

from actors.agent.turn.journal import Journal
from actors.model import shapes
from actors.model.text import safe_text
from actors.model.tool import ToolError
from actors.model.transcript import ToolCall
from actors.model.turn_commands import OpenWait
from actors.model.validation import check_names, checked, seconds_or_none
from actors.model.waits import Approval


def approval_name(call: ToolCall) -> str:
    return f"{call.id} approval"


def approval_wait(call: ToolCall, journal: Journal, verdict: object) -> OpenWait:
    wanted = OpenWait(journal.call, journal.call_id, approval_name(call), "approval", call)
    if isinstance(verdict, Approval):
        return replace(wanted, approval=verdict, timeout_s=verdict.timeout_s)
    return wanted


def checked_verdict(verdict: object) -> bool | Approval:
    """What a `needs_approval` function returned, fit to be stored."""
    if not isinstance(verdict, Approval):
        return bool(verdict)
    asked = checked(verdict, Approval, "Approval")
    check_names(asked.approvers, "Approval.approvers")
    timeout_s = seconds_or_none(asked.timeout_s)
    if timeout_s is None and asked.timeout_s is not None:
        raise ToolError("Approval.timeout_s is wrong: give a number of seconds that is not negative.")
    details = shapes.to_json(asked.details, lenient=True)
    return replace(asked, text=safe_text(asked.text), timeout_s=timeout_s, details=details)
