"""Rewinding, forking, erasing a person, and jobs that are added at each start."""

import itertools
import shutil
from contextlib import closing

import apsw
import pytest
import trio
from msgspec.structs import replace

from actors import (
    AgentSpec,
    Completion,
    Conflict,
    DeliveryError,
    Erasure,
    Inbound,
    Job,
    NotFound,
    Origin,
    Peer,
    Refused,
    Route,
    Routing,
    SessionFilter,
    SessionPolicy,
    StoreView,
    ToolContext,
    Unavailable,
    tool,
)
from actors.agent.turn.compaction import SUMMARISE
from actors.store import archives, entries
from actors.store.writer import Writer
from tests.support.chat import Chat
from tests.support.rig import (
    HOUR,
    Rig,
    StrictBackend,
    ask,
    call,
    echo,
    hang,
    lines,
    say,
    settle,
    tell,
    text_in,
)

ANN, SECRET = "ann7391", "zqxjsecret"
ANNS = f"agent:main:chat:direct:{ANN}"


@tool(needs_approval=True)
async def refund(reason: str) -> str:
    return "refunded"


async def test_a_rewind_stops_the_work_and_keeps_the_earlier_generation_across_a_kill(autojump_clock, rig):
    rig.script(echo, echo, hang, echo)
    async with rig.crashing() as host:
        await ask(host, "one")
        old = (await ask(host, "two")).session_id
        run, session = await say(host, "three"), host.session("chat")
        await settle()
        for seq, expected in ((6, None), (-1, None), ("2", None), (2, "another")):
            with pytest.raises(Refused):
                await session.rewind(seq, expected_session_id=expected)
        assert (await run.status()).status == "running"
        assert (await session.rewind(2, expected_session_id=old)).preview == "re: one"
        assert (await run.result()).status == "cancelled"
    async with rig.open() as host:
        await ask(host, "four")
        assert await lines(host) == ["user: one", "assistant: re: one", "user: four", "assistant: re: four"]
        assert "two" not in text_in(rig.backend.requests[-1])
        assert len(await lines(host, session_id=old)) == 5
        assert [hit.session_id != old for _, hit in await host.search("one")] == [True, True]
        await host.session("chat").rewind(0)
        assert await lines(host) == []
        with pytest.raises(NotFound):
            await host.session("nobody").rewind(0)


async def test_a_cut_inside_a_call_closes_it_and_a_rewind_cancels_its_approval(autojump_clock, rig):
    rig.spec = {"tools": [refund]}
    rig.script(call("refund", '{"reason": "late"}'), echo)
    async with rig.open() as host:
        await say(host, "refund")
        await settle()
        await host.session("chat").fork("copy")
        assert len(await host.waits()) == 1
        await host.session("chat").rewind(2)
        assert await host.waits() == []
        for key in ("chat", "copy"):
            assert "cut before this call returned" in (await lines(host, key))[2]
            assert (await ask(host, "next", key)).text == "re: next"


async def test_a_cut_has_the_summary_and_the_boundary_of_its_own_time(autojump_clock, rig):
    names = iter(["SUM-A", "SUM-B"])
    rig.script(lambda request: next(names) if request.system.startswith(SUMMARISE) else "ok")

    async def seen(host, key):
        await ask(host, "now", key)
        sent = text_in(rig.backend.requests[-1])
        return [word for word in ("SUM-A", "SUM-B", "first", "second", "third") if word in sent]

    async with rig.open() as host:
        cuts = []
        for text in ("first " * 50, "second " * 50, "/compact", "third " * 50, "/compact"):
            await ask(host, text)
            cuts.append((await host.session("chat").row()).last_seq)
        expected = [["first"], ["first", "second"], ["SUM-A", "second"], ["SUM-A", "second", "third"]]
        for seq, words in zip(cuts, [*expected, ["SUM-B", "third"]], strict=True):
            await host.session("chat").fork(f"at-{seq}", seq)
            assert await seen(host, f"at-{seq}") == words
        await host.session("chat").rewind(cuts[2])
        assert await seen(host, "chat") == expected[2]


async def test_a_cut_keeps_signed_blocks_and_drops_the_backends_own_session(autojump_clock, rig):
    class Resuming(StrictBackend):
        async def complete(self, request, stream):
            await super().complete(request, stream)
            await stream.resumable("theirs")
            return Completion("ok", signed=({"signature": "s"},))

    rig.backend = Resuming(echo)
    async with rig.open() as host:
        await ask(host, "one")
        await ask(host, "two")
        assert rig.backend.requests[-1].resume == "theirs"
        await host.session("chat").fork("copy")
        await host.session("chat").rewind(2)
        for key in ("chat", "copy"):
            await ask(host, "three", key)
            assert not rig.backend.requests[-1].resume and rig.backend.requests[-1].messages[1].signed


