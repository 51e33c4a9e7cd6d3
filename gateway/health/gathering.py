"""Collecting the facts of a running gateway. No chat service, model or MCP server is called for it."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec

import actors
from gateway.channels.catalog import accounts_off
from gateway.config.settings import Settings
from gateway.files import has_room
from gateway.health.report import Agent, Channel, McpServer, Model, Node, Part, Report, Stuck, Unready
from gateway.health.verdict import judge
from gateway.protocol.shapes import Json
from gateway.state import Gateway

READ_WITHIN_S = 1
NODES_WITHIN_S = 2
SIDE_MODEL_FAILS_FOR_MS = 3_600_000
"""A fallback, or a model that one session chose, may never be called again. Its failure must not stand for ever."""


async def whole_report(gateway: Gateway) -> Report:
    """In a cluster, that of all nodes."""
    own = await own_part(gateway)
    if gateway.node is None:
        return judge(gateway.host.now(), [own], _channels(gateway))
    answers = await gateway.node.links.ask_each("cluster.health", NODES_WITHIN_S)
    others = [_part_of(address, answer) for address, answer in sorted(answers.items())]
    covered = {agent.id for part in (own, *others) for agent in part.agents}
    why = "No node that answers runs it. See: trioclaw cluster status"
    lost = [Agent(agent, "unavailable", why) for agent in gateway.host.agents if agent not in covered]
    own = msgspec.structs.replace(own, agents=[*own.agents, *lost])
    return judge(gateway.host.now(), [own, *others], _channels(gateway))


async def own_report(gateway: Gateway, within_s: float = READ_WITHIN_S, reuse_s: float = 0) -> Report:
    """It asks no other node."""
    part = await own_part(gateway, within_s, reuse_s)
    return judge(gateway.host.now(), [part], _channels(gateway))


async def own_part(gateway: Gateway, within_s: float = READ_WITHIN_S, reuse_s: float = 0) -> Part:
    backlogs = await gateway.backlogs.read(within_s, reuse_s)
    node, damaged = gateway.node.address if gateway.node else None, gateway.host.damaged
    agents = [
        Agent(agent, "damaged", damaged[agent], node=node)
        if agent in damaged
        else agent_row(agent, found, node)
        for agent, found in backlogs.items()
    ]
    servers = [
        McpServer(name, "disconnected" if problem else "connected", problem or None, node)
        for name, problem in gateway.mcp_problems().items()
    ]
    me = Node(node, unready=_why_unready(gateway), reload=gateway.last_reload)
    return Part(me, agents, list(_models(gateway.host, node)), servers)


def agent_row(agent: str, found: actors.Backlog | str, node: str | None = None) -> Agent:
    if isinstance(found, str):
        return Agent(agent, "unavailable", found, node=node)
    return Agent(
        id=agent,
        state="ok",
        open_inputs=found.open_inputs,
        oldest_input_at=found.oldest_input_at,
        pending_replies=found.pending_replies,
        oldest_reply_at=found.oldest_reply_at,
        dead_letters=found.dead_letters,
        set_aside_rows=found.set_aside_rows,
        stuck_replies=[
            Stuck(one.channel, one.account, one.count, one.since, one.error) for one in found.stuck
        ],
        node=node,
    )


def channels_off(settings: Settings) -> list[Channel]:
    return [Channel(name, account, "off", why) for (name, account), why in accounts_off(settings).items()]


def _part_of(address: str, answer: object) -> Part:
    with suppress(msgspec.ValidationError):
        return msgspec.convert(answer, Part)
    return Part(Node(address, answers=False))


def _why_unready(gateway: Gateway) -> Unready | None:
    if gateway.host.draining:
        return "draining"
    if not has_room(gateway.settings.state_dir):
        return "disk-full"
    if gateway.node is not None and not gateway.node.ready:
        return "cluster"
    return None if gateway.host.ready else "store"


def _channels(gateway: Gateway) -> list[Channel]:
    here = gateway.node.address if gateway.node else None
    return [*(_channel(one, here) for one in gateway.channels.health()), *channels_off(gateway.settings)]


def _channel(found: Json, here: str | None) -> Channel:
    row = Channel(
        found["channel"],
        found["accountId"],
        "connected" if found["connected"] else "connecting",
        last_inbound_at=found.get("lastInboundAt"),
        node=found.get("node", here),
    )
    if not found["connected"] and found.get("lastError"):
        problem = f"It is not connected, and keeps trying. {found['lastError']}"
        return msgspec.structs.replace(
            row, state="disconnected", problem=problem, since=found.get("downSince")
        )
    if found.get("blockedBy"):
        problem = f"A message cannot be taken, and later ones wait behind it. {found['blockedBy']}"
        return msgspec.structs.replace(row, state="blocked", problem=problem)
    return row


def _models(host: actors.Host, node: str | None) -> Iterator[Model]:
    """Each agent's own model, and any other that has been called."""
    last_calls = host.last_model_calls
    # `host.agents` would lack one that a reload has removed, and that is still answering.
    primary = {host.spec(agent).backend.name for agent in host.agents_here}
    for name in sorted(primary | last_calls.keys()):
        provider, _, model = name.partition("/")
        if (failure := last_calls.get(name)) is None:
            yield Model(provider, model, "ok" if name in last_calls else "unknown", node=node)
        else:
            stands = name in primary or host.now() - failure.at < SIDE_MODEL_FAILS_FOR_MS
            status, code = failure.status or None, failure.code
            yield Model(provider, model, "failing" if stands else "unknown", status, code, failure.at, node)
