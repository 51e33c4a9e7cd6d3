"""What a transcript does not show is kept beside it, and reading a session changes nothing."""

import apsw
import trio

from actors import Image, Inbound, Routing
from actors.store import side_notes
from tests.support.rig import DAY, ask, echo, hang, lines, queue, say, settle, tell, text_in
from tests.support.stores import is_on_disk

PICTURE = Image("image/png", b"png")


async def notes(session, **page):
    found = (await session.history(side_notes=True, **page)).side_notes
    return [(note.after, note.kind, note.status, note.text) for note in found]


async def test_cancelled_dropped_and_stopped_messages_outlive_a_kill_unseen_by_the_model(autojump_clock, rig):
    rig.options["policy"] = queue("followup", cap=2, drop="new")
    rig.script(hang)
    async with rig.crashing() as host:
        await say(host, "running")
        cancelled = await say(host, "quokka 1", images=(PICTURE,))
        await say(host, "quokka 2")
        await say(host, "quokka 3", id="dropped")
        await say(host, "quokka 3", id="dropped")
        await host.session("chat").stop(cancelled.id)
        await host.session("chat").stop()
    rig.script(echo)
    async with rig.open() as host:
        session = host.session("chat")
        assert await notes(session) == [
            (1, "message", "dropped", "quokka 3"),
            (1, "message", "cancelled", "quokka 1"),
            (1, "message", "cancelled", "quokka 2"),
            (1, "stop", "cancelled", ""),
        ]
        dropped, first, *_ = (await session.history(side_notes=True)).side_notes
        assert "queue is full" in dropped.result and first.images == (PICTURE,)
        await ask(host, "next")
        assert "quokka" not in text_in(rig.backend.requests[-1])
        assert len(await notes(session)) == 4


async def test_what_ends_while_a_reply_streams_follows_that_reply(autojump_clock, rig):
    rig.script("a long and slow reply")
    rig.backend.pace_s = 10
    async with rig.open() as host:
        await say(host, "go")
        await trio.sleep(15)
        await ask(host, "/status")
        await say(host, "queued")
        assert await notes(host.session("chat")) == [(2, "command", "answered", "/status")]
        await ask(host, "/stop")
        assert [(after, text) for after, _, _, text in await notes(host.session("chat"))] == [
            (2, "/status"),
            (2, "queued"),
            (2, "/stop"),
        ]


async def test_each_note_is_on_one_page_and_a_page_before_a_seq_stays_in_place(autojump_clock, rig):
    async with rig.open() as host:
        session = host.session("chat")
        await session.create()
        await ask(host, "/help")
        assert await notes(session) == [(0, "command", "answered", "/help")]
        for text in ("a", "/status", "b", "/compact now"):
            await ask(host, text)
        assert [note[3] for note in await notes(session, before=3)] == ["/help", "/status"]
        assert [note[3] for note in await notes(session, before=99, limit=len(await lines(host)) - 2)] == [
            "/compact now"
        ]
        assert [entry.seq for entry in (await session.history(before=4, limit=2)).entries] == [2, 3]
        assert await notes(session, before=1) == []


async def test_notes_go_along_with_a_copy_of_the_history_and_are_deleted_with_it(autojump_clock, rig):
    async with rig.open() as host:
        session = host.session("chat")
        for text in ("a", "/status", "b", "/help"):
            await ask(host, text)
        fork = await session.fork("fork", 2)
        assert await notes(fork) == [(2, "command", "answered", "/status")]
        rig.script(hang)
        await say(host, "running")
        await say(host, "queued")
        await settle()
        earlier = (await session.row()).session_id
        await ask(host, "/new")
        assert [(after, text) for after, _, _, text in await notes(session)] == [(0, "queued"), (0, "/new")]
        assert (await notes(session, session_id=earlier))[-1] == (5, "stop", "cancelled", "")
        await session.delete()
        await fork.delete()
        path = host.store_path("main")
    assert apsw.Connection(str(path)).execute("SELECT count(*) FROM side_notes").get == 0


async def test_notes_are_bounded_in_number_and_size(autojump_clock, rig):
    rig.options["policy"] = queue("followup", cap=1, drop="new")
    rig.script(hang)
    async with rig.open() as host:
        session = host.session("chat")
        for text in ("running", "queued", *[letter * 1_000_000 for letter in "abcde"]):
            await say(host, text)
        await say(host, "large picture", images=(Image("image/png", bytes(3 << 20)),))
        found = (await session.history(side_notes=True)).side_notes
        assert [note.abridged for note in found] == [True, False, False, False, False, True]
        assert found[0].text == "a" * side_notes.ABRIDGED_CHARS and not found[-1].images


async def test_an_incognito_threads_notes_stay_off_the_disk(autojump_clock, rig):
    async with rig.open() as host:
        session = await host.create_incognito()
        await (await host.send(Inbound.to(session.address.key, "/model quokka"))).result()
        assert await notes(session) == [(0, "command", "answered", "/model quokka")]
        assert not any(b"quokka" in path.read_bytes() for path in rig.state.rglob("*") if path.is_file())


async def test_an_erasure_removes_a_persons_notes_and_reports_those_in_a_group(autojump_clock, rig):
    rig.options["routing"] = Routing(default_agent="main", dm_scope="per-peer")
    async with rig.open() as host:
        await tell(host, Inbound.direct("chat", "bob", "hello"))
        await tell(host, Inbound.direct("chat", "bob", "/model quokka"))
        await tell(host, Inbound.group("chat", "room", "ann", "hello"))
        await tell(host, Inbound.group("chat", "room", "bob", "/status"))
        await trio.sleep(3 * DAY)
        assert [one.key for one in (await host.erase("chat", "bob")).shared] == ["agent:main:chat:group:room"]
    assert not is_on_disk(b"quokka", rig.state)


async def test_resume_brings_back_the_size_of_the_context(autojump_clock, rig):
    async with rig.open() as host:
        await ask(host, "hello")
        before = await host.session("chat").row()
        await ask(host, "/new")
        await ask(host, "/resume 1")
        after = await host.session("chat").row()
        assert after.context_tokens == before.context_tokens > 0 and after.preview == "re: hello"


async def test_marking_a_session_read_or_unread_leaves_its_age(autojump_clock, rig):
    async with rig.open() as host:
        session = host.session("chat")
        await ask(host, "hello")
        before = await session.row()
        await trio.sleep(60)
        for unread in (False, True, True):
            row = await session.patch(unread=unread)
            assert row.updated_at == before.updated_at and (row.replied_at > row.read_at) == unread
        assert await session.row() == row
        assert (await session.patch(unread=False, label="Named")).updated_at > before.updated_at
