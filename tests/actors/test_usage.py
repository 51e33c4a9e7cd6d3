"""Tokens and money: every model call is counted once, at the best price that is known."""

import datetime
import gzip
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import apsw
import genai_prices
import pytest
import trio
from genai_prices.data_snapshot import get_snapshot
from msgspec.structs import astuple

from actors import (
    AgentSpec,
    Auditor,
    Authority,
    ClientTools,
    Compaction,
    Completion,
    Hooks,
    Inbound,
    Limits,
    ModelError,
    Origin,
    Peer,
    Price,
    Refused,
    Routing,
    ScriptedBackend,
    SessionPolicy,
    Spending,
    ToolContext,
    ToolSchema,
    Usage,
    events,
    tool,
)
from actors.backends import price_library
from actors.core.pricing import spending_of
from actors.store import schema
from tests.support.chat import Chat
from tests.support.process import ROOT
from tests.support.rig import DAY, EPOCH_MS, ask, call, hang, lines, say, settle, tell

MODEL = "scripted/model"
TODAY = datetime.date(2027, 1, 15)
PRICE = Price(100, 1000, 10, 200)
DIME = Usage(500, 50)
GUEST = Authority("guest")


def paid(text="done", usage=DIME, **more):
    return Completion(text, usage=usage, **more)


def calling(name):
    return paid("", calls=(call(name),))


@tool
async def look() -> str:
    return "seen"


@pytest.fixture
def rig(rig):
    rig.spec = {"prices": {MODEL: PRICE}, "tools": [look]}
    rig.script(paid())
    return rig


async def total(host, **more):
    spent = (await host.usage(**more)).total
    return spent.calls, spent.cost


def on_disk(state):
    return b"".join(path.read_bytes() for path in state.rglob("*") if path.is_file())


async def test_each_kind_of_token_has_its_price_in_the_run_the_session_and_the_agent(autojump_clock, rig):
    rig.script(calling("look"), paid(usage=Usage(1000, 100, 600, 300, 40)))
    async with rig.open() as host:
        outcome = await ask(host, "hi")
        assert outcome.usage.cost == 0.176 and astuple(outcome.total_usage) == (
            1500,
            150,
            600,
            300,
            40,
            0.276,
        )
    async with rig.open() as host:
        report = await host.usage(sessions=5)
        assert report == await host.session("chat").usage()
        [row], [session] = report.rows, report.sessions
        assert (row.agent, row.day, row.model, session.key) == ("main", TODAY, MODEL, "agent:main:chat")
        expected = Spending(2, 1650, 1500, 150, 600, 300, 40, 0, 0, 0.276, 0.06, 0.15, 0.006, 0.06)
        assert row.spending == session.total == expected


@pytest.mark.parametrize(
    ("name", "price", "usage", "cost"),
    [
        (MODEL, PRICE, Usage(500, 50, cost=7), 7),
        (MODEL, PRICE, Usage(500, 50, cost=0), 0),
        (MODEL, PRICE, Usage(500, 50, cost=float("nan")), 0.1),
        (MODEL, PRICE, Usage(500, 50, cost=-1), 0.1),
        (MODEL, Price(100, 1000), Usage(500, 50, 400), 0.1),
        (MODEL, Price(100), DIME, None),
        (MODEL, None, DIME, None),
        (MODEL, Price(100, 1000, tiers=[(501, Price(200))]), DIME, 0.1),
        (MODEL, Price(100, 1000, tiers=[(500, Price(200)), (9, Price(1, 1))]), DIME, 0.15),
        ("openai/gpt-4o", None, Usage(10**6, 10**6), 12.5),
        ("openai/gpt-4o", PRICE, DIME, 0.1),
        ("openai/gpt-4o", Price(output=1), Usage(10**6, 10**6), 3.5),
        ("openai/gpt-4o", Price(0, 0), Usage(500, 50, 400), 0),
        ("openai/no-such-model", None, DIME, None),
        ("my-openai-server/gpt-4o", None, DIME, None),
    ],
)
async def test_a_bill_comes_before_a_given_price_and_that_before_the_library(
    autojump_clock, rig, name, price, usage, cost
):
    backend = ScriptedBackend(paid(usage=usage), name=name)
    async with rig.open([AgentSpec("main", backend, prices={name: price} if price else {})]) as host:
        assert (await ask(host, "hi")).total_usage.cost == cost
        assert await total(host) == (1, cost)


