"""OpenTelemetry spans, as the SDK's in-memory exporter gets them."""

import gc
import json
import weakref

import pytest
import trio
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.trace import SpanKind, StatusCode

from actors import (
    AgentSpec,
    Completion,
    Inbound,
    ModelError,
    ScriptedBackend,
    ToolContext,
    ToolError,
    Usage,
    tool,
)
from actors.integrations.otel import trace_host
from tests.support.rig import ask, call, echo, hang, say, settle, tell


class Traces(SpanProcessor):
    def __init__(self):
        self.exporter, self.provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
        self.started = []
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.provider.add_span_processor(self)

    def on_start(self, span, parent_context=None):
        self.started.append(weakref.ref(span))

    @property
    def spans(self):
        return self.exporter.get_finished_spans()

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def paths(self):
        """Each span under its ancestors, in the order in which they ended."""
        by_id = {span.context.span_id: span for span in self.spans}

        def path(span):
            return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

        assert len(self.spans) == len(self.started)
        return [path(span) for span in self.spans]

    def errors(self):
        failed = [span for span in self.spans if span.status.status_code is StatusCode.ERROR]
        return [(span.name, span.attributes["error.type"]) for span in failed]

    def text(self):
        return "".join(span.to_json() for span in self.spans)


@pytest.fixture
def traces():
    return Traces()


async def track(parcel: str) -> str:
    return "in Marseille"


@tool(needs_approval=True)
async def refund() -> str:
    return "refunded"


@tool(safe_to_repeat=True)
async def settle_claim(ctx: ToolContext) -> str:
    return await ctx.call("refund")


def tracking(rig):
    rig.spec, rig.backend.name = {"tools": [track]}, "mistral/large"
    rig.script(
        Completion(calls=(call("track", '{"parcel": "teapot"}'),), usage=Usage(10, 2, 4)),
        Completion("Nearly there.", usage=Usage(20, 3)),
    )


async def test_a_turn_is_one_trace_in_the_conventions_with_no_text_or_person(rig, autojump_clock, traces):
    tracking(rig)
    ambient = traces.provider.get_tracer("app").start_as_current_span("app")
    with ambient:
        async with rig.open() as host:
            with trace_host(host, traces.provider):
                outcome = await tell(host, Inbound.direct("shop", "annabel", "Whereabouts?", id="annabel-1"))
    chat = "invoke_agent main > chat large"
    assert traces.paths() == [
        chat,
        "invoke_agent main > execute_tool track",
        chat,
        "invoke_agent main",
        "app",
    ]
    first, used, _, turn, _ = traces.spans
    assert (first.kind, used.kind, turn.kind) == (SpanKind.CLIENT, SpanKind.INTERNAL, SpanKind.INTERNAL)
    assert dict(first.attributes) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "mistral_ai",
        "gen_ai.request.model": "large",
        "gen_ai.conversation.id": outcome.session_id,
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 2,
        "gen_ai.usage.cache_read.input_tokens": 4,
    }
    assert used.attributes["gen_ai.tool.call.id"] == "c1" and not traces.errors()
    assert (
        turn.attributes["gen_ai.usage.input_tokens"] == 30 and turn.attributes["gen_ai.agent.name"] == "main"
    )
    assert not [
        word for word in ("annabel", "Whereabouts", "teapot", "Marseille", "Nearly") if word in traces.text()
    ]


