"""From the facts to the report: what counts as a problem, and what to do about it. It does no I/O."""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec.structs import replace

import actors
from gateway.health.report import Agent, Channel, Model, Node, Part, Problem, Report, Stuck, Unready

LONG_WAIT_MS = 15 * 60_000

_UNREADY: dict[Unready, str] = {
    "draining": "The gateway is shutting down.",
    "disk-full": "The state folder's disk is full. Free some space.",
    "store": "An agent is restarting, or its store cannot be written. Check the disk and the log.",
    "cluster": "PostgreSQL or the agents cannot be reached yet. See: trioclaw cluster status",
}


def judge(now: int, parts: Sequence[Part], channels: Sequence[Channel]) -> Report:
    """The first of `parts` is this process's."""
    nodes, agents = [part.node for part in parts], [one for part in parts for one in part.agents]
    models = [one for part in parts for one in part.models]
    servers = [one for part in parts for one in part.mcp_servers]
    stuck = sorted((one for agent in agents for one in agent.stuck_replies), key=lambda one: one.since)
    accounts = [_with_sends(channel, stuck) for channel in channels]
    problems = [
        *(problem for node in nodes for problem in _of_node(node)),
        *(problem for agent in agents for problem in _of_agent(agent, now)),
        *(
            Problem("error", "channel", f"{one.channel}/{one.account_id}", one.problem, one.node)
            for one in accounts
            if one.problem
        ),
        *(_of_model(model, now) for model in models if model.state == "failing"),
        *(Problem("error", "mcp", one.name, one.problem, one.node) for one in servers if one.problem),
    ]
    problems.sort(key=lambda problem: problem.level != "error")
    state: Literal["ok", "degraded"] = "degraded" if problems and problems[0].level == "error" else "ok"
    return Report(
        now, "unready" if nodes[0].unready else state, problems, accounts, models, servers, agents, nodes
    )


def _with_sends(channel: Channel, stuck: list[Stuck]) -> Channel:
    """A connection that hears says nothing of the replies, which go another way and perhaps from another node."""
    own = [one for one in stuck if (one.channel, one.account_id) == (channel.channel, channel.account_id)]
    if channel.problem or not own:
        return channel
    problem = f"Replies are not getting through. {own[0].error}"
    return replace(channel, state="not-sending", problem=problem, since=own[0].since)


def _of_node(node: Node) -> Iterator[Problem]:
    if not node.answers:
        cure = "Check its log and its cluster.advertise, and that it is not an older version."
        yield Problem("error", "node", node.address or "", f"It gives no report. {cure}", node.address)
    if node.unready:
        yield Problem("error", "input", node.unready, _UNREADY[node.unready], node.address)
    if node.reload and node.reload.status == "refused":
        message = f"The last edit was refused, and a restart may fail too. {' '.join(node.reload.problems)}"
        yield Problem("error", "config", "refused", message, node.address)
    if node.reload and node.reload.needs_restart:
        message = f"These keys wait for a restart: {', '.join(node.reload.needs_restart)}."
        yield Problem("warning", "config", "needs-restart", message, node.address)


def _of_agent(agent: Agent, now: int) -> Iterator[Problem]:
    if agent.problem:
        yield Problem("error", "agent", agent.id, agent.problem, agent.node)
    if (at := agent.oldest_input_at) is not None and now - at >= LONG_WAIT_MS:
        message = f"A message from {actors.ago(at, now)} has no answer yet. Unanswered: {agent.open_inputs}."
        yield Problem("warning", "waiting", agent.id, message, agent.node)
    if count := agent.dead_letters:
        message = (
            f"Dead letters, which are replies that were given up: {count}. See: trioclaw deliveries list"
        )
        yield Problem("warning", "dead-letters", agent.id, message, agent.node)
    if count := agent.set_aside_rows:
        message = f"Rows that were set aside as unreadable: {count}. See: trioclaw doctor"
        yield Problem("warning", "set-aside", agent.id, message, agent.node)


def _of_model(model: Model, now: int) -> Problem:
    how = f"HTTP {model.status}, {model.code}" if model.status else model.code
    when = actors.ago(model.failed_at or now, now)
    message = f"Its last call failed {when} ({how}). For the provider's own words, run: trioclaw models test"
    return Problem("error", "model", f"{model.provider}/{model.model}", message, model.node)
