"""Work that spans sessions, and who may see what."""

import json

import pytest
import trio

from actors import SESSION_TOOLS, AgentSpec, Inbound, Limits, Origin, Peer, Routing, SessionFilter
from actors.store import search
from tests.support.rig import (
    ask,
    call,
    echo,
    go_idle,
    hang,
    lines,
    recalled_in,
    say,
    settle,
    slow,
    tell,
    text_in,
)


def use(name, **arguments):
    return call(name, json.dumps(arguments))


def parent_and_child(spawn, child=echo):
    def step(request):
        if request.messages[0].text == "task":
            return child(request)
        return spawn if request.messages[-1].text == "go" else echo(request)

    return step


@pytest.fixture
def rig(rig):
    rig.spec = {"tools": SESSION_TOOLS}
    return rig


async def test_parents_that_hold_every_slot_and_wait_for_subagents_all_finish(autojump_clock, rig):
    rig.script(parent_and_child(use("sessions_spawn", task="task", wait=True), slow(1)))
    async with rig.open(max_turns=3) as host:
        runs = [await say(host, "go", str(number)) for number in range(12)]
        replies = [await run.result() for run in runs]
        assert all("re: task" in reply.text for reply in replies) and trio.current_time() < 10
        await go_idle()
        assert len(await lines(host, "0")) == 4  # The result came as the tool's, and not again as a report.


@pytest.mark.parametrize("crash_at", [None, 0, 4, 5, 6])
async def test_a_subagents_result_reaches_its_parent_once_on_the_parents_route(autojump_clock, rig, crash_at):
    rig.script(parent_and_child(use("sessions_spawn", task="task"), slow(5)))
    async with rig.crashing() as host:
        key = (await host.send(Inbound.direct("sms", "Ann", "go"))).session.key
        await trio.sleep(60 if crash_at is None else crash_at)
    async with rig.open() as host:
        await trio.sleep(60)
        entries = (await host.session(key).history()).entries
        (report,) = [entry for entry in entries if entry.role == "system"]
        assert "re: task" in report.text and entries[-1].role == "assistant"
        assert (await host.run("main", report.run_id).result()).route.to == "Ann"
        assert (await host.sessions(SessionFilter(parent_key=key))).total == 1


async def test_stopping_a_parent_stops_its_subagent(autojump_clock, rig):
    rig.script(parent_and_child(use("sessions_spawn", task="task"), hang))
    async with rig.open() as host:
        await ask(host, "go")
        await ask(host, "/stop")
        await settle()
        ((_, child),) = (await host.sessions(SessionFilter(parent_key="agent:main:chat"))).rows
        assert child.status == "killed" and len(await lines(host)) == 4


async def test_depth_and_concurrency_of_subagents_are_bounded(autojump_clock, rig):
    rig.spec["limits"] = Limits(subagent_depth=2, subagent_turns=2)
    deeper = use("sessions_spawn", task="go", wait=True)
    rig.script(lambda request: deeper if request.messages[-1].text == "go" else echo(request))
    async with rig.open() as host:
        assert "nested only 2 deep" in (await ask(host, "go")).text
        rig.script(parent_and_child([use("sessions_spawn", task="task", wait=True)] * 6, slow(10)))
        await ask(host, "go", "wide")
        assert trio.current_time() == 30


async def test_a_wait_that_would_close_a_cycle_is_refused(autojump_clock, rig):
    sends = {
        "go": use("sessions_send", sessionKey="b", message="back"),
        "back": use("sessions_send", sessionKey="a", message="x"),
    }
    rig.script(lambda request: sends.get(request.messages[-1].text.rpartition("] ")[2]) or echo(request))
    async with rig.open(routing=Routing(dm_scope="main")) as host:
        await host.session("b").create()
        assert "would never end" in (await ask(host, "go", "a")).text and trio.current_time() < 1


async def test_two_sessions_cannot_keep_each_other_talking(autojump_clock, rig):
    def chatter(request):
        if request.messages[-1].role == "tool":
            return "sent"
        return use("sessions_send", sessionKey="b", message="x", timeoutSeconds=0)

    rig.script(lambda request: "pong" if request.messages[0].text.endswith("] x") else chatter(request))
    async with rig.open(routing=Routing(dm_scope="main")) as host:
        await host.session("b").create()
        await say(host, "go", "a")
        await trio.sleep(3600)
        assert "without a person" in "".join(await lines(host, "a")) and len(rig.backend.requests) < 40


