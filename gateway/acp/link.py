"""The gateway's side: a connection that is made when it is needed, and again when it is lost."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import trio

from gateway import locator
from gateway.access.scopes import Caller
from gateway.acp.editor import AUTH_REQUIRED, AcpError
from gateway.logs import log
from gateway.protocol.client import Client, Disconnected, connect
from gateway.protocol.frames import TICK_S, RpcError
from gateway.protocol.shapes import Json

RETRY_S = 0.5
SILENCE_MAX_S = 2.5 * TICK_S
"""A gateway sends ticks. A connection without them is dead, though TCP may not know yet."""


class Link:
    """`where` is a gateway's URL, or its state folder. With a folder, `token` replaces the one that is found there."""

    def __init__(self, nursery: trio.Nursery, where: str | Path, token: str | None) -> None:
        self.on_event: Callable[[str, Json], None] = lambda name, payload: None
        """It gets each event before any response that came after it is returned."""
        self.on_loss: Callable[[], None] = lambda: None
        self._nursery, self._where, self._token = nursery, where, token
        self._client: Client | None = None
        self._connecting = trio.Lock()
        self._scopes: tuple[str, ...] = ()
        self._refused: locator.Location | None = None
        self._was_connected = False

    def may(self, scope: str) -> bool:
        return Caller("", self._scopes).may(scope)

    async def call(self, method: str, patience_s: float = math.inf, /, **params: Any) -> Any:
        """Repeat a request, which must be safe to repeat, until it is answered or `patience_s` is over."""
        give_up_at = trio.current_time() + patience_s
        while True:
            try:
                return await self.call_once(method, **params)
            except Disconnected:
                if not self._was_connected or trio.current_time() >= give_up_at:
                    raise
            await trio.sleep(RETRY_S)

    async def call_once(self, method: str, /, **params: Any) -> Any:
        """Raises `Disconnected` for whatever another try may cure."""
        async with self._connecting:
            client = self._client or await self._connect()
        try:
            return await client.call(method, **params)
        except RpcError as error:
            if error.fields.get("retryable"):
                raise Disconnected(str(error)) from None
            raise

    async def _connect(self) -> Client:
        location = self._locate()
        # A refused token is not sent again, since the gateway would lock this address out.
        if location != self._refused:
            try:
                client: Client = await self._nursery.start(self._hold, location)
                return client
            except RpcError as error:
                if error.fields.get("retryable"):
                    raise Disconnected(str(error)) from None
                if not error.fields.get("details", {}).get("code", "").startswith("AUTH_"):
                    raise
                self._refused = location
        if self._token is None:
            # The file outlives a crash, and a gateway that is starting has yet to write its new token there.
            raise Disconnected(f"The gateway at {location.url} is not that of {self._where}. Restart it.")
        raise AcpError(AUTH_REQUIRED, f"The gateway at {location.url} refuses the token. Check --token-file.")

    def _locate(self) -> locator.Location:
        if isinstance(self._where, str):
            return locator.Location(self._where, self._token or "")
        if (found := locator.find(self._where)) is None:
            raise Disconnected(f"No gateway runs on {self._where}. Start one with: trioclaw gateway")
        return locator.Location(found.url, self._token or found.token)

    async def _hold(self, location: locator.Location, task_status: trio.TaskStatus[Client]) -> None:
        silence = trio.CancelScope(relative_deadline=SILENCE_MAX_S)

        def hear(frame: Json) -> None:
            silence.relative_deadline = SILENCE_MAX_S
            self.on_event(frame["event"], frame.get("payload") or {})

        async with connect(location.url, location.token) as client:
            log.debug("Connected to the gateway.")
            client.on_event = hear
            self._scopes = tuple(client.hello["auth"]["scopes"])
            self._client, self._was_connected = client, True
            task_status.started(client)
            with silence:
                async for _ in client.events:
                    pass
            log.warning("The connection to the gateway was lost.")
            self._client = None
            self.on_loss()
