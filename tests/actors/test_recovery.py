"""An interrupted turn goes on by itself, within a budget."""

import pytest
import trio

from actors import AgentSpec, ModelError, Refused
from actors.agent.turn.attempt import Attempt
from actors.core.session import turns
from tests.support.rig import ask, call, echo, hang, lines, queue, say, settle, slow, text_in


async def crash_in_turn(rig, *texts):
    rig.script(hang)
    async with rig.crashing() as host:
        return [(await say(host, text)).id for text in texts]


async def exhaust(rig):
    ids = await crash_in_turn(rig, "first", "held")
    rig.script(ModelError("away"))
    async with rig.open() as host:
        outcome = await host.run("main", ids[0]).result()
    assert outcome.status == "failed" and "/new" in outcome.error
    rig.script(echo)
    return ids


@pytest.mark.parametrize("stop", ["crashing", "open"])
async def test_the_turn_and_its_queue_go_on_in_order_after_any_stop(autojump_clock, rig, stop):
    rig.script(hang)
    async with getattr(rig, stop)() as host:
        ids = [(await say(host, str(number))).id for number in range(10)]
    rig.script(echo)
    async with rig.open() as host:
        assert [(await host.run("main", one).result()).text for one in ids] == [f"re: {n}" for n in range(10)]
        assert await lines(host) == [
            line for n in range(10) for line in (f"user: {n}", f"assistant: re: {n}")
        ]


async def test_half_a_minute_of_outage_does_not_exhaust_recovery(autojump_clock, rig):
    (run_id,) = await crash_in_turn(rig, "hi")
    rig.script(lambda request: ModelError("away") if trio.current_time() < 30 else "back")
    async with rig.open() as host:
        assert (await host.run("main", run_id).result()).text == "back"
        assert await lines(host) == ["user: hi", "assistant: back"]


async def test_attempts_that_kill_the_process_before_the_model_starts_are_counted(autojump_clock, rig):
    (run_id,) = await crash_in_turn(rig, "hi")
    for _ in range(3):
        async with rig.crashing():
            await trio.sleep(30)
    async with rig.open() as host:
        assert "did not start in 3 attempts" in (await host.run("main", run_id).result()).error
    assert len(rig.backend.requests) == 4


@pytest.mark.parametrize(("stop", "step"), [("crashing", "a slow reply"), ("open", hang)])
async def test_a_real_start_or_a_clean_stop_costs_no_budget(autojump_clock, rig, stop, step):
    (run_id,) = await crash_in_turn(rig, "hi")
    rig.script(step)
    rig.backend.pace_s = 100
    for _ in range(12):
        async with getattr(rig, stop)():
            await trio.sleep(1)
    rig.script("done")
    async with rig.open() as host:
        assert (await host.run("main", run_id).result()).text == "done"


async def test_waiting_for_a_slot_costs_no_budget_and_new_input_is_not_starved(autojump_clock, rig):
    rig.script(hang)
    async with rig.crashing() as host:
        ids = [(await say(host, "old", str(number))).id for number in range(50)]
    rig.script(slow(10))
    async with rig.open(max_turns=2) as host:
        await settle()
        assert (await ask(host, "new")).status == "answered"
        assert trio.current_time() < 21
        assert {(await host.run("main", one).result()).status for one in ids} == {"answered"}


async def test_exhaustion_holds_input_until_a_successor_takes_the_history(autojump_clock, rig):
    _, held = await exhaust(rig)
    async with rig.open() as host:
        session, later = host.session("chat"), await say(host, "later")
        await trio.sleep(3600)
        before = await session.history()
        assert [given.text for given in before.pending] == ["held", "later"]
        assert "exhausted" in (await ask(host, "/status")).text
        assert (await session.recover()).session_id != before.row.session_id
        assert (await host.run("main", held).result()).text == "re: held"
        assert (await later.result()).text == "re: later"
        assert "first" in text_in(rig.backend.requests[-1])
        with pytest.raises(Refused, match="needs no recovery"):
            await session.recover()


@pytest.mark.parametrize("command", ["/new", "/reset", "/stop"])
async def test_a_reset_or_stop_ends_held_input_and_frees_the_session(autojump_clock, rig, command):
    _, held = await exhaust(rig)
    async with rig.open() as host:
        await ask(host, command)
        assert (await host.run("main", held).result()).status == "cancelled"
        assert (await ask(host, "hi")).text == "re: hi"


