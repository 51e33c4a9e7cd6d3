"""Protocol 4's frames and errors, as bytes."""

from typing import Annotated, Any, Literal

import msgspec

import actors

PROTOCOL = 4
LOGIN_MAX_BYTES = 64 << 10
FRAME_MAX_BYTES = 25 << 20
BUFFER_MAX_BYTES = 50 << 20
NESTING_MAX = 64
TICK_S = 30

encode = msgspec.json.Encoder().encode


class RpcError(actors.TrioclawError):
    """An error as it goes over the wire."""

    def __init__(self, message: str, code: str = "INVALID_REQUEST", **fields: Any) -> None:
        super().__init__(message)
        self.code, self.fields = code, fields


class RequestFrame(msgspec.Struct, frozen=True):
    type: Literal["req"]
    id: Annotated[str, msgspec.Meta(max_length=1024)]
    method: Annotated[str, msgspec.Meta(max_length=256)] = ""
    params: msgspec.Raw = msgspec.Raw(b"{}")


_REQUEST = msgspec.json.Decoder(RequestFrame)
_BRACKETS = bytes.maketrans(b"{}", b"[]")
_OTHER_BYTES = bytes(set(range(256)) - set(b'"[]{}'))


def read_request(frame: bytes) -> RequestFrame:
    try:
        check_nesting(frame)
        return actors.decode_json(frame, _REQUEST)
    except msgspec.DecodeError:
        raise RpcError('invalid frame: send JSON such as {"type":"req","id":"1","method":"health"}') from None


def check_nesting(text: bytes) -> None:
    """Refuse deeply nested JSON without parsing it. Only the brackets outside its strings are examined."""
    if text.count(b"[") + text.count(b"{") <= NESTING_MAX:
        return
    marks = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_BRACKETS, _OTHER_BYTES)
    left = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    for _ in range(NESTING_MAX):  # Each pass takes off the innermost level.
        shorter = left.replace(b"[]", b"")
        if len(shorter) == len(left):
            break
        left = shorter
    if left:
        raise RpcError(f"invalid JSON: it is cut short, or nested more than {NESTING_MAX} deep")


def as_rpc_error(error: actors.TrioclawError) -> RpcError:
    match error:
        case RpcError():
            return error
        case actors.Conflict():
            return RpcError(str(error), details={"reason": "chat-request-conflict"})
        case actors.Refused():
            return RpcError(str(error))
        case actors.Unavailable():
            return RpcError(str(error), "UNAVAILABLE", retryable=True, retryAfterMs=1000)
    return RpcError(str(error), "UNAVAILABLE", retryable=False)


def response(request_id: str, payload: object) -> bytes:
    return encode({"type": "res", "id": request_id, "ok": True, "payload": payload})


def refusal(request_id: str, error: RpcError) -> bytes:
    body = {"code": error.code, "message": str(error), **error.fields}
    return encode({"type": "res", "id": request_id, "ok": False, "error": body})


def open_event(name: str, payload: object) -> bytes:
    """An event without its last brace. It is encoded once, and each connection adds its own `seq`."""
    return encode({"type": "event", "event": name, "payload": payload})[:-1]
