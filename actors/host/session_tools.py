"""The session tools: what an agent may learn of other sessions, and ask of them."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from actors.core.delivery import whole_reply
from actors.core.routing.keys import is_incognito, key_facts
from actors.core.rules import Rules
from actors.host.tool_context import ToolContext
from actors.model.addresses import Address
from actors.model.dates import local_time
from actors.model.errors import Refused
from actors.model.inputs import Outcome
from actors.model.listing import SessionFilter
from actors.model.session import SessionRow
from actors.model.settings import setting
from actors.model.text import cut_middle
from actors.model.tool import ToolError
from actors.tools.functions import tool

RESULTS_MAX = 100
TREE_MAX = 500
MESSAGE_MAX_CHARS = 4000


class _View:
    """The sessions that one session's tools may reach."""

    def __init__(self, context: ToolContext) -> None:
        self.host, self.me = context.host, context.session
        spec = self.host.spec(self.me.agent)
        self.visibility = Rules(spec, self.host.policy, self.host.routing).visibility
        self.agents, damaged = [self.me.agent], self.host.damaged
        others = [agent for agent in self.host.agents if agent != self.me.agent and agent not in damaged]
        if self.visibility == "all":
            self.agents += [agent for agent in others if _fits(agent, spec.reach)]
        self._spawnable = [self.me.agent, *(agent for agent in others if _fits(agent, spec.spawn_agents))]

    async def visible_rows(self) -> list[tuple[str, SessionRow]] | None:
        """List the visible sessions. Returns None if whole agents are visible."""
        if self.visibility in ("agent", "all"):
            return None
        own = await self.host.session(self.me.key, self.me.agent).row()
        assert own is not None
        rows = [(self.me.agent, own)]
        if self.visibility == "tree":
            below = SessionFilter(
                archived=None, descendants_of=(*own.lineage, self.me), incognito=is_incognito(self.me.key)
            )
            rows += (await self.host.sessions(below, agents=self._spawnable, limit=TREE_MAX)).rows
        return rows

    async def find(self, name: str | None, agent: str | None = None) -> tuple[Address, SessionRow | None]:
        """A hidden session gets the same answer whether or not it exists."""
        address = self.me
        if name and name != "current":
            address = self.host.session(
                name, agent or (None if name.startswith("agent:") else self.me.agent)
            ).address
        row = await self.host.session(address.key, address.agent).row()
        if not self._sees(address, row):
            raise ToolError(
                f"{address.key} is not visible from here (tools.sessions.visibility is {self.visibility})."
            )
        return address, row

    def _sees(self, address: Address, row: SessionRow | None) -> bool:
        if self.visibility in ("agent", "all") and not is_incognito(address.key):
            return address.agent in self.agents
        return address == self.me or (
            self.visibility != "self" and row is not None and self.me in row.lineage
        )

    def may_spawn(self, agent: str | None) -> bool:
        return agent is None or agent in self._spawnable


def _fits(agent: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(agent, pattern) for pattern in patterns)


def _clamped(limit: int) -> int:
    return min(max(limit, 1), RESULTS_MAX)


def _shown(agent: str, row: SessionRow) -> dict[str, Any]:
    return {
        "sessionKey": row.key,
        "agentId": agent,
        "kind": key_facts(row.key).kind,
        "title": row.label or row.title,
        "status": row.status or "new",
        "updatedAt": row.updated_at,
    }


def _delegated(outcome: Outcome) -> dict[str, Any]:
    if not outcome.ended:
        return {
            "status": "accepted",
            "sessionKey": outcome.key,
            "note": "Its answer will come as a message. Do not poll.",
        }
    return {
        "status": outcome.status,
        "sessionKey": outcome.key,
        "reply": whole_reply(outcome) or outcome.error,
    }


@tool(safe_to_repeat=True)
async def sessions_list(context: ToolContext, limit: int = 20) -> list[dict[str, Any]]:
    """List the sessions that you can see, the latest first."""
    view = _View(context)
    rows = await view.visible_rows()
    if not rows:
        rows = (await view.host.sessions(agents=view.agents, limit=_clamped(limit))).rows
    return [_shown(agent, row) for agent, row in rows[: _clamped(limit)]]


