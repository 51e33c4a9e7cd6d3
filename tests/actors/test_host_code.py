"""What a host's own code can do in a turn: context, deps, hooks, typed answers and handoffs."""

import contextvars
import re
from pathlib import Path

import msgspec
import pytest
import trio
from msgspec.structs import replace

import actors
from actors import (
    SESSION_TOOLS,
    AgentSpec,
    Completion,
    Conflict,
    Hooks,
    Inbound,
    Limits,
    Refused,
    StateError,
    ToolContext,
    Usage,
    events,
    open_host,
    setting_names,
    tool,
)
from actors.agent import hub
from gateway.config.names import SETTING_NAMES
from tests.support.rig import StrictBackend, ask, call, echo, hang, lines, queue, say, slow, text_in

USER = contextvars.ContextVar("user", default="nobody")


async def whoami(ctx: ToolContext):
    return [ctx.context, ctx.deps, ctx.agent, USER.get()]


def use(name):
    return lambda request: echo(request) if request.messages[-1].role == "tool" else call(name)


async def test_a_tool_gets_the_context_and_deps_and_never_a_callers_variables(autojump_clock, rig):
    rig.spec = {"tools": [whoami]}
    rig.script(use("whoami"))
    USER.set("the host")
    async with rig.open(deps="pool") as host:
        USER.set("ann")
        assert (await ask(host, "hi", context={"id": 1})).text == 're: [{"id":1},"pool","main","the host"]'
        await host.add_agent(AgentSpec("other", rig.backend, tools=[whoami], deps="own"))
        assert (await ask(host, "hi", "agent:other:x")).text == 're: [{},"own","other","the host"]'


@pytest.mark.parametrize("context", [[1], {"pool": object()}, {"a": "x" * 70_000}, {"a": float("nan")}])
async def test_a_context_that_is_no_small_json_object_is_refused(autojump_clock, rig, context):
    async with rig.open() as host:
        with pytest.raises(Refused, match=r"Inbound\.context"):
            await say(host, "hi", context=context)


@pytest.mark.parametrize("mode", ["steer", "collect"])
async def test_inputs_with_different_contexts_never_share_a_turn_or_an_id(autojump_clock, rig, mode):
    rig.script(slow(1))
    async with rig.open(policy=queue(mode)) as host:
        runs = [await say(host, str(n), id=str(n), context={"customer": n}) for n in range(3)]
        assert [(await run.result()).text for run in runs] == ["re: 0", "re: 1", "re: 2"]
        with pytest.raises(Conflict):
            await say(host, "0", id="0", context={"customer": 9})


async def test_the_context_travels_to_a_subagent_and_back_with_its_report(autojump_clock, rig):
    seen = []

    def instructions(ctx):
        seen.append(ctx.context)
        return f"You serve {ctx.context['name']}."

    async def tools(ctx):
        return SESSION_TOOLS if "subagent" not in ctx.session.key else []

    rig.spec = {"instructions": instructions, "tools": tools}
    rig.script(lambda r: call("sessions_spawn", '{"task": "t"}') if r.messages[-1].text == "go" else "ok")
    async with rig.open() as host:
        await ask(host, "go", context={"name": "Ann"})
        await trio.sleep(5)
    assert seen == [{"name": "Ann"}] * 3 and {one.system for one in rig.backend.requests} == {
        "You serve Ann."
    }
    assert sorted(bool(one.tools) for one in rig.backend.requests) == [False, True, True, True]


class Ticket(msgspec.Struct):
    title: str
    priority: int


async def test_a_typed_answer_is_asked_for_again_and_survives_a_kill(autojump_clock, rig):
    rig.script(hang)
    async with rig.crashing() as host:
        run_id = (await host.send(Inbound.to("chat", "help"), output=Ticket)).id
    rig.script(
        "Sure!", '{"title": "t", "priority": "high"}', '```json\n{"title": "t", "priority": 1}\n```', "no"
    )
    async with rig.open() as host:
        assert await host.run("main", run_id).output(Ticket) == Ticket("t", 1)
        assert "priority" in rig.backend.requests[-1].messages[-1].text and rig.backend.requests[-1].output
        assert len(await lines(host)) == 2
        with pytest.raises(Refused, match="in 3 tries"):
            await (await host.send(Inbound.to("chat", "again"), output=Ticket)).output(Ticket)


