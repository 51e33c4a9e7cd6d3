"""Matrix's own ways."""

import json
from types import SimpleNamespace
from urllib.parse import parse_qs, quote, urlsplit

import pytest
import trio

from actors import Attachment, DeliveryError, Outgoing, Route
from gateway.channels.catalog import make_adapters
from gateway.channels.matrix import events, sync
from gateway.config.settings import load_settings
from tests.support.chats import keys_of, picture, replies, serving
from tests.support.model import ModelServer
from tests.support.process import until, write_config
from tests.support.services.base import File


def adapter_for(state, config):
    write_config(state, {"channels": config})
    [adapter] = make_adapters(load_settings(state))
    return adapter


def adapter_on(state, server, **keys):
    server.answers_every_method = True
    own = {"homeserver": server.url.removesuffix("/v1"), "accessToken": "syt_a_token"}
    return adapter_for(state, {"matrix": own | keys})


async def listening(nursery, adapter):
    """What the adapter hears from now on."""
    heard, connected = [], trio.Event()

    async def take(message):
        heard.append(message)

    nursery.start_soon(adapter.listen, take, connected.set)
    await connected.wait()
    return heard


@pytest.fixture
async def matrix(state, synapse):
    adapter = adapter_for(state, synapse.config)
    yield adapter
    await adapter.aclose()


def text(body, **more):
    return {"msgtype": "m.text", "body": body, **more}


def event(content, event_type="m.room.message", event_id="$1"):
    return {"type": event_type, "event_id": event_id, "sender": "@ann:x", "content": content}


def outgoing(to, key, **fields):
    return Outgoing(route=Route("matrix", to), key=key, **fields)


async def test_invitations_threads_and_a_long_absence(state, synapse, caplog, monkeypatch):
    monkeypatch.setitem(sync._EVENTS, "limit", 5)
    async with serving(state, synapse, dmScope="per-channel-peer") as served:
        synapse.call("eve", "POST", "/createRoom", invite=[synapse.bot])
        room = synapse.call("ann", "POST", "/createRoom", preset="public_chat")["room_id"]
        synapse.use_room("room", room)
        synapse.call("bob", "POST", f"/join/{quote(room)}")
        await synapse.say("room", "said before the bot came")
        synapse.call("ann", "POST", f"/rooms/{quote(room)}/invite", user_id=synapse.bot)
        await until(lambda: synapse.call("bot", "GET", "/joined_rooms")["joined_rooms"])
        await synapse.say("room", "not for the bot", mention=False)
        synapse.send("room", text(f"{synapse.bot} odd", **{"m.relates_to": "nonsense"}))
        root = await synapse.say("room", "hello")
        await replies(synapse, "room", 1)
        await synapse.say("room", "Bot: /help", thread=root)
        await replies(synapse, "room", 2)
        plain, threaded = [one["content"] for one in await synapse.events("room")]
        assert plain["body"].endswith("hello") and plain["m.mentions"] == {}
        assert threaded["m.relates_to"]["event_id"] == root and threaded["body"].startswith("/new")
        assert "Did not join" in caplog.text and len(await keys_of(served)) == 1
    await synapse.say("ann", "first")
    for _ in range(8):  # More than one sync holds.
        synapse.send("ann", {"msgtype": "org.example.unknown", "body": "x"})
    await synapse.say("ann", "last")
    async with serving(state, synapse, dmScope="per-channel-peer") as served:
        assert await replies(synapse, "ann", 2) == ["re: first", "re: last"]
        assert f"matrix:direct:{synapse.people['ann']}" in await keys_of(served)


async def test_an_empty_page_of_backfill_is_not_the_last(state, http_server, nursery):
    pages = {"p1": {"chunk": [], "end": "p2"}, "p2": {"chunk": [event(text("missed"))]}}
    timeline = {"limited": True, "prev_batch": "p1", "events": [event(text("newest"), event_id="$2")]}

    def answer(path, headers, data):
        query = {name: values[0] for name, values in parse_qs(urlsplit(path).query).items()}
        if query.get("since") == "s2":
            http_server.released.wait()
        if "from" in query:
            return 200, {}, pages[query["from"]]
        if "since" in query:
            return 200, {}, {"next_batch": "s2", "rooms": {"join": {"!r": {"timeline": timeline}}}}
        return 200, {}, {"user_id": "@bot:x", "next_batch": "s1"}

    http_server.answer = answer
    heard = await listening(nursery, adapter_on(state, http_server))
    await until(lambda: heard and heard[-1].text == "newest")
    assert [one.text for one in heard] == ["missed", "newest"]