def test_our_sums_agree_with_the_library_for_every_model_that_it_lists():
    providers, checked = {one.id: one for one in get_snapshot().providers}, 0
    for provider in map(providers.__getitem__, set(price_library.PROVIDERS.values())):
        for model in provider.models:
            listing = price_library._Listing(model)
            for tokens, now in ((200_000, EPOCH_MS), (200_001, EPOCH_MS - 36_000_000), (900_000, 0)):
                ours = spending_of(Usage(tokens, 70, 300, 200), None, listing.at(now), estimated=False).cost
                if ours is not None:
                    used = genai_prices.Usage(
                        input_tokens=tokens, output_tokens=70, cache_read_tokens=300, cache_write_tokens=200
                    )
                    at = datetime.datetime.fromtimestamp(now / 1000, datetime.UTC)
                    theirs = model.calc_price(used, provider, genai_request_timestamp=at).total_price
                    assert ours == pytest.approx(float(theirs)), model.id
                    checked += 1
    assert checked > 1000


def test_the_library_is_loaded_only_for_a_model_that_it_may_know_and_not_on_the_loop(state):
    code = """
import sys, threading, trio, actors
threads = []
sys.addaudithook(lambda e, a: e == "import" and a[0] == "genai_prices" and threads.append(threading.get_ident()))
async def main():
    specs = [actors.AgentSpec(n, actors.ScriptedBackend(name=f"{n}/gpt-4o")) for n in ("local", "openai")]
    async with actors.open_host(sys.argv[1], specs) as host:
        for name in ("local", "openai"):
            assert not threads
            outcome = await (await host.send(actors.Inbound.to(f"agent:{name}:x", "hi"))).result()
        assert outcome.usage.cost > 0 and threads and threading.get_ident() not in threads
trio.run(main)
"""
    subprocess.run([sys.executable, "-c", code, state], cwd=ROOT, check=True)


async def test_a_total_that_is_partly_unknown_says_so(autojump_clock, rig):
    rig.script(calling("look"), ModelError("no"))
    rig.spec["fallbacks"] = [ScriptedBackend(paid(), name="other/spare")]
    async with rig.open() as host:
        assert astuple((await ask(host, "hi")).total_usage) == (1000, 100, 0, 0, 0, None)
        report = await host.usage()
        assert (report.total.cost, report.total.cost_text) == (None, "at least $0.10")
        assert [one.cost_text for one in report.by("model").values()] == ["unknown", "$0.10"]
        assert "at least $0.10, 1,100 tokens, 1 of 2 calls have no" in (await ask(host, "/usage cost")).text


async def test_answers_that_are_thrown_away_are_counted(autojump_clock, rig):
    class Veto(Hooks):
        async def after_model(self, ctx, request, completion):
            if completion.text == "rude":
                raise Refused("Vetoed.")

    rig.spec["hooks"] = [Veto()]
    rig.script(paid(""), paid("rude"), paid("no number"), paid("7"))
    async with rig.open() as host:
        for _ in range(2):
            outcome = await ask(host, "hi")
            assert (outcome.status, outcome.total_usage.cost) == ("failed", 0.1)
        typed = await (await host.send(Inbound.to("chat", "how many?"), output=int)).result()
        assert typed.total_usage.cost == 0.2 and await total(host) == (4, 0.4)


