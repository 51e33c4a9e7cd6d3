"""What the nodes of a cluster ask of each other."""

from typing import Any

from gateway.access.scopes import READ
from gateway.health.gathering import own_part
from gateway.health.report import Part
from gateway.rpc.registry import PEER_METHODS, Call, Params, method


class Forwarded(Params, frozen=True):
    agent_id: str
    request: Any


class Follow(Params, frozen=True):
    topics: list[str]
    on: bool


# The scope is READ because ADMIN calls are audited, and the node that the client asked has audited this one already.
@method("cluster.call", READ, PEER_METHODS)
async def forwarded(call: Call, params: Forwarded) -> object:
    return await call.host.serve(params.agent_id, params.request)


@method("cluster.follow", READ, PEER_METHODS)
async def follow(call: Call, params: Follow) -> None:
    assert call.subscriber is not None
    call.gateway.peers.follow(call.subscriber, params.topics, params.on)


@method("cluster.health", READ, PEER_METHODS)
async def health(call: Call, params: Params) -> Part:
    return await own_part(call.gateway)