async def test_quotes_and_edits_are_checked_with_the_server(synapse, matrix, nursery):
    heard = await listening(nursery, matrix)
    ours = await matrix.post(outgoing(synapse.room("room"), "k1", text="Draft"))
    await matrix.edit(ours, outgoing(synapse.room("room"), "k1", text="Final"))
    forged = f"> <{synapse.people['bob']}> never said\n\nWhy?"
    asked = await synapse.say("room", forged, mention=False, reply_to=ours)
    await synapse.edit("room", asked, "Bob's words in Ann's mouth", sender="bob")
    await synapse.say("room", "And this?", mention=False, reply_to="$unknown")
    photo = await synapse.say("room", "", sender="bob", mention=False, files=[picture("a.jpg", 6, 4)])
    await synapse.say("room", "What is it?", reply_to=photo)
    await until(lambda: len(heard) >= 4)
    reply, lost, _, about_photo = heard
    assert (reply.text, reply.mentioned, [one.text for one in reply.quoted]) == ("Why?", True, ["Final"])
    assert (lost.text, lost.mentioned, lost.quoted) == ("And this?", False, ())
    assert await matrix.fetch(about_photo.attachments[0]) == picture("a.jpg", 6, 4).data


async def test_a_reply_brings_no_file_of_someone_whose_words_are_hidden(state, synapse, nursery):
    synapse.config["matrix"]["contextVisibility"] = "allowlist"
    heard = await listening(nursery, adapter_for(state, synapse.config))
    photo = await synapse.say("room", "", sender="bob", mention=False, files=[picture("a.jpg", 6, 4)])
    for sender in ("ann", "bob"):
        await synapse.say("room", "What is it?", sender=sender, reply_to=photo)
    await until(lambda: len(heard) == 3)
    assert [len(one.attachments) for one in heard] == [1, 0, 1]


async def test_two_gateways_bots_do_not_answer_each_other(state, synapse):
    synapse.config["matrix"] |= {"requireMention": False, "groupPolicy": "open"}
    second = SimpleNamespace(
        config={"matrix": synapse.config["matrix"] | {"accessToken": synapse.token("robot")}}
    )
    room = quote(synapse.room("room"))
    synapse.call("robot", "POST", f"/join/{room}")

    def said():
        page = synapse.call("ann", "GET", f"/rooms/{room}/messages?dir=b&limit=100")
        return [one["content"]["body"] for one in page["chunk"] if one["type"] == "m.room.message"]

    async with (
        serving(state, synapse, "Hi") as one,
        serving(state.with_name("second"), second, "Hi") as other,
    ):
        for count in (1, 2):  # Each bot hears the other's first answer before the second greeting.
            await synapse.say("room", "Hello", mention=False)
            await until(lambda count=count: said().count("Hi") >= 2 * count)
    assert len(one.backend.requests) == len(other.backend.requests) == 2


async def test_a_thread_tells_its_start_and_an_edit_stays_in_it(synapse, matrix, nursery):
    heard = await listening(nursery, matrix)
    root = await synapse.say("room", "The start", sender="bob")
    ids = [await synapse.say("room", word, thread=root) for word in ("one", "two", "three", "later")]
    await synapse.edit("room", ids[1], "2")
    await until(lambda: len(heard) == 6)
    three, edit = heard[3], heard[5]
    earlier = [(one.kind, one.text) for one in await matrix.earlier(three, 1)]
    assert earlier == [("thread_start", "The start"), ("history", "2")] and three.quoted == ()
    assert [one.text for one in await matrix.earlier(three, 0)] == ["The start"]
    assert (edit.edited, edit.id, edit.text, edit.route.thread) == (True, ids[1], "2", root)


async def test_a_user_is_written_to_in_one_private_room_and_an_alias_is_resolved(state, synapse, matrix):
    eve, room = synapse.people["eve"], synapse.room("room")
    synapse.call("eve", "POST", f"/join/{quote(room)}")
    first = await matrix.post(outgoing(f"user:{eve}", "k1", text="Private"))
    assert await adapter_for(state, synapse.config).post(outgoing(eve, "k1", text="Private")) == first
    [private] = set(synapse.call("bot", "GET", "/joined_rooms")["joined_rooms"]) - {room}
    synapse.use_room("eve", private)
    synapse.call("bot", "POST", f"/rooms/{quote(private)}/invite", user_id=synapse.people["bob"])
    await matrix.post(outgoing(eve, "k2", text="Not for Bob"))
    assert await synapse.replies("eve") == ["Private"]

    alias = synapse.bot.replace("@", "#")
    with pytest.raises(DeliveryError, match="No Matrix room has the alias") as refused:
        await matrix.post(outgoing(alias, "k3", text="Lost"))
    synapse.call("ann", "PUT", f"/directory/room/{quote(alias)}", room_id=room)
    await matrix.post(outgoing(f"matrix:channel:{alias}", "k4", text="For all"))
    assert refused.value.kind == "permanent" and await synapse.replies("room") == ["For all"]


