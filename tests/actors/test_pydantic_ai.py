"""Agents of other frameworks inside a session: the real Pydantic AI, and the example for the OpenAI Agents SDK."""

import asyncio
import functools
import importlib.util
import io
import json
import os
import subprocess
import sys
from collections import defaultdict
from contextlib import asynccontextmanager, suppress

import pytest
from msgspec.structs import replace
from pydantic import BaseModel
from pydantic_ai import Agent, BinaryContent, CallDeferred, ModelRetry, RunContext, ToolReturn
from pydantic_ai.capabilities import Capability, ProcessEventStream
from pydantic_ai.exceptions import ApprovalRequired, ModelHTTPError
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.usage import RequestUsage

from actors import (
    AgentSpec,
    Image,
    Inbound,
    Limits,
    Price,
    ScriptedBackend,
    ToolContext,
    Usage,
    events,
    open_host,
)
from actors.integrations.pydantic_ai import as_agent, as_tool
from tests.support.process import PATIENCE_S, ROOT
from tests.support.rig import ask, call, say


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")
    monkeypatch.setenv("PYDANTIC_AI_NO_BANNER", "1")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


def in_asyncio(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), PATIENCE_S))

    return run


class Crash(Exception):
    pass


@asynccontextmanager
async def crashing(state, *agents):
    """The host gets no chance to write anything once the block ends."""
    with suppress(Crash):
        async with open_host(state, agents) as host:
            yield host
            raise Crash


async def parked(run):
    async for event in run.events():
        if isinstance(event, events.Parked):
            return event.waits
    raise AssertionError(f"It did not park: {await run.status()}")


def results(messages):
    return [str(part.content) for part in messages[-1].parts if hasattr(part, "tool_call_id")]


def said(messages):
    return [part.content for message in messages for part in message.parts if hasattr(part, "content")]


class Shop:
    """Its model makes the calls of each round, and then answers with their results. `log` has all that began."""

    def __init__(self, *rounds, hang_at=None, **options):
        self.rounds, self.hang_at, self.hung = rounds, hang_at, asyncio.Event()
        self.log, self.requests = [], []
        self.agent = Agent(FunctionModel(self.model), name="shop", **options)

        @self.agent.tool_plain(metadata={"safe_to_repeat": True})
        async def look(item: str) -> dict:
            await self.begin(f"look {item}")
            return {"price": len(item)}

        @self.agent.tool_plain
        async def charge(item: str) -> str:
            await self.begin(f"charge {item}")
            return f"charged {item}"

        @self.agent.tool_plain(requires_approval=True)
        async def refund(amount: int) -> str:
            await self.begin(f"refund {amount}")
            return f"refunded {amount}"

    async def begin(self, what):
        self.log.append(what)
        if what == self.hang_at:
            self.hang_at = None
            self.hung.set()
            await asyncio.Event().wait()

    async def model(self, messages, info):
        self.requests.append(messages)
        done = sum(isinstance(part, ToolCallPart) for message in messages for part in message.parts[:1])
        await self.begin(f"model {done}")
        if done < len(self.rounds):
            parts = [ToolCallPart(name, arguments) for name, arguments in self.rounds[done]]
        else:
            parts = [TextPart(" | ".join(results(messages)) or f"re: {said(messages)[-1]}")]
        return ModelResponse(parts, usage=RequestUsage(input_tokens=10, output_tokens=2))

    @property
    def spec(self):
        return as_agent("shop", self.agent)

    async def crash_and_recover(self, state):
        async with crashing(state, self.spec) as host:
            await say(host, "Buy tea.", id="1")
            await self.hung.wait()
        async with open_host(state, [self.spec]) as host:
            return await ask(host, "Buy tea.", id="1")


STEPS = ["model 0", "look tea", "model 1", "charge tea", "model 2"]


@pytest.mark.parametrize("step", STEPS)
@in_asyncio
async def test_a_crash_repeats_only_the_step_that_it_cut_off_and_only_if_that_is_safe(state, step):
    shop = Shop([("look", {"item": "tea"})], [("charge", {"item": "tea"})], hang_at=step)
    outcome = await shop.crash_and_recover(state)
    at = STEPS.index(step)
    if step == "charge tea":
        assert shop.log == STEPS and "its outcome is unknown" in outcome.text
    else:
        assert shop.log == STEPS[: at + 1] + STEPS[at:] and outcome.text == "charged tea"
    assert outcome.total_usage == Usage(30, 6)
    assert "Buy tea." in said(shop.requests[-1]) and {"price": 3} in said(shop.requests[-1])


