"""A websocket to a chat service, through the same proxy as its HTTP calls."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import trio
import trio_websocket

import actors

OPEN_WITHIN_S = 30
CLOSE_WITHIN_S = 1
MESSAGE_MAX_BYTES = 4 << 20
QUEUED_MESSAGES_MAX = 100

_AS_HTTP = {"ws": "http", "wss": "https"}


class SocketLost(actors.DeliveryError):
    """`code` is the close code, or None if the socket did not open or fell silent."""

    def __init__(self, service: str, why: str, code: int | None = None) -> None:
        super().__init__(f"{service}'s socket {why}.", "not-sent")
        self.code = code


@asynccontextmanager
async def open_socket(
    service: str, url: str, *, close_code: int = 1000, max_bytes: int = MESSAGE_MAX_BYTES
) -> AsyncIterator[trio_websocket.WebSocketConnection]:
    """Connect, and close with `close_code` when the block ends. A cancelled block only drops the connection.

    A failure to connect, and a `ConnectionClosed` or `TooSlowError` from the block, become `SocketLost`. No error holds
    the URL's path or query, where there may be a ticket.
    """
    stream, host, resource = await _open_stream(service, url)
    try:
        async with trio.open_nursery() as nursery:
            with trio.fail_after(OPEN_WITHIN_S):
                socket = await trio_websocket.wrap_client_stream(
                    nursery,
                    stream,  # type: ignore[arg-type]  # It takes any stream.
                    host,
                    resource,
                    message_queue_size=QUEUED_MESSAGES_MAX,
                    max_message_size=max_bytes,
                )
            try:
                yield socket
            finally:
                with trio.move_on_after(CLOSE_WITHIN_S):
                    await socket.aclose(close_code)
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        error = _lone(group)
        if lost := _as_lost(service, error):
            raise lost from None
        raise error from error.__cause__
    finally:
        await trio.aclose_forcefully(stream)


async def _open_stream(service: str, url: str) -> tuple[trio.abc.Stream, str, str]:
    try:
        parts = urlsplit(url)
        stream = await actors.HttpClient(f"{_AS_HTTP.get(parts.scheme)}://{parts.netloc}").open_stream()
    except ValueError:
        raise SocketLost(service, "has an address that is no ws:// or wss:// URL") from None
    except actors.HttpError as error:
        raise SocketLost(service, f"cannot be reached ({error})") from None
    query = f"?{parts.query}" if parts.query else ""
    return stream, parts.netloc, (parts.path or "/") + query


def _lone(error: BaseException) -> BaseException:
    """Of several errors that all say the socket is gone, as from a reader and a heartbeat, the first is enough."""
    if not isinstance(error, BaseExceptionGroup):
        return error
    errors = [_lone(one) for one in error.exceptions]
    others = [one for one in errors if _as_lost("", one) is None]
    return error if len(others) > 1 else (others or errors)[0]


def _as_lost(service: str, error: BaseException) -> SocketLost | None:
    match error:
        case trio_websocket.ConnectionClosed():
            code = int(error.reason.code) if error.reason else 1006
            return SocketLost(service, f"was closed (code {code})", code)
        case trio_websocket.ConnectionRejected():
            return SocketLost(service, f"was refused with HTTP {error.status_code}")
        case trio.TooSlowError():
            return SocketLost(service, "did not answer in time")
    return None