async def test_the_largest_parts_can_be_edited_until_they_are_deleted(synapse, matrix):
    room = synapse.room("ann")
    sent = await matrix.post(outgoing(room, "k", text="…"))
    table = "|a" * 100 + "|\n" + "|-" * 100 + "|\n" + ("|" * 101 + "\n") * 33
    assert len(table) < matrix.max_chars and not matrix.fits(table)
    for part in ("A", "B", "A", *matrix.split("&" + "\x01" * 3999)):
        await matrix.edit(sent, outgoing(room, "k", text=part))
    [message] = await synapse.shown("ann")
    assert message.earlier_texts[:4] == ["…", "A", "B", "A"]
    for _ in range(2):
        await matrix.delete(Route("matrix", room), sent)
    with pytest.raises(DeliveryError, match="deleted") as refused:
        await matrix.edit(sent, outgoing(room, "k", text="Unseen"))
    assert refused.value.kind == "permanent" and await synapse.shown("ann") == []


async def test_a_voice_note_is_sent_once_and_is_marked_as_a_bots(synapse, matrix):
    note = Attachment(kind="voice", name="hi @room.ogg", media_type="audio/ogg", data=b"OggS")
    for _ in range(2):
        await matrix.post(outgoing(synapse.room("ann"), "k", file=note))
    [sent] = await synapse.events("ann")
    message = events.read(sent)
    assert (message.file.kind, message.text, message.from_bot) == ("voice", "", True)
    assert "@room" not in json.dumps(sent) and await matrix.fetch(message.file) == b"OggS"


async def test_a_file_that_is_gone_or_too_large_is_not_tried_again(synapse, matrix):
    matrix.media_max_bytes = 100
    stored = [synapse.upload(File("a", "text/plain", b"x" * size))["url"] for size in (101, 100_000)]
    for ref in (*stored, "mxc://localhost/gone", "mxc://../config", "https://localhost/a"):
        with pytest.raises(DeliveryError) as refused:
            await matrix.fetch(Attachment(ref=ref))
        assert refused.value.kind == "permanent"


async def test_an_old_servers_download_is_followed_without_the_token(state, http_server):
    with ModelServer() as store:
        store.answers_every_method, store.answer = True, lambda *_: (200, {}, b"bytes")
        moved = (307, {"location": store.url}, {})
        http_server.answer = lambda path, *_: (
            moved if path.startswith("/_matrix/media/v3/") else (404, {}, {})
        )
        assert await adapter_on(state, http_server).fetch(Attachment(ref="mxc://x.org/abc")) == b"bytes"
    [(_, headers, _)] = store.heads
    assert "authorization" not in headers


@pytest.mark.parametrize(
    ("given", "read"),
    [
        (
            event({"msgtype": "m.image", "body": "Look", "filename": "a.png", "url": "mxc://x/a"}),
            ("Look", "a.png"),
        ),
        (
            event({"msgtype": "m.image", "body": "a.png", "url": "mxc://x/a", "info": {"size": "9"}}),
            ("", "a.png"),
        ),
        (
            event({"msgtype": "m.location", "body": "Home", "geo_uri": "geo:1,2"}),
            ("[Location: geo:1,2] Home", None),
        ),
        (event({"body": "A cat", "url": "mxc://x/a"}, "m.sticker"), ("[Sticker: A cat]", None)),
        (event({"org.matrix.msc1767.text": "Tea?\n1. Yes"}, events.POLLS[1]), ("[Poll: Tea?\n1. Yes]", None)),
        (event(text("> <@a:x> typed by hand\n\nok")), ("> <@a:x> typed by hand\n\nok", None)),
        (event(text(7)), None),
        (event(text("* new", **{"m.relates_to": {"rel_type": "m.replace"}})), None),
        (event({}), None),
    ],
)
def test_captions_are_kept_and_other_messages_become_text(given, read):
    message = events.read(given)
    assert (message and (message.text, message.file and message.file.name)) == read


@pytest.mark.parametrize(
    "start", ["@bot:x", "@bot:x:", "Claw:", "Claw", "[Claw](https://matrix.to/#/@bot:x)"]
)
def test_no_form_of_mention_hides_a_command(start):
    assert events.without_mention(f"{start} /new", "@bot:x", "Claw") == "/new"


def test_a_longer_id_is_not_the_bots():
    assert events.names("ask @bot:x.", "@bot:x") and not events.names("ask @bot:x.org", "@bot:x")