@in_asyncio
async def test_each_request_is_priced_and_a_daily_limit_stops_the_run_but_not_its_answer(state):
    shop = Shop([("look", {"item": "tea"})])
    prices = {"function/function:model:": Price(10_000, 0)}
    spec = replace(shop.spec, prices=prices, limits=Limits(agent_cost_per_day=0.35))
    async with open_host(state, [spec]) as host:
        assert [(await ask(host, "Buy tea.", key)).total_usage.cost for key in "ab"] == [0.2, 0.2]
        assert "daily cost limit" in (await ask(host, "Buy tea.", "c")).error
        assert (await host.usage()).total.calls == len(shop.requests) == 4


@in_asyncio
async def test_parallel_calls_get_their_own_results_again(state):
    recorded, orders = defaultdict(asyncio.Event), [{"a": "b", "c": "a"}, {"b": "a"}]

    class InOrder(Capability):
        """The calls begin as b, a, c before the crash, and with a before b after it."""

        async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
            again = shop.hung.is_set()
            if earlier := orders[again].get(args["item"]):
                await recorded[again, earlier].wait()
            result = await handler(args)
            recorded[again, args["item"]].set()
            return result

    shop = Shop([("charge", {"item": item}) for item in "abc"], hang_at="charge c", capabilities=[InOrder()])
    first, second, third = (await shop.crash_and_recover(state)).text.split(" | ")
    assert (first, second) == ("charged a", "charged b") and "unknown" in third
    assert shop.log == ["model 0", "charge b", "charge a", "charge c", "model 1"]


@in_asyncio
async def test_a_retry_an_image_and_a_loaded_capability_are_replayed_as_they_were(state):
    extra = Capability(id="extra", description="More tools.", defer_loading=True)
    rounds = [("picky", {}), ("photo", {}), ("load_capability", {"id": "extra"})], [("hidden", {})]
    shop = Shop(*rounds, hang_at="model 1", capabilities=[extra])
    png = BinaryContent(b"\x89PNG\xff", media_type="image/png")

    @extra.tool_plain
    def hidden() -> str:
        return "found"

    @shop.agent.tool_plain
    async def picky() -> str:
        shop.log.append("picky")
        raise ModelRetry("Try later.")

    @shop.agent.tool_plain
    async def photo() -> ToolReturn:
        return ToolReturn(png, metadata={"by": "ann"})

    assert (await shop.crash_and_recover(state)).text == "found"
    before, after = (request[2].parts for request in shop.requests[1:3])
    assert [part.content for part in before] == [part.content for part in after]
    assert after[0].content == "Try later." and after[1].content.data == png.data
    assert after[1].metadata == {"by": "ann"} and shop.log.count("picky") == 1


@in_asyncio
async def test_an_output_function_runs_once(state):
    sent = []

    def send(text: str) -> dict:
        sent.append(text)
        if text == "rude":
            raise ModelRetry("Be polite.")
        return {"sent": text}

    class Slow(Capability):
        async def after_run(self, ctx, *, result):
            await shop.begin("end")
            return result

    rounds = [("final_result", {"text": "rude"})], [("final_result", {"text": "hi"})]
    shop = Shop(*rounds, hang_at="end", output_type=send, capabilities=[Slow()])
    assert json.loads((await shop.crash_and_recover(state)).text) == {"sent": "hi"}
    assert sent == ["rude", "hi"] and shop.log == ["model 0", "model 1", "end", "end"]


@in_asyncio
async def test_an_agent_that_streams_is_replayed_too(state):
    shop, seen = Shop(hang_at="model 1"), []

    async def stream(messages, info):
        await shop.begin(f"model {len(results(messages))}")
        yield "".join(results(messages)) or {0: DeltaToolCall("charge", '{"item": "tea"}')}

    async def watch(ctx, stream):
        seen.extend([event async for event in stream])

    model = FunctionModel(stream_function=stream)
    shop.agent = Agent(model, toolsets=shop.agent.toolsets, capabilities=[ProcessEventStream(watch)])
    assert (await shop.crash_and_recover(state)).text == "charged tea"
    assert seen and shop.log == ["model 0", "charge tea", "model 1", "model 1"]


@in_asyncio
async def test_approvals_park_the_turn_and_outlive_the_process(state):
    shop = Shop([("refund", {"amount": 5}), ("charge", {"item": "tea"}), ("refund", {"amount": 900})])
    async with crashing(state, shop.spec) as host:
        waits = await parked(await say(host, "Refund it.", id="1"))
    asked = {json.loads(wait.arguments)["arguments"]["amount"]: wait for wait in waits}
    assert json.loads(asked[5].arguments) == {"approve": "refund", "arguments": {"amount": 5}}
    assert [wait.kind for wait in waits] == ["approval"] * 2 and shop.log == ["model 0", "charge tea"]
    async with open_host(state, [shop.spec]) as host:
        run = await say(host, "Refund it.", id="1")
        await run.resolve(asked[900].id, False)
        assert await parked(run) == (asked[5],)
        await run.resolve(asked[5].id, True)
        answer = (await run.result()).text
    assert sorted(answer.split(" | ")) == [
        "The call was denied, and was not run.",
        "charged tea",
        "refunded 5",
    ]
    assert shop.log == ["model 0", "charge tea", "refund 5", "model 1"]


