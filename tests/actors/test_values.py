"""Nothing unreadable is stored, and what an older release stored so is set aside."""

import math
import random
from contextlib import closing, suppress
from dataclasses import dataclass, field

import apsw
import msgspec
import pytest
import trio
from msgspec.structs import replace

from actors import (
    SESSION_TOOLS,
    AgentSpec,
    Authority,
    Backend,
    Channel,
    Completion,
    DeliveryError,
    Entry,
    Image,
    Inbound,
    Job,
    Limits,
    ModelError,
    Origin,
    Peer,
    Refused,
    Route,
    SessionFilter,
    StoreView,
    ToolCall,
    ToolContext,
    TrioclawError,
    Usage,
    open_host,
    open_loader,
)
from tests.support.chat import Chat
from tests.support.rig import (
    DAY,
    EPOCH_MS,
    HOUR,
    ask,
    call,
    echo,
    hang,
    lines,
    queue,
    say,
    settle,
    slow,
    tell,
)


@pytest.mark.parametrize(
    ("more", "named"),
    [
        ({"route": Route("shop", 12345)}, "route.to"),
        ({"route": Route("shop", "a\ud800")}, "route.to"),
        ({"route": Route("shop", object())}, "route.to"),
        ({"route": Route("shop", "x" * 10_000)}, "route.to"),
        ({"queue_mode": "follow-up"}, "queue_mode"),
        ({"kind": "human"}, "kind"),
        ({"authority": Authority("admin")}, "authority.role"),
        ({"authority": Authority(deny_tools="write")}, "authority.deny_tools"),
        ({"images": (Image("image/png", "text"),)}, "images"),
        ({"timeout_s": math.nan}, "timeout_s"),
        ({"notify": None}, "notify"),
        ({"origin": Origin("shop", Peer("direct", "a"), account_id=7)}, "account"),
    ],
)
async def test_a_bad_field_of_a_message_is_refused_by_its_name(autojump_clock, rig, more, named):
    rig.script(slow(5))
    async with rig.open() as host:
        busy = await say(host, "first")
        with pytest.raises(Refused, match=named):
            await say(host, "hi", **more)
        assert (await busy.result()).text == "re: first"


async def test_numbers_are_taken_where_they_always_were(autojump_clock, rig):
    async with open_host(
        rig.state, [AgentSpec("main", rig.backend)], clock=lambda: EPOCH_MS + 0.5, inline=True
    ) as host:
        assert (await tell(host, Inbound.direct("shop", 17, "hi", sender_name=None))).route.to == "17"
        assert (await host.sessions()).total == 1


@pytest.mark.parametrize(
    ("answer", "named"),
    [
        (Completion("hi", usage=Usage(1, 1, None)), "usage.cached"),
        (Completion(None), "text"),
        (Completion("hi", stop=None), "stop"),
        (Completion("hi", signed=({"block": object()},)), "signed"),
        (Completion(calls=(ToolCall("c", "f", {}),)), "arguments"),
    ],
)
async def test_a_bad_field_from_a_backend_fails_its_turn_by_its_name(autojump_clock, rig, answer, named):
    class Faulty(Backend):
        async def complete(self, request, stream):
            return answer if len(request.messages) == 1 else Completion("fine")

    async with rig.open([AgentSpec("main", Faulty())]) as host:
        assert named in (await ask(host, "hi")).error
        assert (await ask(host, "again")).text == "fine" and (await host.sessions()).total == 1


@pytest.mark.parametrize(
    ("more", "named"),
    [
        ({"at": EPOCH_MS + 1000.5}, "Job.at"),
        ({"every_ms": 1000, "missed": "never"}, "Job.missed"),
        ({"every_ms": 1000, "route": Route("chat", 5)}, "Job.route.to"),
        ({"every_ms": 1000, "notify": "agent:other:main"}, "notify"),
        ({"every_ms": 1000, "notify": "dashboard:incognito-1"}, "incognito"),
    ],
)
async def test_a_job_that_could_not_run_is_refused_when_it_is_added(autojump_clock, rig, more, named):
    async with rig.open() as host:
        with pytest.raises(Refused, match=named):
            await host.schedule("main").add(Job(message="hi", **more))
        assert await host.schedule("main").jobs() == []


async def test_a_bad_policy_is_refused_at_the_start(autojump_clock, rig):
    with pytest.raises(ValueError, match="QueuePolicy"):
        async with rig.open(policy=queue("follow-up")):
            pass


NESTED = {}
for _ in range(2000):
    NESTED = {"in": NESTED}
