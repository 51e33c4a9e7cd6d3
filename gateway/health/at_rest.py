"""What a command can find out while no gateway runs."""

from collections.abc import Mapping

import trio
from msgspec.structs import replace

import actors
from gateway.channels.adapter import Adapter
from gateway.channels.calls import CHECK_TOKEN
from gateway.channels.catalog import make_adapters
from gateway.config.settings import Settings
from gateway.health.gathering import agent_row, channels_off
from gateway.health.report import Node, Part, Problem, Report
from gateway.health.verdict import judge

TOKEN_WITHIN_S = 10


def report_at_rest(settings: Settings, views: Mapping[str, actors.StoreView]) -> Report:
    """Blocking. It has the stores' backlogs and the accounts that would be off, and no node."""
    make_adapters(settings)
    agents = [agent_row(agent, _backlog_of(view)) for agent, view in views.items()]
    report = judge(actors.system_clock(), [Part(Node(None), agents)], channels_off(settings))
    return replace(report, state="unready", nodes=[])


def _backlog_of(view: actors.StoreView) -> actors.Backlog | str:
    try:
        return view.backlog()
    except actors.StateError as error:
        return str(error)


async def try_tokens(settings: Settings) -> dict[str, Problem | None]:
    """Ask each service once about its account's token. A service that does not answer is only a warning."""
    found: dict[str, Problem | None] = {}

    async def try_one(adapter: Adapter, name: str) -> None:
        try:
            with trio.move_on_after(TOKEN_WITHIN_S):
                await adapter.check_token()
                found[name] = None
        except actors.DeliveryError as error:
            is_refused = error.kind == "permanent" or CHECK_TOKEN in str(error)
            found[name] = Problem("error" if is_refused else "warning", "channel", name, str(error))
        finally:
            await adapter.aclose()

    async with trio.open_nursery() as nursery:
        for adapter in make_adapters(settings):
            if adapter.has_token:
                name = f"{adapter.name}/{adapter.account}"
                found[name] = Problem(
                    "warning", "channel", name, f"The service did not answer in {TOKEN_WITHIN_S} s."
                )
                nursery.start_soon(try_one, adapter, name)
    return found
