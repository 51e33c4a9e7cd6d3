"""The table of methods. A method cannot be added without naming the scope that it needs."""

import typing
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, TypeVar

import msgspec

import actors
from gateway.access.scopes import ADMIN, PEER, READ, Caller
from gateway.protocol.broadcast import Subscriber
from gateway.protocol.frames import RpcError
from gateway.state import Gateway

Handler = Callable[["Call", Any], Awaitable[object]]
H = TypeVar("H", bound=Handler)
Whole = Annotated[int, msgspec.Meta(ge=0, le=1 << 53)]
Count = Annotated[int, msgspec.Meta(ge=1, le=1 << 53)]
FIELD_MAX_CHARS = 16_384
_MESSAGE_FIELDS = ("message", "instructions", "text", "value")
"""These fields are exempt from `FIELD_MAX_CHARS`, because the host checks their length itself."""


class Params(msgspec.Struct, frozen=True, rename="camel"):
    """A method's parameters. Unknown ones are ignored."""

    def __post_init__(self) -> None:
        """Refuse a field that is far too long, before any work is done on it."""
        for name, written in zip(self.__struct_fields__, self.__struct_encode_fields__, strict=True):
            value = getattr(self, name)
            if isinstance(value, str) and len(value) > FIELD_MAX_CHARS and name not in _MESSAGE_FIELDS:
                raise ValueError(f"`{written}` has more than {FIELD_MAX_CHARS:,} characters. Shorten it.")


class Call:
    """One request. A command that runs with no gateway has no `subscriber`, and drops early responses."""

    __slots__ = ("caller", "gateway", "host", "reached", "respond_early", "subscriber")

    def __init__(
        self,
        gateway: Gateway,
        caller: Caller,
        subscriber: Subscriber | None = None,
        respond_early: Callable[[object], None] = lambda _: None,
    ) -> None:
        self.gateway, self.host, self.caller = gateway, gateway.host, caller
        self.subscriber, self.respond_early = subscriber, respond_early
        self.reached: actors.Address | None = None

    def session(self, key: str, agent: str | None) -> actors.SessionHandle:
        """Every method gets its session here, so that none can skip the scope check for incognito sessions."""
        session = self.host.session(key, agent)
        if actors.is_incognito(session.address.key):
            self.require(ADMIN)
        self.reached = self.reached or session.address
        return session

    def agents(self, agent: str | None) -> list[str]:
        """The id of `agent` if one is named, or else the ids of all agents whose stores can be read."""
        if agent:
            return [self.host.spec(agent).id]
        damaged = self.host.damaged
        return [name for name in self.host.agents if name not in damaged]

    def require(self, scope: str) -> None:
        if not self.caller.may(scope):
            details = {"code": "MISSING_SCOPE", "missingScope": scope, "requiredScopes": [scope]}
            raise RpcError(f"missing scope: {scope}", "FORBIDDEN", details=details)


class Method(msgspec.Struct, frozen=True):
    scope: str
    params: msgspec.json.Decoder[Any]
    run: Handler


METHODS: dict[str, Method] = {}
PEER_METHODS: dict[str, Method] = {}
"""The methods that only the other nodes of a cluster may call. To a client they are unknown methods."""


def method(name: str, scope: str, table: dict[str, Method] = METHODS) -> Callable[[H], H]:
    """Register a handler. A request's parameters are decoded as the type that annotates its `params`."""

    def register(handler: H) -> H:
        table[name] = Method(scope, msgspec.json.Decoder(typing.get_type_hints(handler)["params"]), handler)
        return handler

    return register


async def dispatch(call: Call, name: str, params: bytes) -> object:
    """Raises `TrioclawError`. Passes no checkpoint before the handler runs, so requests start in order."""
    found = (PEER_METHODS if call.caller.token == PEER.token else METHODS).get(name)
    call.require(ADMIN if found is None else found.scope)
    if found is None:
        raise RpcError(f"unknown method: {name}")
    try:
        decoded = actors.decode_json(b"{}" if params == b"null" else params, found.params)
    except msgspec.DecodeError as error:
        raise RpcError(f"invalid {name} params: {actors.one_line(str(error), 300)}") from None
    try:
        return await found.run(call, decoded)
    finally:
        if found.scope != READ:
            call.gateway.audit.record("request", call.reached, token=call.caller.token, method=name)