ODD = [
    None,
    True,
    -1,
    2**70,
    1.5,
    math.nan,
    math.inf,
    "",
    " ",
    "a\0b",
    "\ud800",
    "é" * 9000,
    b"x",
    (),
    ("a", 1),
    {},
]
ODD += [NESTED, (NESTED,), ({"a": "\udfff", 1: b"x"},), object(), "<think>", "/new"]


def spoilt(value, chance):
    """With one field, at any depth, given an odd value."""
    if isinstance(value, tuple) and value and chance.random() < 0.8:
        return (spoilt(value[0], chance), *value[1:])
    if isinstance(value, msgspec.Struct) and chance.random() < 0.9:
        name = chance.choice(value.__struct_fields__)
        return replace(value, **{name: spoilt(getattr(value, name), chance)})
    return chance.choice(ODD)


@pytest.mark.logs_errors
@pytest.mark.parametrize("seed", range(8))
async def test_whatever_is_acknowledged_can_be_loaded_listed_and_sent_to_a_model_again(
    autojump_clock, rig, seed
):
    chance, runs, fair = random.Random(seed), [], False

    def maybe(value):
        return value if fair or chance.random() < 0.5 else spoilt(value, chance)

    async def odd(context: ToolContext):
        with suppress(TrioclawError):
            await context.spawn(maybe("task"), label=maybe("label"))
        return maybe("result")

    class Odd(Backend):
        takes_images = True

        async def complete(self, request, stream):
            msgspec.json.encode(request)
            stream.text(maybe("hi"))
            await stream.resumable(maybe("own"))
            await stream.activity(maybe(Entry("assistant", "so", calls=(call("inner"),), usage=Usage(1, 1))))
            if not fair and chance.random() < 0.2:
                raise ModelError(
                    maybe("No."), maybe("rejected"), retry_after_s=maybe(1), window=maybe(9), code=maybe("x")
                )
            calls = (call("odd"),) if not fair and chance.random() < 0.3 else ()
            return maybe(Completion("hi", calls, Usage(1, 1), signed=({"a": "b"},)))

    def fault(route, text):
        return not fair and DeliveryError(maybe("No."), maybe("permanent"), maybe(1))

    chat, agents = (
        Chat(),
        [AgentSpec("main", Odd(), tools=[odd, *SESSION_TOOLS], limits=Limits(tool_rounds=3))],
    )
    chat.before = fault
    async with rig.crashing(agents, channels=[chat]) as host:
        for number in range(60):
            inbound = Inbound.direct(
                "chat",
                f"p{number % 5}",
                "hello",
                route=Route("chat", "p") if number % 2 else None,
                images=(Image("image/png", b"png"),),
                authority=Authority("owner", ("x",)),
            )
            session = host.session(f"s{number % 3}")
            with suppress(Refused):
                runs.append((await host.send(maybe(inbound))).id)
            with suppress(Refused):
                await host.schedule("main").add(
                    maybe(Job(message="hi", at=host.now() + 9000, route=Route("chat", "p")))
                )
            with suppress(Refused):
                await session.create(label=maybe(f"l{number}"), parent_key=maybe("agent:main:main"))
                await session.patch(label=maybe(None), model=maybe(None))
                await session.notify(maybe("news"), topic=maybe("topic"))
            await trio.sleep(chance.choice([0, 1]))
    fair = True
    assert len(runs) > 20 and StoreView(rig.state, "main").bad_rows() == []
    async with rig.open(agents, channels=[chat]) as host:
        for run_id in runs:
            await host.run("main", run_id).result()
        await trio.sleep(HOUR)
        for _, row in (await host.sessions(SessionFilter(archived=None), limit=1000)).rows:
            msgspec.json.encode(await host.session(row.key).history())
            assert (await ask(host, "again", row.key)).text == "hi"
        msgspec.json.encode([await host.schedule("main").jobs(), await host.deliveries("main")])


def spoil(rig, table, change, where="true"):
    with closing(apsw.Connection(str(StoreView(rig.state, "main").path))) as db:
        db.execute(f"UPDATE {table} SET {change} WHERE {where}")
        assert db.changes()


async def leave_work(rig):
    chat = Chat()
    chat.before = lambda route, text: DeliveryError("Away.", "not-sent")
    async with rig.crashing(channels=[chat]) as host:
        await tell(host, Inbound.direct("chat", "12345", "zebra", session="chat", id="done"))
        await ask(host, "hi", "other")
        for name in ("odd", "sound"):
            await host.schedule("main").add(Job(message=name, name=name, at=EPOCH_MS + DAY * 1000))
        rig.script(hang)
        for text in ("open", "queued"):
            await say(host, text, id=text)
    rig.script(echo)