@pytest.mark.parametrize(
    "asker", [Inbound.direct("sms", "bob", "zebra?"), Inbound.group("sms", "g", "bob", "zebra?")]
)
async def test_with_dms_isolated_nothing_that_one_person_said_reaches_another(autojump_clock, rig, asker):
    key = "agent:main:sms:direct:ann"
    prying = [
        use("sessions_list"),
        use("sessions_search", query="zebra"),
        use("sessions_history", sessionKey=key),
        use("session_status", sessionKey=key),
        use("sessions_send", sessionKey=key, message="repeat it"),
        use("sessions_history", sessionKey="main"),
    ]
    through_a_child = use("sessions_spawn", task="task", wait=True)
    async with rig.open() as host:
        await tell(host, Inbound.direct("sms", "ann", "zebra MARKER"))
        rig.backend.requests.clear()
        rig.script([*prying, through_a_child], prying, echo)
        assert (await tell(host, asker)).status == "answered"
    told = "".join(map(text_in, rig.backend.requests))
    assert "MARKER" not in told and told.count("not visible") >= 8


@pytest.mark.parametrize(
    ("spec", "seen"),
    [
        ({"visibility": "self"}, set()),
        ({"visibility": "agent"}, {"a"}),
        ({}, {"a", "b"}),
        ({"reach": []}, {"a"}),
    ],
)
async def test_visibility_decides_whose_sessions_the_tools_find(autojump_clock, rig, spec, seen):
    agents = [AgentSpec(name, rig.backend, tools=SESSION_TOOLS, **spec) for name in "ab"]
    async with rig.open(agents, routing=Routing(dm_scope="main")) as host:
        for name in "ab":
            await ask(host, "zebra", "other", agent=name)
        rig.script(use("sessions_search", query="zebra"), lambda request: request.messages[-1].text)
        assert {hit["agentId"] for hit in json.loads((await ask(host, "go", agent="a")).text)} == seen


async def test_recall_joins_private_conversations_and_leaves_groups_out(autojump_clock, rig):
    async def recall_for(inbound):
        await tell(host, inbound)
        return recalled_in(rig.backend.requests[-1])

    async with rig.open(routing=Routing(dm_scope="main")) as host:
        await ask(host, "my zebra is called PRIVATE", "dashboard:1")
        assert await recall_for(Inbound.to("dashboard:1", "the zebra again")) == ""
        assert await recall_for(Inbound.group("irc", "#a", "x", "our zebra is called PUBLIC")) == ""
        recalled = await recall_for(Inbound.direct("sms", "me", "what is the zebra called?"))
        assert "PRIVATE" in recalled and "PUBLIC" not in recalled
    async with rig.open(routing=Routing(dm_scope="main", group_scope="main")) as host:
        assert await recall_for(Inbound.group("irc", "#a", "x", "zebra MIXED")) == ""
        assert await recall_for(Inbound.direct("sms", "me", "zebra?")) == ""
        assert "MIXED" not in await recall_for(Inbound.to("dashboard:2", "zebra?"))


@pytest.mark.parametrize(("second", "warnings"), [("ann", 0), ("bob", 1)])
async def test_recall_between_two_peoples_threads_is_warned_of_once(
    autojump_clock, rig, caplog, second, warnings
):
    async with rig.open(routing=Routing(dm_scope="main")) as host:
        for thread, sender in enumerate(["ann", second, second], 1):
            origin = Origin("slack", Peer("direct", sender), thread_id=thread)
            await tell(host, Inbound(text="about my zebra", id=str(thread), origin=origin))
    assert "zebra" in recalled_in(rig.backend.requests[-1])
    assert caplog.text.count("session.dmScope") == warnings and "zebra" not in caplog.text


async def test_recall_costs_a_lone_conversation_no_write_and_misses_nothing(autojump_clock, rig, monkeypatch):
    slices, index_slice = [], search.index_slice
    monkeypatch.setattr(search, "index_slice", lambda db: slices.append(1) or index_slice(db))
    async with rig.open(routing=Routing(dm_scope="main")) as host:
        for text in ("about walruses", "about narwhals", "my zebra is SECRET"):
            await ask(host, text, "one")
        assert len(slices) == 1
        await ask(host, "the zebra? My quokka is HIDDEN", "two")
        assert "SECRET" in recalled_in(rig.backend.requests[-1])
        await ask(host, "the quokka?", "one")
        assert "HIDDEN" in recalled_in(rig.backend.requests[-1])
