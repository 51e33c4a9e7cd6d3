"""The first request on a socket, `connect`, and its answer."""

from typing import Annotated

import msgspec

import actors
from gateway import VERSION
from gateway.access.devices import Device, device_problem
from gateway.access.guard import LockedOut
from gateway.access.scopes import Caller
from gateway.protocol import frames
from gateway.protocol.broadcast import EVENTS
from gateway.protocol.frames import PROTOCOL, RpcError
from gateway.protocol.shapes import Json
from gateway.rpc.registry import METHODS, Params
from gateway.state import Gateway

CLIENT_IDS = frozenset(
    """cli fingerprint gateway-client node-host openclaw-android openclaw-browser-copilot openclaw-control-ui
    openclaw-ios openclaw-linux openclaw-macos openclaw-probe openclaw-tui openclaw-watchos openclaw-worker test
    webchat webchat-ui""".split()  # noqa: SIM905
)

Word = Annotated[str, msgspec.Meta(max_length=256)]


class Client(Params, frozen=True):
    id: Word
    version: Word = ""
    platform: Word = ""
    mode: Word = ""
    device_family: Word = ""


class Auth(Params, frozen=True):
    token: str = ""
    password: str = ""


class Connect(Params, frozen=True):
    min_protocol: int
    max_protocol: int
    client: Client
    role: str = "operator"
    scopes: list[str] = []
    caps: list[str] = []
    auth: Auth = Auth()
    device: Device | None = None


_CONNECT = msgspec.json.Decoder(Connect)


def read_connect(request: frames.RequestFrame) -> Connect:
    if request.method != "connect":
        raise RpcError("invalid handshake: first request must be connect")
    try:
        connect = actors.decode_json(bytes(request.params), _CONNECT)
    except msgspec.DecodeError as error:
        raise RpcError(f"invalid connect params: {error}") from None
    if not connect.min_protocol <= PROTOCOL <= connect.max_protocol:
        raise RpcError(
            "protocol mismatch", details={"code": "PROTOCOL_MISMATCH", "expectedProtocol": PROTOCOL}
        )
    if connect.client.id not in CLIENT_IDS:
        raise RpcError('invalid connect params: client.id is unknown. Use "gateway-client".')
    if connect.role != "operator":
        raise RpcError('invalid connect params: the only role here is "operator"')
    return connect


def log_in(gateway: Gateway, connect: Connect, nonce: str, address: str) -> Caller:
    device, token = connect.device, connect.auth.token or connect.auth.password
    if device:
        problem = device_problem(device, _signed(connect, device), nonce, gateway.host.now())
        if problem:
            raise RpcError(problem[0], details={"code": problem[1]})
    if not token and device is None:
        message = "device identity required: send the gateway's token as auth.token"
        raise RpcError(message, "NOT_PAIRED", details={"code": "DEVICE_IDENTITY_REQUIRED"})
    if not token:
        raise RpcError("unauthorized: gateway token missing", details={"code": "AUTH_TOKEN_MISSING"})
    try:
        caller = gateway.log_in(token, address)
    except LockedOut as error:
        wait_ms = round(error.wait_s * 1000)
        raise RpcError(
            str(error), retryable=True, retryAfterMs=wait_ms, details={"code": "AUTH_RATE_LIMITED"}
        ) from None
    if caller is None:
        details = {"code": "AUTH_TOKEN_MISMATCH", "recommendedNextStep": "update_auth_credentials"}
        raise RpcError("unauthorized: gateway token mismatch (provide gateway auth token)", details=details)
    return caller.narrowed(connect.scopes)


def _signed(connect: Connect, device: Device) -> list[str]:
    """Both texts that the device may have signed, v3 and v2, since the frame does not say which it used."""
    client = connect.client
    fields = [
        device.id,
        client.id,
        client.mode,
        connect.role,
        ",".join(connect.scopes),
        str(device.signed_at),
    ]
    fields += [connect.auth.token, device.nonce]
    v3_fields = [text.strip().encode().lower().decode() for text in (client.platform, client.device_family)]
    return ["|".join(["v3", *fields, *v3_fields]), "|".join(["v2", *fields])]


def hello(gateway: Gateway, caller: Caller, connection_id: str) -> Json:
    host, agent = gateway.host, gateway.default_agent
    defaults = {"defaultAgentId": agent, "mainKey": "main", "scope": host.routing.scope}
    return {
        "type": "hello-ok",
        "protocol": PROTOCOL,
        "server": {"version": VERSION, "connId": connection_id},
        "features": {"methods": sorted(METHODS), "events": EVENTS},
        "snapshot": {
            "presence": [],
            "health": {},
            "stateVersion": {"presence": 0, "health": 0},
            "uptimeMs": max(0, host.now() - gateway.started_at),
            "sessionDefaults": defaults | {"mainSessionKey": host.routing.resolve("main", agent).key},
        },
        "auth": {"role": "operator", "scopes": caller.scopes},
        "policy": {
            "maxPayload": frames.FRAME_MAX_BYTES,
            "maxBufferedBytes": frames.BUFFER_MAX_BYTES,
            "tickIntervalMs": frames.TICK_S * 1000,
        },
    }
