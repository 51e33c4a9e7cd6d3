"""How a command reaches the state: it reads the stores directly, and writes through their one owner."""

from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from typing import Any

import click
import msgspec
import trio

import actors
import gateway.rpc.methods  # noqa: F401 - fills the registry
from gateway import locator
from gateway.access.scopes import LOCAL
from gateway.config.agents import agent_specs
from gateway.config.problems import did_you_mean
from gateway.config.settings import Settings
from gateway.logs import start_logging
from gateway.migrate.handover import skip_what_openclaw_ran
from gateway.protocol import frames
from gateway.protocol.client import Client, Disconnected, connect
from gateway.rpc.registry import Call, dispatch
from gateway.state import open_gateway

agent_option = click.option("--agent", metavar="ID", help="The agent, if not the default one.")
all_agents_option = click.option("--all-agents", is_flag=True, help="Every agent.")


def chosen_agents(settings: Settings, agent: str | None, all_agents: bool) -> list[str]:
    if agent is not None and all_agents:
        raise click.UsageError("Give either --agent or --all-agents.")
    if agent is not None and actors.slug(agent) not in settings.agents:
        hint = did_you_mean(agent, settings.agents) or f" Choose one of: {', '.join(settings.agents)}."
        raise actors.NotFound(f'There is no agent "{agent}".{hint}')
    chosen = settings.routing.default_agent if agent is None else actors.slug(agent)
    return list(settings.agents) if all_agents or chosen is None else [chosen]


async def running_gateway(settings: Settings, stack: AsyncExitStack) -> Client | None:
    if location := locator.find(settings.state_dir):
        with suppress(Disconnected, frames.RpcError):  # After a crash, another program may have the port.
            return await stack.enter_async_context(connect(location.url, location.token))
    return None


def call(
    settings: Settings, method: str, on_progress: Callable[[Any], None] = lambda _: None, /, **params: Any
) -> Any:
    """Call a method of the running gateway. If none is running, run the method here, under the state folder's lock."""

    async def run() -> Any:
        async with AsyncExitStack() as stack:
            if client := await running_gateway(settings, stack):
                client.on_progress = on_progress
                return await client.call(method, **params)
            if settings.config.cluster is not None:
                raise Disconnected(
                    "In a cluster this needs the node to be running. Start it: trioclaw gateway"
                )
            start_logging(msgspec.structs.replace(settings.config.logging, level="warn"))
            skip_what_openclaw_ran(settings.state_dir)
            paused = await stack.enter_async_context(
                open_gateway(settings, agent_specs(settings), paused=True)
            )
            answer = await dispatch(Call(paused, LOCAL, None, on_progress), method, frames.encode(params))
            return msgspec.json.decode(frames.encode(answer))

    return trio.run(run)