async def test_answers_without_a_required_call_are_counted(autojump_clock, rig):
    tools = ClientTools((ToolSchema("find", "", {"type": "object"}),), required=True)
    async with rig.open() as host:
        outcome = await ask(host, "hi", client_tools=tools)
        assert outcome.status == "failed" and await total(host) == (3, 0.3)


async def test_a_summary_and_a_memory_flush_are_counted_under_their_own_model(autojump_clock, rig, tmp_path):
    small = ScriptedBackend(paid("short"), name="other/small")
    rig.spec |= {"workspace": tmp_path / "work", "compaction": Compaction(backend=small, memory_flush=True)}
    rig.spec["prices"]["other/small"] = Price(10, 100)
    async with rig.open() as host:
        for _ in range(2):
            await ask(host, "many words " * 50, "main")
        assert (await ask(host, "/compact", "main")).total_usage.cost == 0.02
        by_model = (await host.usage()).by("model")
        assert {name: one.calls for name, one in by_model.items()} == {"other/small": 2, MODEL: 2}


@pytest.mark.parametrize("end", ["stop", "delete"])
async def test_a_reply_that_is_cut_off_is_counted_as_an_estimate(autojump_clock, rig, end):
    rig.backend.pace_s = 1
    rig.script("word " * 100)
    async with rig.open() as host:
        await say(host, "hi")
        await trio.sleep(20)
        await getattr(host.session("chat"), end)()
        await settle()
        report = await host.usage(sessions=1)
        assert (report.total.calls, report.total.estimated) == (1, 1) and 20 < report.total.output < 30
        assert len(report.sessions) == (end == "stop")


@pytest.mark.parametrize("dies_in", range(3))
async def test_a_kill_counts_no_call_twice_and_keeps_those_that_were_stored(autojump_clock, rig, dies_in):
    steps = [calling("look"), calling("look"), paid()]
    rig.script(*steps[:dies_in], hang, *steps[dies_in:])
    async with rig.crashing() as host:
        await say(host, "hi", id="1")
    async with rig.open() as host:
        assert (await ask(host, "hi", id="1")).total_usage.cost == 0.3
        await ask(host, "hi", id="1")
        await host.session("chat").fork("copy")
        assert await total(host) == (3, 0.3)


async def test_a_plain_turn_is_still_two_commits(autojump_clock, rig):
    rig.spec["limits"], heard = Limits(agent_cost_per_day=5), []
    async with rig.open() as host:
        with host.listen(heard.append):
            await ask(host, "hi")
            await settle()
    assert [sum(isinstance(one, kind) for one in heard) for kind in (events.Committed, events.Spent)] == [
        2,
        1,
    ]


async def test_a_tool_counts_its_own_call_once_however_often_it_runs(autojump_clock, rig):
    @tool(safe_to_repeat=True)
    async def think(ctx: ToolContext) -> str:
        await ctx.step("model", lambda: ctx.spend("other/judge", Usage(1, 1, cost=1)))
        await ctx.sleep(60)
        return "thought"

    rig.spec["tools"] = [think]
    rig.script(calling("think"), paid())
    async with rig.crashing() as host:
        await say(host, "hi", id="1")
    async with rig.open() as host:
        assert (await ask(host, "hi", id="1")).total_usage.cost == 1.2 and await total(host) == (3, 1.2)


@pytest.mark.parametrize("whose", ["session", "agent"])
async def test_a_daily_limit_in_money_holds_through_resets_and_restarts(autojump_clock, rig, whose):
    rig.spec["limits"] = Limits(**{f"{whose}_cost_per_day": 0.8})
    rig.script(calling("look"))
    async with rig.open() as host:
        error = (await ask(host, "loop")).error
        assert f"This {whose} has reached its daily cost limit of $0.80" in error and "_cost_per_day" in error
        assert len(rig.backend.requests) == 8
        await ask(host, "/new")
    rig.script(paid())
    async with rig.open() as host:
        error = (await ask(host, "more", authority=GUEST)).error
        assert "daily cost limit" in error and "$" not in error
        assert (await ask(host, "hi", "other")).status == ("answered" if whose == "session" else "failed")
        rig.jumped_s += DAY
        assert (await ask(host, "tomorrow")).status == "answered"
        assert await total(host, since=TODAY + datetime.timedelta(1)) == (1, 0.1)