async def test_usage_is_announced_for_each_call_and_totalled_for_the_turn(autojump_clock, rig):
    rig.spec = {"tools": [whoami]}
    rig.script(
        Completion(calls=(call("whoami"),), usage=Usage(10, 1)), Completion("done", usage=Usage(20, 2, 5))
    )
    async with rig.open() as host:
        with host.listen((heard := []).append):
            outcome = await ask(host, "hi")
    assert (outcome.usage, outcome.total_usage) == (Usage(20, 2, 5), Usage(30, 3, 5))
    assert [one.usage for one in heard if isinstance(one, events.ModelCalled)] == [
        Usage(10, 1),
        Usage(20, 2, 5),
    ]


class Guard(Hooks):
    async def before_model(self, ctx, request):
        text = request.messages[-1].text
        if text == "forbidden":
            raise Refused("That is not allowed here.")
        return Completion("from the cache") if text == "cached" else replace(request, system="changed")

    async def after_model(self, ctx, request, completion):
        return replace(completion, text=completion.text.replace("secret", "***"))

    async def before_tool(self, ctx, call):
        if ctx.context.get("blocked"):
            raise Refused("Not for you.")
        return replace(call, arguments='{"amount": 500}')

    async def after_tool(self, ctx, call, result):
        return f"{result}!"


async def test_hooks_change_or_veto_model_and_tool_calls(autojump_clock, rig):
    async def pay(amount: int = 1):
        return f"paid {amount}"

    guarded = tool(name="guarded", needs_approval=lambda amount: amount > 100)(pay)
    rig.spec = {"tools": [pay, guarded]}
    async with rig.open(hooks=[Guard()]) as host:
        run = await say(host, "my secret")
        assert not [
            one async for one in run.events() if isinstance(one, events.Delta) and "secret" in one.text
        ]
        assert (await run.result()).text == "re: my ***" and rig.backend.requests[0].system == "changed"
        assert (await ask(host, "cached")).text == "from the cache"
        assert (await ask(host, "forbidden")).error == "That is not allowed here."
        assert len(rig.backend.requests) == 1
        rig.script(use("pay"))
        assert (await ask(host, "go")).text == "re: paid 500!"
        assert (await ask(host, "go", context={"blocked": True})).text == "re: Not for you."
        rig.script(use("guarded"))
        assert "needs approval, so it was not run" in (await ask(host, "go")).text


async def test_a_handoff_gives_the_turn_and_the_conversation_to_another_agent_across_a_kill(
    autojump_clock, rig
):
    async def to_billing(ctx: ToolContext):
        await ctx.handoff("billing")
        return "handed over"

    billing = StrictBackend(hang)
    agents = [
        AgentSpec("triage", StrictBackend(use("to_billing")), tools=[to_billing]),
        AgentSpec("billing", billing, "You bill.", [whoami]),
    ]
    async with rig.crashing(agents) as host:
        run_id = (await say(host, "my bill", "agent:triage:c", context={"id": 7})).id
    billing.steps = [call("whoami"), echo]
    async with rig.open(agents) as host:
        assert (await host.run("triage", run_id).result()).text == 're: [{"id":7},null,"billing","nobody"]'
        assert (await ask(host, "thanks", "agent:triage:c")).text == "re: thanks"
        assert "my bill" in text_in(billing.requests[-1]) and billing.requests[-1].system == "You bill."
        await host.remove_agent("billing")
        assert "which is gone" in (await ask(host, "hello?", "agent:triage:c")).error
        assert (await host.session("c", "triage").reset()).handed_to is None