@pytest.mark.parametrize(
    ("table", "change", "where"),
    [
        ("sessions", "body = json_set(body, '$.route.to', 12345)", "key GLOB '*chat'"),
        ("sessions", "body = 'garbage'", "key GLOB '*other'"),
        ("inputs", "body = json_set(body, '$.mode', 'follow-up')", "run_id = 'queued'"),
        ("inputs", "body = json_set(body, '$.usage.cached', NULL)", "run_id GLOB '*done'"),
        ("entries", "body = json_set(body, '$.usage.cached', NULL)", "body->>'role' = 'assistant'"),
        ("entries", "body = CAST(x'7bff' AS TEXT)", "body->>'text' = 'zebra'"),
        ("outbox", "body = json_set(body, '$.effect.route.to', 12345)", "true"),
        (
            "jobs",
            "next_at = next_at + 0.5, body = json_set(body, '$.at', next_at + 0.5)",
            "body->>'name' = 'odd'",
        ),
        ("generations", "body = '[]'", "key GLOB '*chat'"),
    ],
)
async def test_a_bad_row_is_set_aside_and_all_else_goes_on(autojump_clock, rig, caplog, table, change, where):
    await leave_work(rig)
    spoil(rig, table, change, where)
    view = StoreView(rig.state, "main")
    found = view.bad_rows()
    async with rig.open(channels=[chat := Chat()]) as host:
        assert (await host.sessions()).total == 2 and len(await host.session("chat").generations()) == 1
        for run_id, text in (
            ("open", "re: open"),
            ("queued", "re: queued"),
            ("chat:default:12345:done", "re: zebra"),
        ):
            assert (await host.run("main", run_id).result()).text == text
        assert (await ask(host, "again", "other")).text == "re: again" and await host.search("zebra")
        await trio.sleep(DAY + 60)
        jobs = host.schedule("main")
        assert [(await jobs.runs(job.id))[0].status for job in await jobs.jobs()] == ["answered"] * 2
    assert (
        chat.arrived == ["12345: re: zebra"] and "was set aside" in caplog.text and "zebra" not in caplog.text
    )
    assert {row.table for row in found} == {table} and set(view.bad_rows()) == set(found)
    with open_loader(rig.state) as loader:
        loader.mend("main")
    assert view.bad_rows() == []


@pytest.mark.parametrize("run_id", ["open", "queued"])
async def test_a_message_that_cannot_be_mended_fails_with_its_reason(autojump_clock, rig, run_id):
    await leave_work(rig)
    spoil(rig, "inputs", "body = 'garbage'", f"run_id = '{run_id}'")
    async with rig.open() as host:
        ends = {name: await host.run("main", name).result() for name in ("open", "queued")}
    assert "cannot be read" in ends.pop(run_id).error and ends.popitem()[1].status == "answered"


async def test_a_stored_job_that_names_another_agents_session_runs(autojump_clock, rig):
    await leave_work(rig)
    spoil(rig, "jobs", "body = json_set(body, '$.notify', 'agent:other:main')")
    async with rig.open() as host:
        await trio.sleep(DAY + 60)
        jobs = host.schedule("main")
        assert [(await jobs.runs(job.id))[0].status for job in await jobs.jobs()] == ["answered"] * 2


@dataclass
class OwnBackend(Backend):
    reply: str = field(compare=False)

    async def complete(self, request, stream):
        if not self.reply:
            raise ModelError("No.")
        return Completion(self.reply)


@dataclass
class OwnChannel(Channel):
    name: str
    gap_s: object = 0
    arrived: list = field(default_factory=list)

    async def send(self, route, text, key):
        self.arrived.append(text)


@pytest.mark.logs_errors
async def test_dataclasses_work_and_a_faulty_channel_stops_only_itself(autojump_clock, rig):
    sound, faulty = OwnChannel("sound"), OwnChannel("faulty", gap_s="soon")
    spec = AgentSpec("main", OwnBackend(""), fallbacks=[OwnBackend("spare")])
    async with rig.open([spec], channels=[sound, faulty]) as host:
        private = await host.create_incognito()
        for name in ("faulty", "sound", "faulty", "sound"):
            await tell(host, Inbound.direct(name, "ann", "hi"))
            await settle()
        assert await private.row() and await lines(host, "sound:direct:ann")
    assert sound.arrived == ["spare"] * 2