async def test_an_unknown_price_is_outside_the_limit_and_that_is_said(autojump_clock, rig, caplog):
    rig.spec = {"limits": Limits(agent_cost_per_day=0.01)}
    async with rig.open() as host:
        assert [(await ask(host, "hi")).status for _ in range(2)] == ["answered"] * 2
        report = (await ask(host, "/usage cost")).text
    assert caplog.text.count(f"The price of {MODEL} is unknown") == 1
    assert "Session: cost unknown" in report and "do not count toward" in report and "$0.00" not in report


async def test_a_handoff_is_paid_by_the_sessions_agent_within_its_limit(autojump_clock, rig):
    @tool
    async def hand(ctx: ToolContext) -> str:
        await ctx.handoff("expert")
        return "ok"

    rig.script(calling("hand"))
    main = AgentSpec(
        "main", rig.backend, tools=[hand], prices={MODEL: PRICE}, limits=Limits(agent_cost_per_day=1)
    )
    expert = AgentSpec("expert", ScriptedBackend(paid(), name="big/one"), prices={"big/one": Price(2000, 0)})
    async with rig.open([main, expert], routing=Routing(default_agent="main")) as host:
        assert (await ask(host, "hi")).total_usage.cost == 1.1
        assert list((await host.usage()).by("agent")) == ["main"]
        assert "daily cost limit" in (await ask(host, "more")).error


async def test_the_agents_totals_outlive_deletion_and_erasure_and_name_nobody(autojump_clock, rig):
    async with rig.open() as host:
        for key in ("deleted", "quokka", "kept"):
            await ask(host, "hi", key)
        await host.session("deleted").delete()
        await host.erase(keys=["agent:main:quokka"])
        report = await host.usage(sessions=10)
        assert (report.total.calls, report.session_count, report.sessions[0].key) == (3, 1, "agent:main:kept")
    assert b"quokka" not in on_disk(rig.state)


async def test_incognito_counts_toward_the_limit_and_is_never_listed_or_stored(autojump_clock, rig):
    rig.spec["limits"] = Limits(agent_cost_per_day=0.2)
    async with rig.open() as host:
        await ask(host, "hi")
        hidden = await host.create_incognito()
        await ask(host, "hi", hidden.address.key)
        assert (await hidden.usage()).total.cost == 0.1
        await hidden.delete()
        assert await total(host) == (1, 0.1)
        report = await host.usage(sessions=10, incognito=True)
        assert (len(report.rows), report.total.cost, report.session_count) == (1, 0.2, 1)
        assert "daily cost limit" in (await ask(host, "more")).error
    assert b"incognito" not in on_disk(rig.state)
    async with rig.open() as host:
        assert await total(host, incognito=True) == (1, 0.1)


async def test_days_are_forgotten_after_three_years(autojump_clock, rig):
    async with rig.open() as host:
        await ask(host, "hi", "main")
        rig.jumped_s += 1100 * DAY
        await ask(host, "hi", "main")
        await host.cleanup("main")
        assert await total(host) == (1, 0.1) and (await host.session("main").usage()).total.calls == 1


async def test_the_days_of_format_1_carry_over_and_count_toward_the_token_limit(autojump_clock, rig):
    path = schema.store_path(rig.state, "main")
    path.parent.mkdir(parents=True)
    path.write_bytes(gzip.decompress((Path(ROOT) / "tests/fixtures/format-1.sqlite.gz").read_bytes()))
    today = EPOCH_MS // 1000 // DAY
    with closing(apsw.Connection(str(path))) as db:
        db.execute("DELETE FROM usage; INSERT INTO usage VALUES (?, 7), (?, 900)", [today - 1, today])
    rig.spec["limits"] = Limits(agent_tokens_per_day=900)
    async with rig.open() as host:
        assert "900 tokens for today" in (await ask(host, "hi")).error
        by_day = (await host.usage()).by("day")
        assert [(one.tokens, one.cost) for one in by_day.values()] == [(7, None), (900, None)]


