"""Channels and their deliveries."""

import actors
from gateway.access.scopes import ADMIN, READ
from gateway.config import targets
from gateway.config.channels import accounts
from gateway.protocol.shapes import Json
from gateway.rpc.registry import Call, Params, method
from gateway.state import Gateway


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


@method("deliveries.list", READ)
async def list_deliveries(call: Call, params: Deliveries) -> Json:
    found = [
        {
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
        for agent in call.agents(params.agent_id)
        for delivery in await call.host.deliveries(agent)
    ]
    return {"deliveries": found}


@method("deliveries.retry", ADMIN)
async def retry(call: Call, params: Deliveries) -> Json:
    count = 0
    for agent in call.agents(params.agent_id):
        # Check with a read first, because a retry writes, and would create a store for an agent that has none.
        if await call.host.deliveries(agent, limit=1):
            count += await call.host.retry_delivery(agent, params.id)
    if params.id is not None and not count:
        raise actors.NotFound("There is no such dead letter. See: trioclaw deliveries list")
    return {"ok": True, "retried": count}
