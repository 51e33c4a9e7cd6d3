"""The chat command `/approve`."""

from collections.abc import Sequence

from actors.core.session import waits
from actors.core.session.draft import Draft
from actors.model.addresses import Address
from actors.model.commands import Resolve
from actors.model.errors import Refused
from actors.model.inputs import Input
from actors.model.outbox import Decide
from actors.model.waits import ALLOWED, ALLOWED_ALWAYS, DENIED, Wait

LISTED = 20
USAGE = (
    "Usage: /approve <id> [allow-once|deny], or allow-always where that is offered. "
    "Send /approve alone to list what waits."
)
_ONCE = ("", "allow-once", "allowonce", "allow", "once", "yes")
_ALWAYS = ("allow-always", "allowalways", "always")
_DENY = ("deny", "no", "reject", "block")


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
    if decision not in (*_ONCE, *_ALWAYS, *_DENY):
        raise Refused(USAGE)
    if not found:
        raise Refused(
            "No such approval is waiting. It may have been decided. Send /approve to list what waits."
        )
    agent, wait = found[0]
    if decision in _ALWAYS and wait.approval is None:
        raise Refused(USAGE)
    always = decision in _ALWAYS and waits.offers_always(wait)
    decided = Decide(Address(agent, wait.key), wait.run_id, wait.id, decision not in _DENY, always)
    if decided.address == draft.address:
        waits.resolve(draft, resolution(decided), None)
    else:
        draft.post(f"decide:{input.run_id}", decided.address, decided)
    verdict = "Approved" if decided.approved else "Denied"
    if decision in _ALWAYS:
        verdict = "Approved from now on" if always else "Approved only once, as this cannot be allowed always"
    return f"{verdict}: {waits.describe(wait)}"


def resolution(decided: Decide) -> Resolve:
    allowed = ALLOWED_ALWAYS if decided.always else ALLOWED
    return Resolve(decided.run_id, decided.wait_id, allowed if decided.approved else DENIED)
