"""Each request begins with the one before it, in the bytes that a provider gets."""

import json
import re
from dataclasses import dataclass
from itertools import pairwise

import pytest

from actors import (
    AgentSpec,
    AnthropicBackend,
    ClientTools,
    Inbound,
    ModelError,
    OpenAIBackend,
    Routing,
    ToolSchema,
    open_host,
    tool,
)
from actors.agent.turn.compaction import SUMMARISE
from actors.core.turn.asides import OUTPUT_RULE
from tests.support.model import delta, event, streamed
from tests.support.rig import ask, call, echo, hang, recalled_in, say, settle, tell, text_in
from tests.support.stores import is_on_disk

SHARED = Routing(dm_scope="main")


@dataclass
class Pet:
    name: str


async def weigh(animal: str) -> str:
    return "300 kg"


async def feed(animal: str) -> str:
    return "fed"


def openai_reply(number, text):
    if text:
        return streamed(text)
    asked = {"id": f"c{number}", "function": {"name": "weigh", "arguments": '{"animal":  "zébra"}'}}
    return [delta(reasoning_content="hm"), delta("tool_calls", tool_calls=[asked])]


def anthropic_reply(number, text):
    thought = {"type": "thinking", "thinking": "hm é", "signature": f"sig{number}"}
    asked = {"type": "tool_use", "id": f"c{number}", "name": "weigh", "input": {"animal": "zébra"}}
    blocks = [thought, {"type": "text", "text": text} if text else asked]
    return [
        event({"type": "message_start", "message": {"usage": {"input_tokens": 9}}}),
        *(
            event({"type": "content_block_start", "index": n, "content_block": b})
            for n, b in enumerate(blocks)
        ),
        event({"type": "message_delta", "delta": {"stop_reason": "end_turn" if text else "tool_use"}}),
        event({"type": "message_stop"}),
    ]


def parts_of(data):
    """The raw bytes of the messages, and of all else. The marks that say where to cache are no part of a prefix."""
    text = re.sub(r',"cache_control":\{[^}]*\}', "", data.decode())
    start = text.index('"messages":') + len('"messages":')
    end = json.JSONDecoder().raw_decode(text, start)[1]
    return text[start : end - 1], text[:start] + text[end:]


@pytest.mark.parametrize("chat", ["private", "group"])
@pytest.mark.parametrize(
    ("kind", "reply"), [(OpenAIBackend, openai_reply), (AnthropicBackend, anthropic_reply)]
)
async def test_each_request_begins_with_the_last_also_after_a_restart(state, model, kind, reply, chat):
    sent, script, tools = [], [], [weigh, feed]

    def answer(path, headers, data):
        sent.append(data)
        return reply(len(sent), script.pop(0))

    def in_another_order(ctx):
        tools.reverse()
        return tools

    def opened():
        agent = AgentSpec(
            "main", kind("m", base_url=model.url), "Be brief.", in_another_order, thinking="high"
        )
        return open_host(state, [agent], routing=SHARED)

    async def turn(host, sender, text, *replies, output=None):
        script[:] = replies
        inbound = Inbound.group("irc", "#a", sender, text) if chat == "group" else Inbound.to("chat", text)
        outcome = await (await host.send(inbound, output=output)).result()
        assert outcome.status == "answered" and not script
        return outcome.key

    model.answer = answer
    async with opened() as host:
        for text in (
            "é😀 " * 40 + "my zebra is Zed " + "and so on " * 30,
            "my quokka is\nQuinn",
            "my walrus is Wal",
        ):
            script[:] = ["Noted."]
            await ask(host, text, "elsewhere")
        sent.clear()
        key = await turn(host, "ann", "Weigh the zebra", "", "", "Heavy.")
        await host.session(key).notify("A parcel came.")
        await turn(host, "bob", "Name the quokka", "Quinn", "", '{"name": "Quinn"}', output=Pet)
        await turn(host, "ann", "Thanks", "Welcome.")
    async with opened() as host:
        await turn(host, "bob", "And the walrus, and the zebra?", "", "Heavier.")
        await turn(host, "ann", "Bye", "Bye.")

    requests = [parts_of(data) for data in sent]
    assert len(requests) == 10
    for (before, _), (after, _) in pairwise(requests):
        assert after.startswith(before)
    # Only a typed answer's own requests have a parameter more.
    assert len({rest for _, rest in requests[:3] + requests[6:]}) == 1
    assert len({json.dumps(json.loads(data).get("system")) for data in sent}) == 1
    quoted = [sent[-1].count(name) for name in (b"Zed", b"is Quinn", b"is Wal")]
    assert quoted == [chat == "private"] * 3 and (b"[bob] Name" in sent[-1]) == (chat == "group")


