"""What a client can do with one message: go back to it, fork at it, and fetch its files."""

import base64
import hashlib
import json

import pytest

from actors import Inbound, Quoted
from gateway.access.scopes import READ
from gateway.protocol.frames import RpcError
from tests.support.page import PNG
from tests.support.rig import call, echo, tell
from tests.support.served import serve, transcript, turn


def attached(name, data, **more):
    return {"fileName": name, "content": base64.b64encode(data).decode(), **more}


async def messages(client, key):
    return (await client.call("chat.history", sessionKey=key))["messages"]


async def ids(client, key):
    return [message["__openclaw"]["id"] for message in await messages(client, key)]


async def download(client, key, file, **more):
    part = await client.call("artifacts.download", sessionKey=key, artifactId=file["artifactId"], **more)
    return base64.b64decode(part["data"]), part.get("nextOffset")


@pytest.mark.parametrize("incognito", [False, True])
async def test_a_rewind_gives_the_message_back_and_a_repeat_cuts_nothing_more(state, incognito):
    async with serve(state) as served, served.connect() as client:
        key = (await client.call("sessions.create", incognito=incognito))["key"]
        picture = attached("a.png", PNG, mimeType="image/png")
        await turn(client, key, "one")
        await turn(client, key, "two", attachments=[picture])
        second = (await ids(client, key))[2]
        assert await client.call("sessions.rewind", sessionKey=key, entryId=second) == {
            "editorText": "two",
            "editorAttachments": [{"mimeType": "image/png", "data": picture["content"]}],
        }
        await turn(client, key, "three")
        for method in ("sessions.rewind", "sessions.fork"):
            with pytest.raises(RpcError, match=r"was reset|incognito"):
                await client.call(method, sessionKey=key, entryId=second)
        assert await transcript(client, key) == [
            "user: one",
            "assistant: re: one",
            "user: three",
            "assistant: re: three",
        ]


async def test_a_fork_cuts_before_a_message_or_after_a_reply_and_is_made_once(state):
    async with serve(state) as served, served.connect() as client:
        await turn(client, "a", "one")
        await turn(client, "a", "two")
        _, reply, second, last = await ids(client, "a")
        for entry_id in (reply, second):
            wanted = {"sessionKey": "a", "entryId": entry_id, "idempotencyKey": "k"}
            made = await client.call("sessions.fork", **wanted)
            assert await client.call("sessions.fork", **wanted) == made
            assert await transcript(client, made["sessionKey"]) == ["user: one", "assistant: re: one"]
        rows = (await client.call("sessions.list"))["sessions"]
        assert sorted(row.get("forkedFrom", "") for row in rows) == ["", "agent:main:a", "agent:main:a"]
        for wrong in ("", "x:1", last + "0", last[:-1] + "0"):
            with pytest.raises(RpcError, match="no such"):
                await client.call("sessions.fork", sessionKey="a", entryId=wrong)


@pytest.mark.parametrize("incognito", [False, True])
async def test_each_file_of_a_message_is_fetched_in_parts_and_only_through_its_session(state, incognito):
    async with serve(state) as served, served.connect() as client:
        key = (await client.call("sessions.create", incognito=incognito))["key"]
        await turn(client, "other", "hi")
        for run in ("first", "again"):
            await turn(
                client, key, run, attachments=[attached("a.txt", b"12345"), attached("a.txt", b"other")]
            )
        one, two = [one for one in await messages(client, key) if one["role"] == "user"][-1]["attachments"]
        assert await download(client, key, one, maxBytes=3) == (b"123", 3)
        assert await download(client, key, one, offset=3) == (b"45", None)
        assert await download(client, key, one, offset=1 << 40) == (b"", None)
        assert await download(client, key, two) == (b"other", None)
        with pytest.raises(RpcError, match="no such session id"):
            await download(client, "other", one)
        with pytest.raises(RpcError, match="no such file"):
            await download(client, key, {"artifactId": one["artifactId"] + "7"})


async def test_a_reply_keeps_its_files_through_a_change_a_restart_and_a_fork(state):
    text = "Here.\nMEDIA:report.csv\nMEDIA:../outside\nMEDIA:missing"
    (state / "workspace").mkdir(parents=True)
    (state / "workspace/report.csv").write_text("a,b")
    (state / "outside").write_text("secret")
    async with serve(state, None, text, echo) as served, served.connect() as client:
        assert await turn(client, "a", "send it") == text
        assert await turn(client, "a", "thanks") == "re: thanks"
    (state / "workspace/report.csv").unlink()
    async with serve(state) as served, served.connect() as client, served.connect(scopes=[READ]) as reader:
        fork = await client.call("sessions.fork", sessionKey="a", entryId=(await ids(client, "a"))[1])
        await client.call("sessions.delete", key="a")
        [file] = (await messages(reader, fork["sessionKey"]))[1]["attachments"]
        assert await download(reader, fork["sessionKey"], file) == (b"a,b", None)


async def test_a_chats_message_names_its_source_and_cannot_read_a_clients_files(state):
    (state / "workspace").mkdir(parents=True)
    (state / "workspace/report.csv").write_text("quokka")
    path = f"/attachments/{hashlib.sha256(b'quokka').hexdigest()[:12]}/report.csv"
    steps = ("MEDIA:report.csv", call("read", json.dumps({"path": path})), echo)
    async with serve(state, {"session": {"dmScope": "main"}}, *steps) as served, served.connect() as client:
        await turn(client, "main", "send it")
        assert "MEDIA:<path" in served.backend.requests[0].system
        for text in ("read it", "/status"):
            await tell(served.host, Inbound.direct("chat", "ann", text))
        page = await client.call("chat.history", sessionKey="main", sideNotes=True)
        assert "another person's" in str(page) and "quokka" not in str(page)
        own, hers = [one for one in page["messages"] if one["role"] == "user"]
        assert "source" not in own and "chat:ann" in hers["source"]
        assert page["sideNotes"][0]["message"]["source"] == hers["source"]


async def test_a_message_comes_with_what_it_quotes(state):
    async with serve(state) as served, served.connect() as client:
        quoted = (Quoted("reply", "Lunch at one?", "Ann"),)
        await (await served.host.send(Inbound.to("a", "Yes", quoted=quoted))).result()
        quote = {"kind": "reply", "text": "Lunch at one?", "senderLabel": "Ann"}
        assert (await messages(client, "a"))[0]["quotes"] == [quote]