async def test_text_and_ids_are_there_when_asked_for(rig, autojump_clock, traces):
    tracking(rig)
    async with rig.open() as host:
        with trace_host(host, traces.provider, include_text=True, include_ids=True):
            await ask(host, "Whereabouts?", "annabel")
    _, used, _, turn = (span.attributes for span in traces.spans)
    assert json.loads(turn["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "Whereabouts?"}]}
    ]
    assert json.loads(turn["gen_ai.output.messages"])[0]["parts"][0]["content"] == "Nearly there."
    assert used["gen_ai.tool.call.arguments"] == '{"parcel": "teapot"}'
    assert used["gen_ai.tool.call.result"] == "in Marseille"
    assert turn["trioclaw.session.key"] == "agent:main:annabel"
    known = {value for name, value in vars(gen_ai_attributes).items() if name.startswith("GEN_AI_")}
    assert {
        key for span in traces.spans for key in span.attributes if not key.startswith("trioclaw.")
    } <= known


async def test_an_incognito_session_gets_no_span_whatever_is_asked_for(rig, autojump_clock, traces):
    tracking(rig)
    async with rig.open() as host:
        with trace_host(host, traces.provider, include_text=True, include_ids=True):
            key = (await host.create_incognito()).address.key
            assert (await ask(host, "Whereabouts?", key)).text == "Nearly there."
    assert not traces.started


async def test_failures_have_a_type_and_no_message(rig, autojump_clock, traces):
    async def broken() -> str:
        raise ToolError("private")

    rig.spec = {"tools": [broken]}
    calls = [call("broken"), call("private words", id="c2")]
    rig.script(ModelError("private", "transient", code="overloaded"), calls, ModelError("private"), hang)
    async with rig.open() as host:
        with trace_host(host, traces.provider):
            await ask(host, "one")
            await say(host, "two")
            await trio.sleep(1)
            await host.session("chat").stop()
            await say(host, "three")
            await trio.sleep(1)
    assert sorted(traces.errors()) == [
        ("chat model", "failed"),
        ("chat model", "overloaded"),
        ("execute_tool broken", "tool_error"),
        ("execute_tool unknown", "tool_error"),
        ("invoke_agent main", "cancelled"),
        ("invoke_agent main", "failed"),
        ("invoke_agent main", "interrupted"),
    ]
    assert "private" not in traces.text()


async def test_a_parked_turn_holds_no_span_and_gets_new_ones_after_a_restart(rig, autojump_clock, traces):
    rig.spec = {"tools": [settle_claim, refund]}
    rig.script(call("settle_claim"), echo)
    async with rig.open() as host:
        with trace_host(host, traces.provider):
            run = await say(host, "Refund it.")
            await settle()
            [wait] = (await run.status()).waits
            gc.collect()
            assert len(traces.started) == 4 and not any(span() for span in traces.started)
    async with rig.open() as host:
        with trace_host(host, traces.provider):
            run = await say(host, "Refund it.", id=run.id)
            await run.resolve(wait.id, True)
            await run.result()
    turn = "invoke_agent main"
    tools = [
        f"{turn} > execute_tool settle_claim > execute_tool refund",
        f"{turn} > execute_tool settle_claim",
    ]
    assert traces.paths() == [f"{turn} > chat model", *tools, turn, *tools, f"{turn} > chat model", turn]
    before, after = (span.attributes for span in traces.named(turn))
    assert before["trioclaw.parked"] and after["trioclaw.resumed"] and not traces.errors()
    assert all(before[key] == after[key] for key in ("gen_ai.conversation.id", "trioclaw.turn.started_at"))


async def test_a_subagent_and_a_handoff_stay_in_the_trace(rig, autojump_clock, traces):
    async def transfer(ctx: ToolContext) -> str:
        await ctx.spawn("Check it.", wait_s=60)
        await ctx.handoff("billing")
        return "done"

    triage = AgentSpec("main", ScriptedBackend(call("transfer"), "Checked."), tools=[transfer])
    async with rig.open([triage, AgentSpec("billing", ScriptedBackend(name="b/bills"))]) as host:
        with trace_host(host, traces.provider):
            await ask(host, "one", "agent:main:chat")
            await ask(host, "two", "agent:main:chat")
    assert {
        "invoke_agent main > execute_tool transfer > invoke_agent main > chat model",
        "invoke_agent main > invoke_agent billing > chat bills",
        "invoke_agent billing > chat bills",
    } <= set(traces.paths())
