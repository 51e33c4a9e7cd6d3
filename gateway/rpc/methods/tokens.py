"""Named tokens."""

from typing import Literal

from gateway.access.scopes import ADMIN, APPROVALS, INCLUDED
from gateway.protocol.shapes import Json
from gateway.rpc.registry import Call, Params, method


class Name(Params, frozen=True):
    name: str


class Create(Name, frozen=True):
    scope: Literal["operator.read", "operator.write", "operator.approvals", "operator.admin"]
    approvals: bool = False


@method("tokens.create", ADMIN)
async def create(call: Call, params: Create) -> Json:
    scopes = INCLUDED[params.scope]
    if params.approvals and APPROVALS not in scopes:
        scopes += (APPROVALS,)
    token = await call.gateway.tokens.create(params.name, scopes, call.host.now())
    return {"name": params.name, "scopes": scopes, "token": token}


@method("tokens.list", ADMIN)
async def list_tokens(call: Call, params: Params) -> Json:
    named = call.gateway.tokens.named
    return {
        "tokens": [{"name": one.name, "scopes": one.scopes, "createdAt": one.created_at} for one in named]
    }


@method("tokens.revoke", ADMIN)
async def revoke(call: Call, params: Name) -> Json:
    holders = sum(one.caller.token == params.name for one in call.gateway.broadcast.subscribers)
    await call.gateway.tokens.revoke(params.name)
    return {"ok": True, "name": params.name, "closed": holders}