async def test_the_footer_follows_the_command_and_is_kept_from_the_model(autojump_clock, rig):
    async with rig.open() as host:
        assert (await ask(host, "/usage")).text.endswith("Usage footer: tokens.")
        assert (await ask(host, "hi")).text == "done\n\nUsage: 500 in / 50 out"
        assert (await ask(host, "/usage")).text.endswith("Usage footer: full.")
        await ask(host, "/new")
        assert (await ask(host, "hi")).text == f"done\n\nUsage: 500 in / 50 out · {MODEL} · $0.10"
        assert await lines(host) == ["user: hi", "assistant: done"]
        rig.script(paid("7"))
        assert await (await host.send(Inbound.to("chat", "how many?"), output=int)).output(int) == 7
        assert (await ask(host, "/usage nonsense")).text.startswith("Usage: /usage [")
        await ask(host, "/usage off")
        assert (await ask(host, "hi")).text == "7"


async def test_a_guest_sees_only_their_session_and_a_chat_gets_the_default_footer(autojump_clock, rig):
    def from_group(text):
        return Inbound(
            text=text, id=text, origin=Origin("chat", peer=Peer("group", "g")), sender="ann", authority=GUEST
        )

    policy = SessionPolicy(usage_footer={"default": "full", "chat": "tokens"})
    async with rig.open(channels=[Chat()], policy=policy) as host:
        assert (await ask(host, "hi", "other")).text == "done"
        assert (await tell(host, from_group("hi"))).text.endswith("Usage: 500 in / 50 out")
        for command in ("/usage", "/usage cost"):
            text = (await tell(host, from_group(command))).text
            assert "Session: $0.10" in text and "Agent" not in text and "footer" not in text
        assert "not authorised" in (await tell(host, from_group("/usage off"))).text
        assert "Agent today: $0.20" in (await ask(host, "/usage cost")).text


async def test_bad_prices_limits_and_periods_are_refused(autojump_clock, rig):
    for wrong in (
        {"prices": {MODEL: Price(-1, 1)}},
        {"prices": {MODEL: Price(float("nan"), 1)}},
        {"prices": {MODEL: (1, 2)}},
        {"prices": {MODEL: Price(1, 1, tiers=[Price(2, 2)])}},
        {"limits": Limits(agent_cost_per_day="5")},
    ):
        with pytest.raises(ValueError, match="must be"):
            async with rig.open([AgentSpec("main", rig.backend, **wrong)]):
                pass
    async with rig.open() as host:
        for wrong in ({"since": "today"}, {"since": TODAY, "until": datetime.date.min}, {"sessions": -1}):
            with pytest.raises(Refused):
                await host.usage(**wrong)


@pytest.mark.parametrize(
    "fault",
    [
        "UPDATE usage SET calls = 2",
        "DELETE FROM usage",
        "UPDATE usage SET tokens = 2 * tokens WHERE key != ''",
    ],
)
async def test_the_auditor_finds_a_miscount(autojump_clock, rig, fault):
    auditor = Auditor(strict=True)
    async with rig.open() as host:
        outcome = await ask(host, "hi")
    auditor.acknowledged("main", outcome.run_id)
    auditor.heard("main", outcome.run_id, outcome.status)
    auditor.model_called()
    assert not auditor.check(rig.state)
    with closing(apsw.Connection(str(schema.store_path(rig.state, "main")))) as db:
        db.execute(fault)
    assert [one.kind for one in auditor.check(rig.state)] == ["usage"]