async def test_a_cut_goes_to_the_agent_that_had_the_conversation_then(autojump_clock, rig):
    async def to_billing(ctx: ToolContext):
        await ctx.handoff("billing")

    async def to_triage(ctx: ToolContext):
        await ctx.handoff("triage")

    agents = [
        AgentSpec("triage", StrictBackend(call("to_billing"), "triage"), tools=[to_billing]),
        AgentSpec("billing", StrictBackend("billing", call("to_triage"), "billing"), tools=[to_triage]),
    ]
    async with rig.open(agents) as host:
        for text in ("one", "two"):
            await ask(host, text, "agent:triage:c")
        for seq, agent in ((2, "triage"), (3, "billing"), (6, "billing"), (7, "triage")):
            fork = await host.session("c", "triage").fork(f"at-{seq}", seq)
            assert (await ask(host, "who", fork.address.key)).text == agent


async def test_a_fork_is_a_session_of_its_own_and_never_overwrites_one(autojump_clock, rig):
    async with rig.crashing() as host:
        await ask(host, "one")
        source = host.session("chat")
        fork = await source.fork("copy")
        for key, error in (("copy", Conflict), ("chat", Conflict), ("agent:other:x", Refused), ("", Refused)):
            with pytest.raises(error):
                await source.fork(key)
        with pytest.raises(NotFound):
            await host.session("nobody").fork("new")
        assert await host.session("new").row() is None
        await source.delete()
    async with rig.open() as host:
        await ask(host, "two", "copy")
        assert (await lines(host, "copy"))[::2] == ["user: one", "user: two"]
        assert {hit.key for _, hit in await host.search("one")} == {fork.address.key}


async def test_a_fork_whose_source_goes_meanwhile_is_refused_whole(autojump_clock, rig, monkeypatch):
    async with rig.open() as host:
        await ask(host, "one")
        with closing(apsw.Connection(str(host.store_path("main")))) as db:
            stale = entries.cut(db, "agent:main:chat", None)
        await host.session("chat").delete()
        monkeypatch.setattr(entries, "cut", lambda db, key, seq: stale)
        with pytest.raises(NotFound):
            await host.session("chat").fork("copy")
        assert await host.session("copy").row() is None


async def test_a_fork_is_no_more_private_than_its_source_and_replies_to_no_chat(
    autojump_clock, rig, tmp_path
):
    (tmp_path / "MEMORY.md").write_text("the owner's notes")
    rig.spec = {"workspace": tmp_path}
    async with rig.open() as host:
        for name, inbound in (
            ("a", Inbound.direct("chat", ANN, "hi")),
            ("b", Inbound.group("chat", "g", ANN, "hi")),
        ):
            source = host.session((await tell(host, inbound)).key)
            row = await (await source.fork(name)).row()
            assert row.route is None and row.senders == (await source.row()).senders
            await ask(host, "hello", name)
            assert ("the owner's notes" in rig.backend.requests[-1].system) == (name == "a")


async def test_an_incognito_thread_rewinds_in_memory_and_is_never_forked(autojump_clock, rig):
    async with rig.open() as host:
        await ask(host, "stored")
        thread = await host.create_incognito()
        await ask(host, SECRET, thread.address.key)
        await thread.rewind(1)
        assert await lines(host, thread.address.key) == [f"user: {SECRET}"]
        for source, key in ((thread, "copy"), (host.session("chat"), "dashboard:incognito-x")):
            with pytest.raises(Refused, match="incognito"):
                await source.fork(key)
        assert (await host.erase(keys=[thread.address.key])).sessions == (thread.address,)
    assert files_with(rig.state, SECRET) == []


def files_with(folder, *words):
    """Closing a file drops this process's locks on it, which is harmless while no other process has it open."""

    def content(path):
        return archives.zstd.decompress(path.read_bytes()) if path.suffix == ".zst" else path.read_bytes()

    files = [path for path in folder.rglob("*") if path.is_file()]
    return [(path.name, word) for path in files for word in words if word.encode() in content(path)]


async def research(ctx: ToolContext) -> str:
    return (await ctx.spawn(f"study {SECRET}", agent="helper")).status


@tool(safe_to_repeat=True)
async def order(ctx: ToolContext) -> str:
    await ctx.step("note", lambda: SECRET)
    return await ctx.wait_for("parcel")


def shop(rig):
    def answer(request):
        last = request.messages[-1]
        return call(last.text) if last.text in ("research", "order") else f"re: {last.text}"

    chat = Chat()
    chat.before = lambda route, text: route.to != "bob" and DeliveryError("Blocked.", "permanent")
    rig.options |= {
        "channels": [chat],
        "policy": SessionPolicy(notify_on_create=True),
        "routing": Routing(default_agent="main", identity_links={"bobby": ["chat:bob"]}),
    }
    return [
        AgentSpec("main", StrictBackend(answer), tools=[research, order], spawn_agents=["helper"]),
        AgentSpec("helper", StrictBackend(echo)),
    ]