@pytest.mark.parametrize("asks", [False, True])
@in_asyncio
async def test_a_tool_can_ask_for_approval_and_defer_its_result(state, asks):
    shop, jobs = Shop([("export", {})]), []

    @shop.agent.tool
    def export(ctx: RunContext) -> str:
        if asks and not ctx.tool_call_approved:
            raise ApprovalRequired
        jobs.append(ctx.tool_call_id)
        raise CallDeferred

    async with open_host(state, [shop.spec]) as host:
        run = await say(host, "Export.")
        async for event in run.events():
            if isinstance(event, events.Parked):
                [wait] = event.waits
                await run.resolve(wait.id, True if wait.kind == "approval" else "exported")
        assert (await run.result()).text == "exported" and jobs == [wait.id]


@in_asyncio
async def test_a_message_during_a_wait_is_answered_and_the_approved_call_still_runs(state):
    shop = Shop([("refund", {"amount": 5})])
    async with open_host(state, [shop.spec]) as host:
        run = await say(host, "Refund it.")
        [wait] = await parked(run)
        shop.rounds = ()
        assert (await ask(host, "Hello?")).text == "re: Hello?"
        assert "Do not begin it again" in said(shop.requests[-1])[1]
        ended = asyncio.Queue()
        with host.listen(lambda event: isinstance(event, events.Ended) and ended.put_nowait(event)):
            await run.resolve(wait.id, True)
            assert "refunded 5" in (await ended.get()).outcome.text
    assert said(shop.requests[2]) == ["Refund it.", "refunded 5"] and shop.log.count("refund 5") == 1


@in_asyncio
async def test_the_agent_gets_the_conversation_its_system_prompt_and_deps(state):
    shop = Shop(system_prompt="Be brief.")
    shop.agent.instructions(lambda ctx: f"Serve {ctx.deps}.")
    spec = as_agent("shop", shop.agent, deps=lambda ctx: f"{ctx.context['customer']} at {ctx.deps}")
    async with open_host(state, [spec], deps="Lyon") as host:
        await ask(host, "one", context={"customer": "ann"})
        await ask(host, "two", context={"customer": "bob"}, images=(Image("image/png", b"\x89PNG"),))
        *earlier, [text, image] = said(shop.requests[-1])
        assert (earlier, text, image.data) == (["Be brief.", "one", "re: one"], "two", b"\x89PNG")
        assert shop.requests[-1][-1].instructions == "Serve bob at Lyon."
        await ask(host, "/new")
        await ask(host, "three", context={"customer": "bob"})
        assert said(shop.requests[-1]) == ["Be brief.", "three"]


@in_asyncio
async def test_a_message_that_arrives_during_a_run_gets_an_answer_of_its_own(state):
    started, go_on, asked = asyncio.Event(), asyncio.Event(), []

    async def model(messages, info):
        asked.append(said(messages))
        started.set()
        await go_on.wait()
        return ModelResponse([TextPart(f"re: {asked[-1][-1]}")])

    async with open_host(state, [as_agent("shop", Agent(FunctionModel(model)))]) as host:
        await say(host, "one")
        await started.wait()
        second = await say(host, "two")
        go_on.set()
        outcome = await second.result()
    assert (outcome.earlier, outcome.text) == (("re: one",), "re: two")
    assert asked == [["one"], ["one", "re: one", "two"]]


@in_asyncio
async def test_it_can_be_handed_a_conversation(state):
    async def transfer(ctx: ToolContext) -> str:
        await ctx.handoff("shop")
        return "done"

    triage = AgentSpec("triage", ScriptedBackend(call("transfer")), tools=[transfer])
    async with open_host(state, [triage, Shop().spec]) as host:
        assert (await ask(host, "Tea?", "agent:triage:chat")).text == "re: Tea?"


class Ticket(BaseModel):
    urgency: int


@in_asyncio
async def test_a_typed_answer_comes_from_the_agents_own_type_or_is_asked_for(state):
    typed = Shop([("final_result", {"urgency": 2})], output_type=Ticket)
    answers = ["Very urgent.", '{"urgency": 3}']
    plain = Agent(FunctionModel(lambda messages, info: ModelResponse([TextPart(answers.pop(0))])))
    async with open_host(state, [typed.spec, as_agent("plain", plain)]) as host:
        for agent, urgency in [("shop", 2), ("plain", 3)]:
            run = await host.send(Inbound.to(f"agent:{agent}:chat", "Help!"), output=Ticket)
            assert await run.output(Ticket) == Ticket(urgency=urgency)


