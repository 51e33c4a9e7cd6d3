"""What a Session looks up for a chat command, since the machine that answers it does no I/O."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial

from actors.agent.services import SessionServices
from actors.core.session import approvals, skills, usage
from actors.core.session.chat_commands import ChatCommand, Findings, to_resume
from actors.core.session.machine import Session
from actors.core.turn.prompt_files import names_for
from actors.model.agent_commands import GetUsage, ListWaits
from actors.model.dates import DAY_MS
from actors.model.errors import NotFound
from actors.model.inputs import Input
from actors.model.session import SessionRow
from actors.store import entries, generations
from actors.tools.functions import as_tool

GENERATIONS_MAX = 1000


async def findings_for(
    services: SessionServices, session: Session, command: ChatCommand, input: Input
) -> Findings:
    turn, address = services.turn, session.address
    store = services.store_for(address.key)
    if command.name == "approve" and input.authority.role == "owner":
        wanted = ListWaits("approval", approvals.wanted_id(command.argument), approvals.LISTED)
        found = await turn.directory.waits(wanted)
        if store.path is None:  # Only an incognito thread itself may see its approvals.
            own = await turn.directory.ask(address, wanted)
            found = [(address.agent, wait) for wait in own] + found
        return Findings(approvals=found)
    if command.name in ("skill", "help"):
        return Findings(offer=await skills_on_offer(services, session.row))
    if command.name in ("sessions", "resume"):
        earlier = partial(generations.of_key, key=address.key, limit=GENERATIONS_MAX)
        known = await store.read("generations", earlier)
        if command.name == "sessions" or (chosen := to_resume(command.argument, known)) is None:
            return Findings(generations=known)
        tail = partial(entries.tail, session_id=chosen.session_id, last=chosen.last_seq)
        return Findings(generations=known, tail=await store.read("tail", tail))
    if command.name == "context":
        row = session.row or SessionRow(address.key, "", 0, 0)
        spec = turn.rules.spec
        names, window = names_for(spec.prompt, row, input), spec.backend_for(row.model).context_window
        return Findings(prompt=await turn.workspace.sizes(names, turn.tools.values(), window))
    if command.name == "usage":
        today = services.clock() // DAY_MS
        own_usage = await turn.ledger.report(GetUsage(0, today), address.key)
        if input.authority.role == "guest":
            return Findings(session_usage=own_usage)
        days = GetUsage(today - usage.AGENT_DAYS + 1, today, incognito=input.authority.role == "owner")
        lately = await turn.ledger.report(days)
        return Findings(session_usage=own_usage, agent_usage=lately)
    return Findings(agent_tokens=turn.ledger.today().tokens)


async def skills_on_offer(services: SessionServices, row: SessionRow | None) -> skills.Offer:
    """Those of the agent that has the conversation."""
    turn = services.turn
    with suppress(NotFound):
        turn = services.turn_of(row.handed_to if row else None)
    spec = turn.rules.spec
    if spec.skills is None:
        return skills.Offer()
    tools: Collection[str] | None = None if callable(spec.tools) else turn.tools
    if spec.has_live_tools:
        tools = [as_tool(one).schema.name for one in spec.fixed_tools]
    return skills.Offer(await turn.workspace.fresh_skills(), tools)
