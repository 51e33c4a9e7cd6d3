"""Channels and their deliveries."""

from collections.abc import Awaitable, Callable
from typing import Annotated

import msgspec

import actors
from gateway.access.scopes import ADMIN, READ
from gateway.config import targets
from gateway.config.channels import accounts
from gateway.protocol.shapes import Json
from gateway.rpc.registry import Call, Params, Whole, method
from gateway.state import Gateway

DELIVERIES_MAX = 10_000


class Destination(Params, frozen=True):
    channel: str | None = None
    to: str | int | None = None
    account_id: str = "default"
    thread_id: str | int = ""


def route_to(gateway: Gateway, destination: Destination) -> actors.Route | None:
    """The route to `destination`, if it names one. A chat that no reply could reach is refused."""
    if destination.channel in (None, "last") and destination.to is None:
        return None
    configured = [one.channel_and_account for one in accounts(gateway.settings.config.channels)]
    name, to = (destination.channel or "last").strip().lower(), str(destination.to or "")
    prefix, _, rest = to.strip().partition(":")
    if name == "last" and any(prefix.lower() == channel for channel, _ in configured):
        name, to = prefix.lower(), rest
    if not to.strip() or name == "last":
        raise actors.Refused("To deliver the reply, give both `channel` and `to`.")
    account = actors.slug(destination.account_id)
    if (name, account) not in configured:
        known = ", ".join(f"{channel} (account {one})" for channel, one in configured) or "none"
        raise actors.Refused(f"That channel or account is not configured. There are: {known}.")
    return targets.route(name, to, account, str(destination.thread_id))


def route_shape(route: actors.Route) -> Json:
    return {
        "channel": route.channel,
        "to": route.to,
        "accountId": route.account or "default",
        "threadId": route.thread or None,
    }


@method("channels.status", READ)
async def status(call: Call, params: Params) -> Json:
    health = call.gateway.channels.health()
    names = sorted({one["channel"] for one in health})
    by_channel = {name: [one for one in health if one["channel"] == name] for name in names}
    return {
        "ts": call.host.now(),
        "channelOrder": names,
        "channelLabels": {name: name.title() for name in names},
        "channels": {name: found[0] for name, found in by_channel.items()},
        "channelAccounts": by_channel,
    }


class Deliveries(Params, frozen=True):
    agent_id: str | None = None
    id: str | None = None


class DeliveryPage(Deliveries, frozen=True):
    limit: Annotated[int, msgspec.Meta(ge=1, le=DELIVERIES_MAX)] = DELIVERIES_MAX
    offset: Whole = 0


@method("deliveries.list", READ)
async def list_deliveries(call: Call, params: DeliveryPage) -> Json:
    """Every agent's dead letters come before any reply that is still being tried."""
    backlogs = {agent: await call.host.backlog(agent) for agent in call.agents(params.agent_id)}
    # Each stretch is an agent, where it starts in that agent's own list, and its length.
    stretches = [(agent, 0, one.dead_letters) for agent, one in backlogs.items()]
    stretches += [(agent, one.dead_letters, one.pending_replies) for agent, one in backlogs.items()]
    found: list[Json] = []
    total = 0
    for agent, start, length in stretches:
        skipped = max(0, params.offset - total)
        wanted = min(length - skipped, params.limit - len(found))
        if wanted > 0:
            page = await call.host.deliveries(agent, wanted, offset=start + skipped)
            found += [_delivery(agent, delivery) for delivery in page]
        total += length
    dead = sum(one.dead_letters for one in backlogs.values())
    return {"deliveries": found, "totalCount": total, "deadCount": dead}


def _delivery(agent: str, delivery: actors.Delivery) -> Json:
    return {
        "id": delivery.id,
        "agentId": agent,
        "sessionKey": delivery.key,
        "state": "dead" if delivery.dead else "pending",
        "since": delivery.since,
        "sentParts": delivery.sent,
        "parts": delivery.parts,
        "error": delivery.error,
        **route_shape(delivery.route),
    }


@method("deliveries.retry", ADMIN)
async def retry(call: Call, params: Deliveries) -> Json:
    return {"ok": True, "retried": await _for_dead_letters(call, params, call.host.retry_delivery)}


@method("deliveries.dismiss", ADMIN)
async def dismiss(call: Call, params: Deliveries) -> Json:
    return {"ok": True, "dismissed": await _for_dead_letters(call, params, call.host.dismiss_delivery)}


async def _for_dead_letters(
    call: Call, params: Deliveries, act: Callable[[str, str | None], Awaitable[int]]
) -> int:
    count = 0
    for agent in call.agents(params.agent_id):
        # Check with a read first, because a write would create a store for an agent that has none.
        if await call.host.deliveries(agent, limit=1):
            count += await act(agent, params.id)
    if params.id is not None and not count:
        raise actors.NotFound("There is no such dead letter. See: trioclaw deliveries list")
    return count
