"""One client's socket, from its challenge to its close."""

import uuid
from collections.abc import Callable

import trio

import actors
from gateway.access.scopes import PEER
from gateway.protocol import frames
from gateway.protocol.broadcast import Subscriber
from gateway.protocol.frames import RpcError
from gateway.protocol.socket import Socket
from gateway.rpc import handshake
from gateway.rpc.registry import Call, dispatch
from gateway.state import Gateway

IN_FLIGHT_MAX = 8192
IN_FLIGHT_MAX_BYTES = 64 << 20


class Connection:
    """Serves one WebSocket. It calls `logged_in` after a successful login, which lifts the login deadline."""

    def __init__(
        self, gateway: Gateway, stream: trio.abc.Stream, peer: str, logged_in: Callable[[], None]
    ) -> None:
        self._gateway, self._socket, self._address, self._logged_in = gateway, Socket(stream), peer, logged_in
        self._nonce = str(uuid.uuid4())
        self._subscriber: Subscriber | None = None
        self._unstarted: list[frames.RequestFrame] = []
        self._in_flight = self._in_flight_bytes = 0

    async def run(self) -> None:
        """A client that leaves cancels its requests. What they had submitted is committed all the same."""
        socket = self._socket
        try:
            with socket.scope:
                async with trio.open_nursery() as self._nursery:
                    self._nursery.start_soon(socket.read_forever)
                    if await self._upgrade():
                        await socket.write_forever()
                    socket.scope.cancel()
        finally:
            socket.break_cycles()
            if self._subscriber is not None:
                self._gateway.broadcast.leave(self._subscriber)
                if self._subscriber.caller.token == PEER.token:
                    self._gateway.peers.leave(self._subscriber)

    async def _upgrade(self) -> bool:
        socket, guard = self._socket, self._gateway.guard
        proposal = await socket.proposal()
        headers = {name.decode(): value.decode("latin-1") for name, value in proposal.headers}
        headers["host"] = proposal._event.host
        if not guard.allows_origin(headers):
            body = b"This origin is not allowed. Add it to gateway.controlUi.allowedOrigins.\n"
            await proposal.reject(403, body=body)
            return False
        self._address = guard.client_address(self._address, headers)
        challenge = {"nonce": self._nonce, "ts": self._gateway.host.now()}
        socket.post(frames.open_event("connect.challenge", challenge), b"}")
        # Set before `accept`, because a client may send `connect` without waiting for the challenge.
        socket.on_frame = self._on_frame
        await proposal.accept()
        socket.forget_handshake()
        return True

    def _on_frame(self, frame: bytes) -> None:
        try:
            request = frames.read_request(frame)
        except RpcError as error:
            self._socket.close(1008, str(error))
            return
        if self._subscriber is None:
            self._connect(request)
        elif self._in_flight >= IN_FLIGHT_MAX or self._in_flight_bytes > IN_FLIGHT_MAX_BYTES:
            busy = actors.Unavailable(
                "This connection has too many requests in flight. Wait for their answers."
            )
            self._socket.post(frames.refusal(request.id, frames.as_rpc_error(busy)))
        else:
            self._in_flight += 1
            self._in_flight_bytes += len(request.params)
            self._unstarted.append(request)
            self._nursery.start_soon(self._serve_next, self._subscriber)

    def _connect(self, request: frames.RequestFrame) -> None:
        gateway, socket = self._gateway, self._socket
        try:
            connect = handshake.read_connect(request)
            caller = handshake.log_in(gateway, connect, self._nonce, self._address)
        except RpcError as error:
            socket.post(frames.refusal(request.id, error))
            mismatch = error.fields.get("details", {}).get("code") == "PROTOCOL_MISMATCH"
            socket.close(1002 if mismatch else 1008, str(error))
            return
        client = connect.client
        presence = {
            "clientId": client.id,
            "mode": client.mode,
            "version": client.version,
            "ts": gateway.host.now(),
        }
        self._subscriber = Subscriber(socket, caller, presence | {"platform": client.platform})
        socket.frame_max_bytes = frames.FRAME_MAX_BYTES
        socket.post(frames.response(request.id, handshake.hello(gateway, caller, str(uuid.uuid4()))))
        gateway.broadcast.join(self._subscriber, scoped="session-scoped-events" in connect.caps)
        self._logged_in()

    async def _serve_next(self, subscriber: Subscriber) -> None:
        """Trio starts new tasks in any order, so each takes the oldest request and not one of its own."""
        request = self._unstarted.pop(0)

        def respond(payload: object) -> None:
            self._socket.post(frames.response(request.id, payload))

        call = Call(self._gateway, subscriber.caller, subscriber, respond)
        try:
            respond(await dispatch(call, request.method, bytes(request.params)))
        except actors.TrioclawError as error:
            self._socket.post(frames.refusal(request.id, frames.as_rpc_error(error)))
        except Exception as error:  # noqa: BLE001 - a bug in one method costs only its request
            actors.report_failure(f"The method {request.method}", error)
            failed = RpcError("The request failed inside the gateway. See its log.", "UNAVAILABLE")
            self._socket.post(frames.refusal(request.id, failed))
        self._in_flight -= 1
        self._in_flight_bytes -= len(request.params)