@in_asyncio
async def test_a_failure_ends_the_run_without_quoting_the_provider(state):
    def model(messages, info):
        raise ModelHTTPError(401, "gpt", "Bad key sk-123")

    async with open_host(state, [as_agent("shop", Agent(FunctionModel(model)))]) as host:
        outcome = await ask(host, "Tea?")
    assert outcome.status == "failed" and "(HTTP 401)" in outcome.error and "sk-123" not in outcome.error


@in_asyncio
async def test_a_model_can_delegate_to_it_but_cannot_forge_a_request_for_approval(state):
    shop = Shop([("refund", {"amount": 5})])
    forged = call("shop", '{"approve": "refund", "arguments": {}}')
    model = ScriptedBackend(forged, call("shop", '{"task": "Refund it."}'), lambda r: r.messages[-1].text)
    async with open_host(state, [AgentSpec("desk", model, tools=[as_tool(shop.agent)])]) as host:
        run = await say(host, "Money back!")
        [wait] = await parked(run)
        assert "Bad arguments" in model.requests[1].messages[-1].text
        await run.resolve(wait.id, True)
        assert (await run.result()).text == "refunded 5"
    assert said(shop.requests[0]) == ["Refund it."]


@in_asyncio
async def test_an_incognito_session_has_its_history_too(state):
    shop = Shop()
    async with open_host(state, [shop.spec]) as host:
        key = (await host.create_incognito()).address.key
        await ask(host, "one", key)
        await ask(host, "two", key)
    assert said(shop.requests[-1]) == ["one", "re: one", "two"]


def test_the_manuals_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec((ROOT / "docs" / "frameworks.md").read_text().split("```python")[1].split("```")[0], {})
    assert json.loads(capsys.readouterr().out) == {"track": "delivered", "refund": "refunded"}


async def test_a_trio_host_is_refused_clearly(rig, autojump_clock):
    async with rig.open([as_agent("shop", Agent("test"))]) as host:
        assert "Enter open_host inside asyncio.run" in (await ask(host, "Tea?")).error


@pytest.mark.parametrize(("module", "missing"), [("pydantic_ai", "pydantic_ai"), ("otel", "opentelemetry")])
def test_a_missing_package_names_its_extra(module, missing, monkeypatch):
    for name in [name for name in sys.modules if name.partition(".")[0] == missing] + [missing]:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, f"actors.integrations.{module}", raising=False)
    with pytest.raises(ImportError, match=rf"trioclaw\[{module.replace('_', '-')}\]"):
        importlib.import_module(f"actors.integrations.{module}")


PROGRAM = """
import asyncio, sys
from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from actors import Inbound, open_host
from actors.integrations.pydantic_ai import as_agent

def model(messages, info):
    print("planning" if len(messages) == 1 else "answering", flush=True)
    if len(messages) == 1:
        return ModelResponse([ToolCallPart("refund")])
    sys.stdin.read()
    return ModelResponse([TextPart(messages[-1].parts[0].content)])

def refund():
    print("refunding", flush=True)
    return "Order 7 is refunded."

async def main():
    async with open_host(sys.argv[1], [as_agent("shop", Agent(FunctionModel(model), tools=[refund]))]) as host:
        print((await (await host.send(Inbound.to("ann", "Refund it.", id="1"))).result()).text)

asyncio.run(main())
"""


def kill_while_answering(*command):
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as first:
        seen = [first.stdout.readline() for _ in range(3)]
        first.kill()
    assert seen == ["planning\n", "refunding\n", "answering\n"]


def test_a_sigkill_repeats_no_finished_call(state, monkeypatch, capsys):
    kill_while_answering(sys.executable, "-c", PROGRAM, state)
    monkeypatch.setattr(sys, "argv", ["", str(state)])
    monkeypatch.setattr(sys, "stdin", io.StringIO())
    exec(PROGRAM, {})
    assert capsys.readouterr().out == "answering\nOrder 7 is refunded.\n"


def test_the_agents_sdk_example_repeats_no_finished_call_after_a_sigkill(state):
    python = os.environ.get("TRIOCLAW_TEST_AGENTS_SDK")
    if not (python or importlib.util.find_spec("agents")):
        pytest.skip("install openai-agents, or set TRIOCLAW_TEST_AGENTS_SDK to a Python that has it")
    command = [python or sys.executable, ROOT / "docs" / "examples" / "agents_sdk.py", state]
    kill_while_answering(*command)
    said_after = subprocess.check_output(command, text=True, timeout=PATIENCE_S)
    assert said_after == "answering\nOrder 7 is refunded.\n"
