"""Erasing a person from every agent.

One find leads to the next: a session to its subagents and forks, its chat to a job, the job to its runs. So things are
removed in the reverse order of their finding. Wherever the process dies, all that is left can then be found again from
the same arguments, and no list of what is being erased has to be stored.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from actors.agent.agent import Agent
from actors.core.erasure import person
from actors.host.directory import AgentDirectory
from actors.host.placement import ask
from actors.model.addresses import Address
from actors.model.agent_commands import FindTraces, FinishErasure, RemoveHoldings, RemoveLeftovers
from actors.model.commands import Stop
from actors.model.erasure import Erasure, Holdings, Subject
from actors.model.errors import Refused, Unavailable
from actors.model.validation import checked
from actors.runtime.threads import Executor
from actors.store.view import StoreView

PASSES_MAX = 5

Finds = list[tuple[Agent, Holdings]]


async def erase(
    directory: AgentDirectory,
    reading: Executor,
    state_dir: Path,
    channel: str | None,
    peer: str | None,
    keys: Sequence[str],
) -> Erasure:
    if (channel is None) != (peer is None) or isinstance(keys, str) or not (keys or peer is not None):
        raise Refused("Say whom to erase: give a channel and a peer id, or a list of session keys, or both.")
    subject = Subject() if channel is None or peer is None else person(directory.routing, channel, peer)
    named = frozenset(directory.resolve(checked(key, str, "keys"), None) for key in keys)
    agents = [agent for agent in directory.agents.values() if not agent.down]
    report = await _erase(agents, replace(subject, sessions=named))

    stored = await reading.run(partial(StoreView.agents_in, state_dir))
    missed = sorted({*stored, *directory.agents} - {agent.id for agent in agents})
    unchecked = [
        f"The store of the agent {name} is damaged, or that agent is not configured." for name in missed
    ]
    return replace(report, unchecked=(*report.unchecked, *unchecked))


async def _erase(agents: Sequence[Agent], subject: Subject) -> Erasure:
    for agent in agents:
        traces = await ask(agent, FindTraces(subject))
        subject = replace(subject, spared=subject.spared | traces.spared)

    removed: Finds = []
    for _ in range(PASSES_MAX):  # Work that was under way may have made something new meanwhile.
        subject, finds = await _find_all(agents, subject)
        if not finds:
            break
        await _remove(agents, subject, finds)
        removed += finds
    else:
        raise Unavailable(
            "The erasure is not finished: the person's sessions keep coming back. Stop taking their messages, "
            "and erase again."
        )

    left = [await ask(agent, FinishErasure(subject)) for agent in agents]
    sessions = [Address(agent.id, key) for agent, held in removed for key in sorted(held.sessions)]
    return Erasure(
        tuple(dict.fromkeys(sessions)),
        sum(len(held.files) for _, held in removed),
        sum(len(held.jobs) for _, held in removed),
        tuple(address for part in left for address in part.shared),
        tuple(line for part in left for line in part.unchecked),
    )


async def _find_all(agents: Sequence[Agent], subject: Subject) -> tuple[Subject, Finds]:
    """The subject with all that was learnt, and what the agents hold, in the order in which it was found."""
    finds: Finds = []
    known = {agent.id: Holdings() for agent in agents}
    while True:
        before = subject
        for agent in agents:
            traces = await ask(agent, FindTraces(subject))
            old, held = known[agent.id], traces.held
            new = Holdings(held.sessions - old.sessions, held.files - old.files, held.jobs - old.jobs)
            known[agent.id] = held
            if new != Holdings():
                finds.append((agent, new))
            for (
                key
            ) in new.sessions:  # Or it would go on starting subagents, and answer those that are erased.
                await ask(agent, Stop(), key)
            subject = replace(subject, found=subject.found | traces.found, chats=subject.chats | traces.chats)
        if subject == before:
            return subject, finds


async def _remove(agents: Sequence[Agent], subject: Subject, finds: Finds) -> None:
    for agent in agents:  # Leftovers lead to nothing else, and only a session's row may tell whose they are.
        await ask(agent, RemoveLeftovers(subject))
    for agent, held in reversed(finds):
        await ask(agent, RemoveHoldings(held))