async def fill(host):
    """Ann leaves her words in every kind of place. Her chat's id is not her own, as on Matrix."""
    room = Route("chat", f"room-of-{ANN}")

    def from_ann(text, **more):
        return Inbound.direct("chat", ANN, text, route=room, context={"note": SECRET}, **more)

    await tell(host, from_ann(f"deleted {SECRET}"))
    await host.session(ANNS).delete()
    await tell(host, from_ann(f"{SECRET} " * 2000, notify="main"))
    await host.session(ANNS).reset()
    await tell(host, from_ann(f"also {SECRET}", agent="helper"))
    await tell(host, replace(from_ann(SECRET), origin=Origin("chat", Peer("direct", ANN), thread_id="t")))
    await tell(host, from_ann(f"again {SECRET}"))
    fork = await host.session(ANNS).fork(f"fork-of-{ANN}")
    await ask(host, "research", fork.address.key)
    await trio.sleep(5)
    await fork.fork("fork-of-fork")
    await fork.delete()
    job = await host.schedule("main").add(Job(message=f"remind {SECRET}", every_ms=10**9, route=room))
    await host.schedule("main").run_now(job.id)
    await host.send(from_ann("order"))
    await host.session(ANNS).notify(SECRET)
    await tell(host, Inbound.direct("chat", "bob", "bob's words"))
    await host.schedule("main").add(Job(id="bobs", message="hi", every_ms=10**9, route=Route("chat", "bob")))
    await settle()
    assert len(await host.waits()) == 1 and await host.deliveries("main")
    assert {agent for agent, _ in await host.search(SECRET)} == {"main", "helper"}


async def check_only_bob_is_left(host):
    assert files_with(host.state_dir, SECRET, SECRET[2:], ANN) == []
    page = await host.sessions(SessionFilter(archived=None))
    assert page.total == 1
    assert [job.id for job in await host.schedule("main").jobs()] == ["bobs"]
    assert len(await host.search("words")) == 2


async def test_erasing_leaves_a_persons_words_and_id_in_no_file(autojump_clock, rig):
    async with rig.open(shop(rig)) as host:
        await fill(host)
        with closing(apsw.Connection(str(host.store_path("main")))) as db:
            damaged = f'{{"route":{{"channel":"chat","to":"{ANN}"}},"message":"{SECRET}'
            db.execute("INSERT INTO jobs VALUES ('damaged', NULL, ?)", [damaged])
        report = await host.erase("chat", ANN)
        assert (len(report.sessions), report.archive_files, report.jobs) == (6, 2, 1)
        assert report.shared == report.unchecked == ()
        await check_only_bob_is_left(host)
        assert await host.erase("chat", ANN) == Erasure()
        assert (await tell(host, Inbound.direct("chat", ANN, "anew"))).seq == 2
    assert StoreView(rig.state, "main").damage() is None


async def test_an_erasure_that_is_killed_at_any_write_is_finished_by_a_repeat(
    autojump_clock, tmp_path, monkeypatch
):
    transact, filled = Writer._transact, Rig(tmp_path / "filled")
    async with filled.open(shop(filled)) as host:
        await fill(host)
    for writes in itertools.count():
        rig, left = Rig(tmp_path / str(writes)), iter(range(writes))
        shutil.copytree(filled.state, rig.state)
        with trio.CancelScope() as kill, monkeypatch.context() as patch:

            async def dying(*args, kill=kill, left=left, **more):
                if next(left, None) is None:
                    kill.cancel()
                    await trio.sleep_forever()
                return await transact(*args, **more)

            async with rig.open(shop(rig)) as host:
                patch.setattr(Writer, "_transact", dying)
                await host.erase("chat", ANN)
                patch.undo()
        if not kill.cancelled_caught:
            break
        async with rig.open(shop(rig)) as host:
            await host.erase("chat", ANN)
            await check_only_bob_is_left(host)
    assert writes > 10


@pytest.mark.parametrize("scope", ["per-peer", "per-channel-peer", "per-account-channel-peer"])
async def test_erasing_takes_linked_ids_and_older_keys_and_nobody_else(autojump_clock, rig, scope):
    async def write(host, *senders):
        return {(await tell(host, Inbound.direct(*sender, "hi"))).key for sender in senders}

    async with rig.open(routing=Routing(dm_scope=scope)) as host:
        hers = await write(host, ("telegram", "42"), ("matrix", "@Ann:x"))
    links = {"Ann": ["telegram:42", "matrix:@Ann:x", "+155"], "bob": ["telegram:7"]}
    async with rig.open(routing=Routing(dm_scope=scope, identity_links=links)) as host:
        hers |= await write(host, ("telegram", "42"), ("signal", "+155"))
        await write(host, ("telegram", "421"), ("telegram", "7"), ("telegram", "ann"), ("discord", "ann"))
        assert (await host.erase("telegram", "bob")).sessions == ()
        report = await host.erase("signal", "+155")
        assert {address.key for address in report.sessions} == hers and report.shared == ()


