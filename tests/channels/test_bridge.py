"""The bridge's own ways."""

import json

from tests.support.chats import keys_of, replies, serving
from tests.support.services.bridge import Bridge, signed


async def test_the_bridge_checks_signatures_and_keeps_its_accounts_apart(state, http_server):
    bridge = Bridge(http_server, state)
    bridge.config["bridge"]["accounts"] = {"shop": {}}
    body = json.dumps({"id": 1, "chat": "ann", "sender": "ann", "text": "hi"}).encode()
    async with serving(state, bridge, dmScope="per-channel-peer") as served:

        async def post(data, path="", **signing):
            return await served.http("POST", f"/channels/bridge{path}", data, **signed(data, **signing))

        refused = [
            post(body, secret="wrong"),
            post(body, age_s=400),
            post(b"{}"),
            post(body.replace(b"ann", b"eve")),
            post(body, "/x"),
        ]
        assert [(await one).status for one in refused] == [401, 401, 400, 403, 404]
        assert (await post(body)).body == (await post(body)).body != (await post(body, "/shop")).body
        await replies(bridge, "ann", 2)
        assert await keys_of(served) == {"bridge:direct:ann", "bridge-shop:direct:ann"}
