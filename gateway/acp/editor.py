"""The editor's side: JSON-RPC 2.0, one message a line, with requests in both directions."""

import itertools
import json
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgspec
import trio

import actors
from gateway.logs import log
from gateway.protocol.frames import encode
from gateway.protocol.shapes import Json

LINE_MAX_BYTES = 64 << 20
LAST_ANSWERS_S = 3
"""How long requests may still take once the input has ended, so that a pipe gets its answers."""

PARSE_ERROR, INVALID_REQUEST, NO_METHOD, INVALID_PARAMS, FAILED = -32700, -32600, -32601, -32602, -32603
AUTH_REQUIRED, NOT_FOUND, CANCELLED = -32000, -32002, -32800

Handler = Callable[[str, object], Awaitable[object]]


class AcpError(actors.TrioclawError):
    """An error with its JSON-RPC code."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class _Message(msgspec.Struct, frozen=True):
    id: int | str | msgspec.UnsetType | None = msgspec.UNSET
    method: str | None = None
    params: Any = None
    result: Any = msgspec.UNSET
    error: Any = msgspec.UNSET


class Editor:
    def __init__(self, incoming: trio.abc.ReceiveStream, outgoing: trio.abc.SendStream) -> None:
        self.is_present = True
        self._incoming, self._outgoing = incoming, outgoing
        self._outbox, self._unsent = trio.open_memory_channel[bytes](math.inf)
        self._ids = itertools.count(1)
        self._asked: dict[object, trio.MemorySendChannel[Any]] = {}
        self._serving: dict[object, trio.CancelScope] = {}

    def notify(self, method: str, params: Json) -> None:
        self._send({"method": method, "params": params})

    async def ask(self, method: str, params: Json) -> Any:
        """The editor's result, or None if it answers with an error. Cancelling withdraws the request."""
        await trio.lowlevel.checkpoint_if_cancelled()
        request_id = next(self._ids)
        self._asked[request_id], answers = trio.open_memory_channel[Any](1)
        self._send({"id": request_id, "method": method, "params": params})
        try:
            return await answers.receive()
        finally:
            if self._asked.pop(request_id, None) is not None:
                self.notify("$/cancel_request", {"requestId": request_id})

    async def serve(self, handle: Handler) -> None:
        """Until the editor closes either stream. Each handler runs to its first wait before the next begins."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._write, nursery.cancel_scope)
            async with trio.open_nursery() as requests:
                async for line in self._lines():
                    if message := self._take(line):
                        await requests.start(self._answer, handle, message)
                self.is_present = False
                requests.cancel_scope.relative_deadline = LAST_ANSWERS_S
            self._outbox.close()
            nursery.cancel_scope.relative_deadline = LAST_ANSWERS_S

    async def _lines(self) -> AsyncIterator[bytes]:
        """A line that is too long is cut just past the limit."""
        line = bytearray()
        with suppress(trio.BrokenResourceError):
            async for chunk in self._incoming:
                *ends, rest = chunk.split(b"\n")
                for end in ends:
                    yield bytes(line + end)
                    line.clear()
                if len(line) <= LINE_MAX_BYTES:
                    line += rest
        yield bytes(line)

    def _take(self, line: bytes) -> _Message | None:
        """Returns a request or a notification, and deals with anything else."""
        if not line.strip():
            return None
        try:
            message = _decode(line)
        except AcpError as error:
            self._refuse(None, error)
            return None
        if message.method is not None:
            return message
        if message.result is msgspec.UNSET and message.error is msgspec.UNSET:
            self._refuse(message.id or None, AcpError(INVALID_REQUEST, "A request needs a method."))
        elif waiter := self._asked.pop(message.id, None):
            waiter.send_nowait(message.result or None)
        return None

    async def _answer(self, handle: Handler, message: _Message, task_status: trio.TaskStatus[None]) -> None:
        task_status.started()
        assert message.method is not None
        log.debug("The editor sent %s.", actors.one_line(message.method, 80))
        if message.method == "$/cancel_request":
            self._cancel(message.params)
            return
        try:
            with trio.CancelScope() as self._serving[message.id]:
                result = await handle(message.method, {} if message.params is None else message.params)
                if message.id is not msgspec.UNSET:
                    self._send({"id": message.id, "result": result})
                return
            raise AcpError(CANCELLED, "The request was cancelled.")
        except actors.TrioclawError as error:
            self._refuse(message.id, error)
        except Exception as error:  # noqa: BLE001 - a bug in one method costs only its request
            actors.report_failure("A request of the editor", error)
            self._refuse(message.id, AcpError(FAILED, "The request failed in trioclaw acp. See its log."))
        finally:
            self._serving.pop(message.id, None)

    def _cancel(self, params: object) -> None:
        match params:
            case {"requestId": int() | str() as request_id} if request_id in self._serving:
                self._serving[request_id].cancel()

    def _refuse(self, request_id: object, error: actors.TrioclawError) -> None:
        if request_id is not msgspec.UNSET:
            code = error.code if isinstance(error, AcpError) else FAILED
            self._send({"id": request_id, "error": {"code": code, "message": str(error)}})

    def _send(self, message: Json) -> None:
        with suppress(trio.ClosedResourceError):
            self._outbox.send_nowait(encode({"jsonrpc": "2.0"} | message) + b"\n")

    async def _write(self, serving: trio.CancelScope) -> None:
        with suppress(trio.BrokenResourceError):
            async for line in self._unsent:
                await self._outgoing.send_all(line)
        self.is_present = False
        serving.cancel()


def _decode(line: bytes) -> _Message:
    if len(line) > LINE_MAX_BYTES:
        raise AcpError(INVALID_REQUEST, f"A message has more than {LINE_MAX_BYTES >> 20} MiB. Send less.")
    try:
        # An editor that counts in UTF-16 can cut an emoji in half. That must not cost the whole prompt.
        value = json.loads(line.decode("utf-8-sig", "replace"))
        return msgspec.json.decode(
            json.dumps(value, ensure_ascii=False).encode(errors="replace"), type=_Message
        )
    except msgspec.ValidationError as error:
        raise AcpError(INVALID_REQUEST, f"This is no JSON-RPC message: {error}") from None
    except (ValueError, RecursionError, msgspec.DecodeError):
        raise AcpError(PARSE_ERROR, "This is not JSON. Send one JSON-RPC message a line.") from None
