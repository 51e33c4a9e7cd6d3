"""A tool that says how its call is put to a person."""

import json

import pytest
import trio

from actors import (
    SESSION_TOOLS,
    Address,
    Approval,
    Author,
    Authority,
    Inbound,
    Job,
    Refused,
    Route,
    ToolContext,
    tool,
)
from tests.support.chat import Chat
from tests.support.rig import HOUR, ask, call, say, settle


def uses_tools(request):
    last = request.messages[-1]
    if last.role == "user" and "use " in last.text:
        return call(*last.text[last.text.index("use ") :].split(maxsplit=2)[1:])
    return last.text


def offer(rig, **fields):
    @tool(needs_approval=lambda: Approval(**fields))
    async def buy(ctx: ToolContext):
        return f"{ctx.approval.details} {ctx.approved_always}"

    rig.script(uses_tools)
    rig.spec["tools"] = [buy, *SESSION_TOOLS]


async def test_a_tool_learns_after_a_crash_what_was_agreed_to(autojump_clock, rig):
    offer(rig, text="Buy it for 5?", offers_always=True, details={"price": 5})
    async with rig.crashing() as host:
        await say(host, "use buy", id="r")
    offer(rig, details={"price": 9})
    async with rig.open() as host:
        [(_, wait)] = await host.waits()
        assert "from now on: Buy it for 5?" in (await ask(host, f"/approve {wait.id} always", "desk")).text
        assert (await host.run("main", "r").result()).text == "{'price': 5} True"


async def test_always_is_refused_unless_it_is_offered_and_a_request_expires(autojump_clock, rig):
    offer(rig, timeout_s=HOUR)
    async with rig.open() as host:
        run = await say(host, "use buy")
        await trio.sleep(HOUR - 1)
        [wait] = (await run.status()).waits
        with pytest.raises(Refused, match="only once"):
            await run.resolve(wait.id, "always")
        assert "Nobody approved" in (await run.result()).text


async def test_a_bad_approval_fails_its_call(autojump_clock, rig):
    offer(rig, timeout_s=float("nan"))
    async with rig.open() as host:
        assert "Approval.timeout_s is wrong" in (await ask(host, "use buy")).text


@pytest.mark.parametrize(("role", "told"), [("owner", ["ann"]), ("guest", ["ann", "boss"])])
async def test_a_subagents_subagent_asks_somebody_who_can_decide(autojump_clock, rig, role, told):
    offer(rig, text="Buy it?", approvers=(Route("chat", "boss"),))
    text = "use buy"
    for _ in range(3):
        text = f"use sessions_spawn {json.dumps({'task': text, 'wait': True})}"
    async with rig.open(channels=[chat := Chat()]) as host:
        await host.send(Inbound.direct("chat", "ann", text, authority=Authority(role)))
        await settle()
    arrived = sorted(chat.arrived)
    assert [one.partition(":")[0] for one in arrived] == told
    assert ["Buy it?" in one for one in arrived] == [name == told[-1] for name in told]


@pytest.mark.parametrize(("set_in", "asked"), [(Route("chat", "ann"), "ann"), (None, "boss")])
@pytest.mark.parametrize("text", ["use buy", 'use sessions_spawn {"task": "use buy", "wait": true}'])
async def test_a_job_asks_its_author_and_not_the_chat_that_gets_its_reply(
    autojump_clock, rig, set_in, asked, text
):
    offer(rig, text="Buy it?", approvers=(Route("chat", "boss"),))
    author = Author("chat:ann", Address("main", "agent:main:main"), set_in)
    async with rig.open(channels=[chat := Chat()]) as host:
        authority, customers = Authority("owner", author=author), Route("chat", "customers", kind="group")
        job = Job(message=text, at=host.now() + 1000, route=customers, authority=authority)
        await host.schedule("main").add(job)
        await trio.sleep(10)
    [question] = chat.arrived
    assert question.startswith(f"{asked}: ") and "Buy it?" in question