async def test_shared_sessions_are_reported_and_erased_only_by_key(autojump_clock, rig):
    async with rig.open(routing=Routing(dm_scope="per-peer")) as host:
        for inbound in (
            *(Inbound.direct("chat", peer, SECRET, session="main") for peer in ("bob", "cy", ANN, "di")),
            *(Inbound.direct(channel, ANN, SECRET) for channel in ("chat", "mail")),
            *(Inbound.group("chat", group, ANN, SECRET, sender_name="Ann") for group in ("live", "gone")),
            Inbound.group("chat", "without", "bob", "hi"),
            Inbound.group("mail", "namesake", ANN, "hi"),
        ):
            await tell(host, inbound)
        await host.session("chat:group:gone").delete()
        report = await host.erase("chat", ANN)
        keys = [address.key for address in report.shared]
        assert [key.removeprefix("agent:main:") for key in keys] == [
            "chat:group:gone",
            "chat:group:live",
            f"direct:{ANN}",
            "main",
        ]
        assert report.sessions == () and len(await lines(host, "main")) >= 8
        await host.erase(keys=keys)
        assert files_with(rig.state, SECRET) == []
        assert len(await lines(host, "chat:group:without")) == 2


async def test_a_key_that_was_once_a_forks_is_not_erased_from_its_next_user(autojump_clock, rig):
    async with rig.open() as host:
        await tell(host, Inbound.direct("chat", ANN, SECRET))
        await (await host.session(ANNS).fork("draft")).delete()
        run = await say(host, "mine", "draft")
        await run.result()
        assert (await host.erase("chat", ANN)).archive_files == 1
        assert (await run.status()).text == "re: mine"


async def test_a_reply_that_is_being_retried_is_not_sent_after_an_erasure(autojump_clock, rig):
    chat = Chat()
    chat.before = lambda route, text: DeliveryError("Down.", "not-sent")
    async with rig.open(channels=[chat]) as host:
        await tell(host, Inbound.direct("chat", ANN, SECRET))
        await settle()
        await host.erase("chat", ANN)
        chat.before = lambda route, text: None
        await trio.sleep(60)
        assert chat.arrived == []


async def test_an_erasure_says_what_it_could_not_clean(autojump_clock, rig):
    async with rig.open([AgentSpec("retired", rig.backend)]) as host:
        await ask(host, "hi")
    async with rig.open() as host:
        for arguments in ({}, {"channel": "chat"}, {"keys": "chat"}, {"channel": "chat", "peer": " "}):
            with pytest.raises(Refused):
                await host.erase(**arguments)
        await ask(host, "hi")
        [file] = await host.session("chat").delete()
        file.write_bytes(b"damaged")
        await tell(host, Inbound.direct("chat", ANN, SECRET))
        with closing(apsw.Connection(str(host.store_path("main")))) as reader:
            reader.execute("BEGIN; SELECT count(*) FROM entries").fetchall()
            with pytest.raises(Unavailable, match="not finished"):
                await host.erase("chat", ANN)
        first, second = (await host.erase("chat", ANN)).unchecked
        assert file.name in first and "retired" in second


async def test_a_job_with_an_id_may_be_added_at_each_start(autojump_clock, rig):
    hourly = Job(id="nightly", message="report", every_ms=HOUR * 1000)
    once = Job(id="once", message="welcome", at=rig.clock() + 1000)
    for _ in range(4):
        async with rig.open() as host:
            await host.schedule("main").add(once)
            stored = await host.schedule("main").add(hourly)
            await trio.sleep(0.4 * HOUR)
    async with rig.open() as host:
        schedule = host.schedule("main")
        assert [len(await schedule.runs(job.id)) for job in await schedule.jobs()] == [1, 1]
        changed = await schedule.add(replace(hourly, message="new"))
        assert changed == replace(stored, message="new", updated_at=rig.clock())
        assert (await schedule.add(replace(hourly, every_ms=5000))).next_at == rig.clock() + 5000
        for wrong in (
            *(replace(hourly, id=id) for id in ("Nightly", "a:b", "direct", "x" * 65)),
            replace(hourly, at=1),
        ):
            with pytest.raises(Refused):
                await schedule.add(wrong)
        assert (await schedule.jobs())[0].every_ms == 5000
        for _ in range(2):
            await schedule.add(replace(hourly, id=""))
        assert len(await schedule.jobs()) == 4