async def test_the_reminder_of_a_required_call_stays_where_it_was(autojump_clock, rig):
    rig.script("No need.", call("look"), "Sunny.")
    offered = (ToolSchema("look", "", {"type": "object"}),)
    async with rig.open() as host:
        run = await say(host, "Weather?", client_tools=ClientTools(offered, required=True))
        await settle()
        (wait,) = (await run.status()).waits
        await run.give_results(wait.id, ["sun"], tools=ClientTools(offered))
        assert (await run.result()).text == "Sunny."
    assert len(rig.backend.requests) == 3 and "must call" in rig.backend.requests[0].messages[-1].text
    for before, after in pairwise(rig.backend.requests):
        assert after.messages[: len(before.messages)] == before.messages


def test_a_default_that_is_a_set_has_one_order_in_every_process():
    @tool
    async def sort(letters: frozenset[str] = frozenset("qwertyuiop"), kept: tuple[str, ...] = ("b", "a")):
        pass

    defaults = [field["default"] for field in sort.schema.parameters["properties"].values()]
    assert [list(default) for default in defaults] == [sorted("qwertyuiop"), ["b", "a"]]


async def test_a_kill_in_a_tool_loop_keeps_the_quotations_that_the_model_had(autojump_clock, rig):
    rig.spec, rig.options["routing"] = {"tools": [weigh]}, SHARED
    async with rig.crashing() as host:
        await ask(host, "my zebra is Zed", "one")
        rig.script(call("weigh", '{"animal": "zebra"}'), hang)
        await say(host, "weigh the zebra", id="k")
        await settle()
        before = rig.backend.requests[-1]
        rig.script("ok")
        await ask(host, "my other zebra is Zoe", "two")
    async with rig.open() as host:
        await host.run("main", "k").result()
    assert "Zed" in recalled_in(before) and rig.backend.requests[-1] == before


@pytest.mark.parametrize("how", ["deleted", "erased", "shared"])
async def test_a_quotation_goes_with_its_source(autojump_clock, rig, how):
    rig.options["routing"] = SHARED
    rig.script("ok")
    async with rig.open() as host:
        await ask(host, "my zebra is SECRET", "one")
        await ask(host, "the zebra?")
        request = rig.backend.requests[-1]
        assert "SECRET" in recalled_in(request) and "SECRET" not in request.system
        assert [message.role for message in request.messages] == ["user", "user"]
        if how == "deleted":
            await host.session("one").delete()
        elif how == "erased":
            await host.erase(keys=["one"])
        else:
            await tell(host, Inbound.group("irc", "#a", "x", "hi", session="one"))
        await ask(host, "ok")
        assert "SECRET" not in text_in(rig.backend.requests[-1])
    if how != "deleted":
        assert is_on_disk(b"SECRET", rig.state) == (how == "shared")


async def test_a_quotation_enters_no_summary_and_no_session_that_others_have_joined(autojump_clock, rig):
    rig.options["routing"] = SHARED
    rig.script("ok")
    async with rig.open() as host:
        await ask(host, "my zebra is SECRET", "one")
        for key in ("chat", "joined"):
            await ask(host, "the zebra? " * 20, key)
        rig.backend.requests.clear()
        await tell(host, Inbound.group("irc", "#a", "x", "hi", session="joined"))
        await ask(host, "ok")
        assert (await ask(host, "/compact")).text.startswith("Compacted")
    assert ["SECRET" in text_in(request) for request in rig.backend.requests] == [False, True, False]


async def test_a_quotation_that_the_model_refuses_costs_no_message(autojump_clock, rig):
    rig.options["routing"] = SHARED
    async with rig.open() as host:
        await ask(host, "my zebra is POISON", "one")
        rig.script(
            lambda request: ModelError("no", "rejected") if "POISON" in text_in(request) else echo(request)
        )
        assert (await ask(host, "the zebra?")).text == "re: the zebra?"


async def test_the_rule_for_a_typed_answer_outlives_a_compaction_within_its_turn(autojump_clock, rig):
    async def dump():
        return "data " * 400

    def model(request):
        if request.system.startswith(SUMMARISE):
            return "short"
        assert text_in(request).count(OUTPUT_RULE) == 1
        return call("dump") if len(rig.backend.requests) < 10 else '{"name": "Zed"}'

    rig.spec, rig.backend.context_window = {"tools": [dump]}, 2000
    rig.script(model)
    async with rig.open() as host:
        assert await (await host.send(Inbound.to("chat", "go"), output=Pet)).output(Pet) == Pet("Zed")
        assert (await host.session("chat").row()).compactions