@pytest.mark.parametrize("kind", ["failed", "transient"])
async def test_a_message_is_held_out_of_a_failing_recovery_and_answered_later(autojump_clock, rig, kind):
    rig.options["policy"] = queue("steer")
    first, early = await crash_in_turn(rig, "first", "before the crash")
    rig.script(ModelError("away", kind))
    async with rig.open() as host:
        await trio.sleep(1)
        late = await say(host, "in the back-off")
        assert (await host.run("main", first).result()).status == "failed"
        assert "before the crash" not in text_in(rig.backend.requests[-1])
        rig.script(echo)
        await host.session("chat").recover()
        assert (await host.run("main", early).result()).text == "re: before the crash"
        assert (await late.result()).text == "re: in the back-off"


async def test_a_message_does_not_fail_with_a_turn_that_waits_for_its_model(autojump_clock, rig):
    rig.options["policy"] = queue("steer")
    rig.script(ModelError("away", "transient"))
    async with rig.open() as host:
        first = await say(host, "first")
        await trio.sleep(1)
        second = await say(host, "second")
        assert (await first.result()).status == "failed"
        rig.script(echo)
        assert (await second.result()).text == "re: second"


@pytest.mark.parametrize("crashes", [False, True])
async def test_a_held_correction_still_stops_the_tools_of_the_first_answer(autojump_clock, rig, crashes):
    ran = []

    async def act():
        ran.append(1)

    rig.options["policy"], rig.spec = queue("steer"), {"tools": [act]}
    if crashes:
        await crash_in_turn(rig, "do it")
    rig.script(ModelError("away", "failed" if crashes else "transient"))
    async with rig.open() as host:
        if not crashes:
            await say(host, "do it")
        await trio.sleep(5 if crashes else 60)
        correction = await say(host, "do not")
        rig.script(call("act"), echo)
        assert (await correction.result()).text == "re: do not"
    assert not ran


async def test_a_held_message_steers_the_recovered_turn_once_its_model_has_started(autojump_clock, rig):
    rig.options["policy"] = queue("steer")
    (run_id,) = await crash_in_turn(rig, "first")
    rig.script(ModelError("away"), call("look"), echo)
    async with rig.open() as host:
        await trio.sleep(1)
        second = await ask(host, "second")
        assert second.text == "re: second"
        assert (await host.run("main", run_id).result()).seq == second.seq


async def test_a_tool_that_kills_the_process_cannot_loop_and_its_neighbour_is_spared(autojump_clock, rig):
    ran = []

    async def deadly():
        ran.append(1)
        await trio.sleep_forever()

    rig.spec = {"tools": [deadly]}
    rig.backend.pace_s = 50
    rig.script(lambda request: call("deadly") if request.messages[0].text == "go" else "slow reply")
    async with rig.crashing() as host:
        await say(host, "go", id="killer")
        await say(host, "hi", "neighbour", id="innocent")
    for _ in range(12):
        async with rig.crashing():
            calls = len(ran)
            for _ in range(200):
                if len(ran) == calls:
                    await trio.sleep(1)
    async with rig.open() as host:
        assert "kept dying inside its tools" in (await host.run("main", "killer").result()).error
        assert (await host.run("main", "innocent").result()).text == "slow reply"
    assert len(ran) == 8


@pytest.mark.logs_errors
async def test_a_bug_in_one_session_restarts_it_alone(autojump_clock, rig, monkeypatch, caplog):
    answer, bugs = turns.answer, [RuntimeError("quotes a secret")]

    def buggy(draft, *reply):
        if draft.address.key.endswith("bad") and bugs:
            raise bugs.pop()
        answer(draft, *reply)

    monkeypatch.setattr(turns, "answer", buggy)
    rig.script(slow(2), slow(1), echo)
    async with rig.open() as host:
        good = await say(host, "good", "good")
        await settle()
        assert (await ask(host, "bad", "bad")).text == "re: bad"
        assert (await good.result()).text == "re: good"
    assert len(rig.backend.requests) == 3
    assert "RuntimeError" in caplog.text and "quotes a secret" not in caplog.text


@pytest.mark.logs_errors
async def test_a_session_that_always_fails_rests_instead_of_spinning(
    autojump_clock, rig, monkeypatch, caplog
):
    def broken(self, *_):
        raise RuntimeError

    async with rig.open([AgentSpec("main", rig.backend)]) as host:
        with monkeypatch.context() as patch:
            patch.setattr(Attempt, "take_context", broken)
            run = await say(host, "hi")
            await trio.sleep(30)
        assert len(caplog.records) <= 5
        assert (await run.result()).ended