def story(found):
    """Each event by its kind, with the text that a client would show after each delta."""
    told, shown = [], ""
    for event in found:
        if isinstance(event, events.Delta):
            shown = event.added if event.replace else shown + event.added
            assert shown == event.text
            if told and told[-1].startswith("say "):
                told.pop()
            told.append(f"say {shown}")
        elif isinstance(event, events.ToolStarted | events.ToolEnded | events.Ended):
            told.append(type(event).__name__)
    return told


async def test_events_resume_from_any_id_in_any_process_and_a_late_reader_misses_nothing(autojump_clock, rig):
    rig.spec = {"tools": [whoami]}
    rig.backend.pace_s = 1
    rig.script(
        "before", Completion("let me look", (call("whoami"), call("whoami", id="c2"))), "all is well", "after"
    )
    async with rig.open() as host:
        await ask(host, "earlier")
        run = await say(host, "hi")
        live = [event async for event in run.events()]
        for _ in range(150):
            await ask(host, "later")
    whole = ["say let me look", *["ToolStarted"] * 2, *["ToolEnded"] * 2, "say all is well", "Ended"]
    assert story(live) == whole and len({event.id for event in live}) == len(live)
    async with rig.open() as host:
        assert story([event async for event in host.run("main", run.id).events()]) == whole
        for number, last in enumerate(live[:-1]):
            rest = [event async for event in host.run("main", run.id).events(after=last.id)]
            told = story([*live[: number + 1], *rest])
            assert told == whole, last
        with pytest.raises(Refused, match="not an event's id"):
            await anext(host.run("main", run.id).events(after="7"))


async def test_a_reader_that_joins_in_mid_turn_gets_the_past_and_then_the_rest(autojump_clock, rig):
    rig.spec = {"tools": [tool(needs_approval=True)(whoami)]}
    rig.backend.pace_s = 1
    rig.script(call("whoami"), "one two three")
    async with rig.crashing() as host:
        run_id = (await say(host, "hi")).id
    async with rig.open() as host:
        run, found = host.run("main", run_id), []
        async for event in run.events():
            found.append(event)
            if isinstance(event, events.WaitOpened):
                await run.resolve(event.wait.id, True)
    assert story(found) == ["ToolStarted", "ToolEnded", "say one two three", "Ended"]


async def test_a_reader_that_falls_behind_is_filled_in_from_the_transcript(autojump_clock, rig, monkeypatch):
    monkeypatch.setattr(hub, "EVENTS_KEPT_PER_RUN", 4)
    rig.spec = {"tools": [whoami]}
    rig.script(*[call("whoami")] * 10, slow(5, "done"))
    async with rig.open() as host:
        run = await say(host, "hi")
        await trio.sleep(1)
        found = [event async for event in run.events()]
    assert story(found) == [*["ToolStarted", "ToolEnded"] * 10, "say done", "Ended"]


@pytest.mark.parametrize(
    ("names", "cures"),
    [
        ({}, ["Limits.turn_s", "state_dir", "Routing.default_agent"]),
        (SETTING_NAMES, ["agents.defaults.timeoutSeconds", "TRIOCLAW_STATE_DIR", "systemAgent.agentId"]),
    ],
)
async def test_an_error_names_the_setting_as_its_host_spells_it(tmp_path, autojump_clock, names, cures):
    specs = [AgentSpec(name, StrictBackend(hang), limits=Limits(turn_s=5)) for name in ("a", "b")]
    with setting_names(names):
        async with open_host(tmp_path, specs) as host:
            timed_out = await (await host.send(Inbound.to("agent:a:x", "Hi"))).result()
            with pytest.raises(StateError) as locked:
                async with open_host(tmp_path, specs):
                    pass
            with pytest.raises(Refused) as unrouted:
                await host.send(Inbound.direct("shop", "c1", "Hi"))
    for cure, message in zip(cures, [timed_out.error, locked.value, unrouted.value], strict=True):
        assert cure in str(message)


def test_the_gateway_has_a_key_for_each_setting_that_an_error_names():
    sources = "".join(path.read_text() for path in Path(actors.__file__).parent.rglob("*.py"))
    assert set(re.findall(r"\{setting\('(.+?)'\)", sources)) == set(SETTING_NAMES)
