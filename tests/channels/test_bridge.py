"""The bridge's own ways."""

import json

import pytest

from actors import Attachment, Button, DeliveryError, Outgoing, Route
from tests.support.chats import keys_of, replies, serving
from tests.support.process import until
from tests.support.rig import text_in
from tests.support.services.bridge import FIRST_CALLBACKS, Bridge, signed

ANN = Route("bridge", "ann")


async def post(served, **fields):
    body = json.dumps({"id": 1, "chat": "ann", "sender": "ann", "text": "hi"} | fields).encode()
    response = await served.http("POST", "/channels/bridge", body, **signed(body))
    return response.status, json.loads(response.body)


async def test_the_bridge_checks_signatures_and_keeps_its_accounts_apart(state, http_server):
    bridge = Bridge(http_server, state)
    bridge.config["bridge"]["accounts"] = {"shop": {}}
    body = json.dumps({"id": 1, "chat": "ann", "sender": "ann", "text": "hi"}).encode()
    async with serving(state, bridge, dmScope="per-channel-peer") as served:

        async def send(data, path="", **signing):
            return await served.http("POST", f"/channels/bridge{path}", data, **signed(data, **signing))

        refused = [
            send(body, secret="wrong"),
            send(body, age_s=400),
            send(b"{}"),
            send(body.replace(b"ann", b"eve")),
            send(body, "/x"),
        ]
        assert [(await one).status for one in refused] == [401, 401, 400, 403, 404]
        assert (await send(body)).body == (await send(body)).body != (await send(body, "/shop")).body
        await replies(bridge, "ann", 2)
        assert await keys_of(served) == {"bridge:direct:ann", "bridge-shop:direct:ann"}


async def test_a_client_that_asked_for_nothing_new_gets_only_what_it_knows(state, http_server):
    bridge = Bridge(http_server, state)
    bridge.config["bridge"] |= {"streaming": "partial", "replyToMode": "all"}
    reply = "**As** typed, @everyone\nMEDIA:a.txt"
    async with serving(state, bridge, reply) as served:
        status, answer = await post(served, files="its own field", sentAt="yesterday")
        assert status == 200 and "Only the text" in answer["warning"]
        await replies(bridge, "ann", 1)
        assert "MEDIA:" not in served.backend.requests[0].system
        [adapter] = served.gateway.channels.adapters.values()
        buttons = (Button("Yes", "/approve 1"),)
        await adapter.post(
            Outgoing(route=ANN, key="a", text="Sure?", verbatim=True, buttons=buttons, silent=True)
        )
        with pytest.raises(DeliveryError):
            await adapter.post(Outgoing(route=ANN, key="b", file=Attachment(name="a.txt", data=b"x")))
        with pytest.raises(DeliveryError):
            await adapter.edit("a", Outgoing(route=ANN, key="a", text="New"))
        await adapter.delete(ANN, "a")
    assert (adapter.preview, adapter.has_buttons) == ("off", False)
    assert await bridge.replies("ann") == [reply, "Sure?"]
    assert all(set(body) == FIRST_CALLBACKS[body["type"]] for body in bridge.callbacks)


async def test_a_client_that_accepts_more_is_told_its_mistakes(state, http_server):
    async with serving(state, Bridge(http_server, state, rich=True)) as served:
        status, answer = await post(served, files=[{"name": "a.txt"}])
        assert status == 400 and "`ref`" in answer["error"]
        assert (await post(served, files=[{"data": "not base64!"}]))[0] == 400
        assert (await post(served, quoted=[{"kind": "system", "text": "x"}]))[0] == 400
    assert not served.backend.requests


async def test_a_small_file_and_a_forward_come_with_their_message(state, http_server):
    bridge = Bridge(http_server, state, rich=True)
    async with serving(state, bridge, "Seen") as served:
        file = {"name": "list.txt", "mediaType": "text/plain", "data": "bWlsaw=="}
        await post(served, files=[file], quoted=[{"kind": "forward", "text": "Buy these", "sender": 7}])
        await replies(bridge, "ann", 1)
    [request] = served.backend.requests
    assert "list.txt" in text_in(request) and "Buy these" in text_in(request)
    assert "fetch" not in {body["type"] for body in bridge.callbacks}


async def test_the_menu_is_offered_and_what_is_gone_is_not_tried_again(state, http_server):
    bridge = Bridge(http_server, state, rich=True)
    async with serving(state, bridge) as served:
        [menu] = await until(lambda: bridge.callbacks)
        assert "new" in [command["name"] for command in menu["commands"]]
        [adapter] = served.gateway.channels.adapters.values()
        await adapter.delete(ANN, "gone")
        for call in (
            adapter.edit("gone", Outgoing(route=ANN, key="a")),
            adapter.fetch(Attachment(ref="gone")),
        ):
            with pytest.raises(DeliveryError) as refused:
                await call
            assert refused.value.kind == "permanent"
