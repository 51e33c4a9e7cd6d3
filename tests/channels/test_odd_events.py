"""No event, however odd, stops an adapter or costs it the events around it."""

import json
from urllib.parse import parse_qs, urlsplit

import pytest
import trio

import actors
from gateway.channels import calls
from gateway.channels.catalog import make_adapters
from gateway.channels.intake import Intake
from gateway.channels.matrix import sync
from gateway.config.settings import load_settings
from tests.support.chats import serving, shown_once
from tests.support.process import until, write_config

DEEP = "[" * 5000 + '"]}"' + "]" * 5000


@pytest.mark.parametrize("unstarted_service", ["telegram", "slack", "discord"], indirect=True)
async def test_a_message_that_trips_the_gateway_is_passed_over(state, service, monkeypatch, caplog):
    admit = Intake.admit

    async def fragile(intake, adapter, heard):
        if heard.text == "private words":
            raise OverflowError(heard.text)
        return await admit(intake, adapter, heard)

    monkeypatch.setattr(Intake, "admit", fragile)
    async with serving(state, service):
        await service.say("ann", "private words")
        await service.say("ann", "next")
        await shown_once(service, "ann", "re: next")
    assert "Skipped an event" in caplog.text and "private words" not in caplog.text


@pytest.mark.parametrize("odd", [DEEP, "1e999", r'"\ud83d"'], ids=["deep", "huge", "half"])
def test_a_value_that_cannot_be_held_hides_no_other(odd):
    read = calls.decode(rf'{{"before": "[\"\\", "odd": {odd}, "after": [{{"a": 1}}]}}', calls.OBJECT)
    assert (read["before"], read["after"]) == ('["\\', [{"a": 1}])


async def test_matrix_goes_on_past_a_dead_invitation_a_huge_batch_and_odd_events(
    state, http_server, nursery, monkeypatch, caplog
):
    monkeypatch.setattr(sync, "JOIN_AFTER_S", (0, 0))
    monkeypatch.setattr(calls, "ANSWER_MAX_BYTES", 50_000)

    def said(body, **more):
        content = {"msgtype": "m.text", "body": body, "org.example.extra": "DEEP"}
        return {"type": "m.room.message", "event_id": f"${body}", "sender": "@a:x", "content": content} | more

    missed = [
        said("first", unsigned={"prev_content": None}),
        said("odd", sender=None, event_id=7),
        said("no id"),
    ]
    del missed[2]["event_id"]
    timeline = {"limited": True, "prev_batch": "p", "events": [said("last")]}
    invites = {"!dead": {}, "!odd": {"invite_state": {"events": [7]}}}

    def answer(path, headers, data):
        query = {name: values[0] for name, values in parse_qs(urlsplit(path).query).items()}
        body = {"user_id": "@bot:x", "next_batch": "s1"}
        if "/join/" in path:
            return 502, {}, {"errcode": "M_UNKNOWN"}
        if "from" in query:
            body = {"chunk": missed[::-1]}
        elif query.get("since") == "s2":
            http_server.released.wait()
        elif "since" in query:
            body = {"next_batch": "s2", "rooms": {"invite": invites, "join": {"!r": {"timeline": timeline}}}}
            body["padding"] = "x" * 1000 * json.loads(query["filter"])["room"]["timeline"]["limit"]
        return 200, {}, json.dumps(body).replace('"DEEP"', DEEP).encode()

    async def take(message):
        heard.append(message.text)

    http_server.answer, http_server.answers_every_method, heard = answer, True, []
    keys = {"homeserver": http_server.url, "accessToken": "syt_a_token", "autoJoin": "always"}
    write_config(state, {"channels": {"matrix": keys}})
    [adapter] = make_adapters(load_settings(state))
    nursery.start_soon(adapter.listen, take, lambda: None)
    await until(lambda: "last" in heard)
    assert heard[0] == "first" and "no id" not in heard and "!dead. Invite the bot again" in caplog.text


async def test_a_large_upload_gets_the_time_that_it_needs(autojump_clock):
    class Slow:
        host = "chat.example"

        async def request(self, *_, **__):
            await trio.sleep(120)

    await calls.request(Slow(), "POST", "/", bytes(10 << 20))
    with pytest.raises(actors.DeliveryError, match="did not answer in 50 s"):
        await calls.request(Slow(), "POST", "/")