@tool(safe_to_repeat=True)
async def sessions_history(
    context: ToolContext, sessionKey: str, limit: int = 20, agentId: str | None = None
) -> list[dict[str, Any]]:
    """Read the latest messages of a session."""
    address, _ = await _View(context).find(sessionKey, agentId)
    page = await context.host.session(address.key, address.agent).history(limit=_clamped(limit))
    return [
        {"role": entry.role, "text": cut_middle(entry.text, MESSAGE_MAX_CHARS), "at": entry.at}
        for entry in page.entries
        if entry.role in ("user", "assistant") and entry.text
    ]


@tool(safe_to_repeat=True)
async def sessions_search(context: ToolContext, query: str, limit: int = 10) -> list[dict[str, Any]]:
    """Search past messages, in the sessions that you can see, for all of the given words."""
    view = _View(context)
    if (visible := await view.visible_rows()) is None:
        hits = await view.host.search(query, agents=view.agents, limit=_clamped(limit))
    else:
        hits = []
        for agent in dict(visible):
            keys = [row.key for owner, row in visible if owner == agent]
            hits += await view.host.search(query, agents=[agent], keys=keys, limit=_clamped(limit))
    return [
        {"sessionKey": hit.key, "agentId": agent, "role": hit.role, "at": hit.at, "snippet": hit.snippet}
        for agent, hit in hits[: _clamped(limit)]
    ]


@tool(safe_to_repeat=True)
async def sessions_send(
    context: ToolContext,
    sessionKey: str,
    message: str,
    timeoutSeconds: float = 30,
    agentId: str | None = None,
) -> dict[str, Any]:
    """Send a message to another session and wait for its reply. With timeoutSeconds 0 the reply comes later."""
    address, row = await _View(context).find(sessionKey, agentId)
    if row is None and key_facts(address.key).kind != "main":
        raise ToolError(
            f"There is no session {address.key}. Use sessions_list, or sessions_spawn for a new one."
        )
    outcome = await context.send(address, message, wait_s=max(timeoutSeconds, 0), park=True)
    return _delegated(outcome) | {"agentId": address.agent}


@tool(safe_to_repeat=True)
async def sessions_spawn(
    context: ToolContext,
    task: str,
    label: str | None = None,
    agentId: str | None = None,
    model: str | None = None,
    wait: bool = False,
    thread: bool = False,
) -> dict[str, Any]:
    """Give a task to a subagent, which sees only the task. Its result comes later as a message, or now with wait.

    With thread, it talks to the user in a thread of this chat instead.
    """
    if not _View(context).may_spawn(agentId):
        raise Refused(
            f"That agent may not be spawned from here ({setting('AgentSpec.spawn_agents')}). Leave agentId out."
        )
    # Less than the tool's own deadline, so that a slow subagent becomes a later report and not a failure.
    wait_s = context.host.spec(context.session.agent).limits.tool_s * 0.9 if wait else 0
    outcome = await context.spawn(
        task, agent=agentId, label=label, model=model, wait_s=wait_s, thread=thread, park=True
    )
    return _delegated(outcome) | ({"note": "It answers in the thread, and not to you."} if thread else {})


@tool(safe_to_repeat=True)
async def session_status(
    context: ToolContext, sessionKey: str | None = None, agentId: str | None = None
) -> dict[str, Any]:
    """Show the exact time, and a session's model, token use and queue. By default, this session's."""
    address, row = await _View(context).find(sessionKey, agentId)
    if row is None:
        raise ToolError(f"There is no session {address.key}. Use sessions_list.")
    backend = context.host.spec(address.agent).backend_for(row.model)
    zone = context.host.spec(context.session.agent).timezone
    now = local_time(context.host.now(), zone)
    return _shown(address.agent, row) | {
        "now": f"{now:%A} {now.isoformat()}",
        "timezone": zone or now.tzname(),
        "model": backend.name,
        "contextTokens": row.context_tokens,
        "contextWindow": backend.context_window,
        "openInputs": row.open_inputs,
        "delegatedRuns": len(row.children),
        "compactions": row.compactions,
    }


SESSION_TOOLS = (
    sessions_list,
    sessions_history,
    sessions_search,
    sessions_send,
    sessions_spawn,
    session_status,
)
