"""The summary that is carried over a reset."""

import pytest
import trio

from actors import Compaction, Completion, Inbound, ModelError, ResetRule, Routing, SessionPolicy, Usage
from actors.agent.turn.carry_over import CARRY, FAILED, WITHIN_S
from tests.support.rig import HOUR, ask, echo, hang, lines, say, tell, text_in
from tests.support.stores import is_on_disk


def gist(request):
    """Only the summary has the words in capitals."""
    return Completion(request.messages[0].text.upper(), usage=Usage(1000, 0))


def summarising(rig, summariser=gist):
    rig.spec = {"compaction": Compaction(carry_over=True)}

    def step(request):
        if request.system != CARRY:
            return Completion(echo(request), usage=Usage(1, 0))
        return summariser(request) if callable(summariser) else summariser

    rig.script(step)


def summaries_asked(rig):
    return sum(request.system == CARRY for request in rig.backend.requests)


async def test_it_is_off_unless_asked_for(autojump_clock, rig):
    async with rig.open() as host:
        for text in ("zebra", "/new", "hi"):
            await ask(host, text)
    assert [len(request.messages) for request in rig.backend.requests] == [1, 1]


async def test_the_next_conversation_has_it_from_its_first_request_and_pays_once(autojump_clock, rig):
    summarising(rig)
    async with rig.open() as host:
        await ask(host, "zebra")
        await ask(host, "/new")
        assert len(rig.backend.requests) == 1
    async with rig.open() as host:
        assert [(await ask(host, text)).text for text in ("one", "two")] == ["re: one", "re: two"]
        assert (await host.session("chat").row()).input_tokens == 1002
        assert sum(row.spending.input for row in (await host.usage()).rows) == 1003
    *_, first, second = rig.backend.requests
    assert "ZEBRA" in first.messages[0].text and "zebra" not in text_in(first)
    assert second.messages[:2] == first.messages and summaries_asked(rig) == 1


@pytest.mark.parametrize(
    ("commands", "pause_s", "carried"),
    [
        ([], 2 * HOUR, True),
        (["/new"], 2 * HOUR, True),
        (["/new", "/new"], 0, False),
        (["/new", "/resume"], 0, False),
    ],
)
async def test_an_automatic_reset_carries_it_and_a_second_new_drops_it(
    autojump_clock, rig, commands, pause_s, carried
):
    summarising(rig)
    policy = SessionPolicy(reset=ResetRule(mode="idle", idle_minutes=60))
    async with rig.open(policy=policy) as host:
        for text in ("zebra", *commands):
            await ask(host, text)
        await trio.sleep(pause_s)
        await ask(host, "hi")
    assert ("ZEBRA" in text_in(rig.backend.requests[-1])) == carried


@pytest.mark.parametrize(
    "summariser",
    [
        hang,
        "",
        ModelError("down", "transient"),
        ModelError("no", "rejected"),
        Completion("half", stop="length"),
        pytest.param(KeyError("bug"), marks=pytest.mark.logs_errors),
    ],
)
async def test_a_summary_that_fails_or_hangs_costs_no_message(autojump_clock, rig, summariser):
    summarising(rig, summariser)
    async with rig.open() as host:
        await ask(host, "zebra")
        assert (await ask(host, "/new one")).text == "re: one" and trio.current_time() <= WITHIN_S
        asked = summaries_asked(rig)
        assert (await ask(host, "two")).text == "re: two" and summaries_asked(rig) == asked
        assert (await lines(host))[:3] == ["user: one", f"notice: {FAILED}", "assistant: re: one"]
        assert (await ask(host, "/new three", timeout_s=2)).text == "re: three"


async def test_a_kill_while_it_is_written_asks_again_and_one_after_it_does_not(autojump_clock, rig):
    summarising(rig, hang)
    async with rig.crashing() as host:
        await ask(host, "zebra")
        run = await say(host, "/new one")
    rig.script(gist, hang)
    async with rig.crashing() as host:
        await trio.sleep(100)
    rig.script(echo)
    async with rig.open() as host:
        assert (await host.run("main", run.id).result()).text == "re: one"
        assert [line.partition(":")[0] for line in await lines(host)] == ["user", "summary", "assistant"]
    assert summaries_asked(rig) == 2 and "ZEBRA" in text_in(rig.backend.requests[-1])


async def test_it_reaches_nobody_else_and_goes_with_its_person(autojump_clock, rig, state, tmp_path):
    summarising(rig)
    rig.spec["workspace"] = tmp_path / "workspace"
    async with rig.open(routing=Routing(dm_scope="per-peer")) as host:
        for person, text in (("ann", "zebra"), ("ann", "/new hi"), ("bob", "quokka"), ("bob", "/new hi")):
            await tell(host, Inbound.direct("irc", person, text))
        assert "zebra" not in text_in(rig.backend.requests[-1]).lower()
        await host.erase("irc", "ann")
        key = (await host.create_incognito()).address.key
        for text in ("walrus", "/new hi"):
            await ask(host, text, key)
    assert summaries_asked(rig) == 2 and not rig.spec["workspace"].exists()
    assert [is_on_disk(word, state) for word in (b"ZEBRA", b"QUOKKA", b"WALRUS")] == [False, True, False]
