"""The model and the chat service that the stressed gateway talks to, on one loopback port."""

import math
import random
import socket
from collections.abc import AsyncIterator
from typing import Any

import hypercorn.trio
import msgspec
import trio
from hypercorn.config import Config

import actors
from gateway.protocol.shapes import Json

STAMPS = "stamps"
SILENCE_S = 2
PARKED, UNAPPROVED = "parked:", "unapproved:"
"""A stamp begins with one of these if its turn parks, or if its call should have been denied."""
_CALLS = {
    "tool": ("stamp", "{}"),
    "spawn": ("sessions_spawn", '{"task": "task"}'),
    "approve": ("stamp_if_approved", '{"deserved": true}'),
    "deny": ("stamp_if_approved", '{"deserved": false}'),
    "sleep": ("stamp_and_sleep", "{}"),
}


class Peers:
    def __init__(self, auditor: actors.Auditor, rng: random.Random) -> None:
        self.failing = False
        """While set, the model errs, stalls and breaks off, and the chat service errs before and after a send."""
        self.away_until = -math.inf
        """Until this time on Trio's clock, the model answers every request with 503."""
        self.deliveries: set[str] = set()
        self._auditor, self._random = auditor, rng
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"

    async def serve(self) -> None:
        config = Config()
        config.bind, config.errorlog, config.backlog = [f"fd://{self._socket.detach()}"], None, 1024
        app: Any = self._app
        await hypercorn.trio.serve(app, config, mode="asgi")

    async def _app(self, scope: Json, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            raise NotImplementedError  # This tells an ASGI server that lifespan events are unsupported.
        data, more = b"", True
        while more:
            message = await receive()
            data, more = data + message.get("body", b""), message.get("more_body", False)
        try:
            body = msgspec.json.decode(data)
        except msgspec.DecodeError:
            return  # The gateway was killed while it sent the body.
        fault = self._random.choice(["refuse", "stall", "break", ""]) if self.failing else ""
        away = scope["path"] != "/replies" and trio.current_time() < self.away_until
        status = 503 if fault == "refuse" or away else 200
        if scope["path"] == "/replies" and body["type"] == "message" and status == 200:
            self._take_reply(body)
            status = 500 if fault else 200
        await send({"type": "http.response.start", "status": status, "headers": []})
        if scope["path"] != "/replies" and status == 200:
            async for chunk in self._stream(body["messages"], fault):
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})

    def _take_reply(self, body: Json) -> None:
        if body["id"] not in self.deliveries:
            self.deliveries.add(body["id"])
            self._auditor.delivered(actors.Route("bridge", body["chat"]), body["text"])

    async def _stream(self, messages: list[Json], fault: str) -> AsyncIterator[bytes]:
        def event(finish: str | None, **delta: object) -> bytes:
            return (
                b"data: "
                + msgspec.json.encode({"choices": [{"delta": delta, "finish_reason": finish}]})
                + b"\n\n"
            )

        last = messages[-1]["content"]
        asked = next(message["content"] for message in reversed(messages) if message["role"] == "user")
        yield event(None, role="assistant")
        await trio.sleep(SILENCE_S + 0.5 if fault == "stall" else self._random.uniform(0, 0.15))
        if fault == "break":
            return
        if call := _CALLS.get(last.partition(" ")[0]):
            yield event(None, content=f"<think>a tool</think>on {asked[-40:]}")
            yield event("tool_calls", tool_calls=[{"function": {"name": call[0], "arguments": call[1]}}])
        else:
            yield event("stop", content=f"re {asked[-40:]}")
