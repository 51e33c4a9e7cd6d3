"""The chat command `/approve`."""

from collections.abc import Sequence

from actors.core.session import waits
from actors.core.session.draft import Draft
from actors.model.addresses import Address
from actors.model.commands import Resolve
from actors.model.errors import Refused
from actors.model.inputs import Input
from actors.model.outbox import Decide
from actors.model.waits import Wait

LISTED = 20
USAGE = "Usage: /approve <id> [allow-once|deny]. Send /approve alone to list what waits."
_DECISIONS = {"": True, "allow-once": True, "allow": True, "yes": True, "deny": False, "no": False}


def wanted_id(argument: str) -> str | None:
    """The id that the command names, which may be typed without its prefix."""
    words = argument.lower().split(maxsplit=1)
    return waits.APPROVAL + words[0][:64].removeprefix(waits.APPROVAL) if words else None


def approve(draft: Draft, input: Input, argument: str, found: Sequence[tuple[str, Wait]]) -> str:
    """`found` has the open approvals with their agents: the one that is named, or with none the oldest."""
    wait_id = wanted_id(argument)
    if wait_id is None:
        lines = [f"{wait.id} in {wait.key}: {waits.describe(wait)}" for _, wait in found]
        return "\n".join(lines) or "Nothing waits for approval."
    decision = " ".join(argument[:200].lower().split()[1:])
    if decision not in _DECISIONS:
        raise Refused(USAGE)
    if not found:
        raise Refused(
            "No such approval is waiting. It may have been decided. Send /approve to list what waits."
        )
    (agent, wait), approved = found[0], _DECISIONS[decision]
    address = Address(agent, wait.key)
    if address == draft.address:
        waits.resolve(draft, Resolve(wait.run_id, wait.id, "true" if approved else "false"), None)
    else:
        draft.post(f"decide:{input.run_id}", address, Decide(address, wait.run_id, wait.id, approved))
    return f"{'Approved' if approved else 'Denied'}: {waits.describe(wait)}"
