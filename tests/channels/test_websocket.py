"""The websocket to a chat service."""

import ssl
from contextlib import suppress
from functools import partial

import pytest
import trio
import trustme
from trio_websocket import ConnectionClosed, serve_websocket

from gateway.channels.websocket import SocketLost, open_socket


async def echo(request):
    if "refused" in request.path:
        await request.reject(429)
        return
    socket = await request.accept()
    with suppress(ConnectionClosed):
        while (message := await socket.get_message()) != "bye":
            await socket.send_message(f"{request.path} {message}")
        await socket.aclose(4004)


async def start_proxy(nursery, port, asked):
    """Whatever it is asked for, it connects to `port` on loopback."""

    async def copy(source, sink):
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async for data in source:
                await sink.send_all(data)
        await sink.aclose()

    async def tunnel(client):
        asked.append((await client.receive_some()).decode().partition(" HTTP")[0])
        server = await trio.open_tcp_stream("127.0.0.1", port)
        await client.send_all(b"HTTP/1.1 200 OK\r\n\r\n")
        nursery.start_soon(copy, server, client)
        await copy(client, server)

    [listener] = await nursery.start(partial(trio.serve_tcp, tunnel, 0, host="127.0.0.1"))
    return f"http://127.0.0.1:{listener.socket.getsockname()[1]}"


@pytest.mark.parametrize(("scheme", "port"), [("wss", 443), ("ws", 80)])
async def test_the_socket_goes_through_the_proxy_of_the_environment(
    nursery, monkeypatch, tmp_path, scheme, port
):
    authority, context, asked = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), []
    authority.issue_cert("chat.invalid").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    server = await nursery.start(serve_websocket, echo, "127.0.0.1", 0, context if scheme == "wss" else None)
    proxy = await start_proxy(nursery, server.port, asked)
    monkeypatch.setenv("HTTPS_PROXY" if scheme == "wss" else "HTTP_PROXY", proxy)
    async with open_socket("Chat", f"{scheme}://chat.invalid/link?v=1") as socket:
        await socket.send_message(long := "x" * 200_000)
        assert await socket.get_message() == f"/link?v=1 {long}"
    assert asked == [f"CONNECT chat.invalid:{port}"]


async def test_a_lost_socket_says_why_and_not_its_ticket(nursery):
    server = await nursery.start(serve_websocket, echo, "127.0.0.1", 0, None)
    url = f"ws://127.0.0.1:{server.port}"
    with pytest.raises(SocketLost, match=r"^Chat's socket was refused with HTTP 429\.$"):
        async with open_socket("Chat", f"{url}/refused?ticket=SECRET"):
            pass
    with pytest.raises(SocketLost, match="no ws:// or wss:// URL"):
        async with open_socket("Chat", "nonsense"):
            pass
    with pytest.raises(SocketLost) as lost:
        async with open_socket("Chat", url) as socket, trio.open_nursery() as readers:
            readers.start_soon(socket.get_message)
            readers.start_soon(socket.get_message)
            await socket.send_message("bye")
    assert lost.value.code == 4004
