"""The tool loop, and what a crash does to it."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import trio

from actors import (
    FILE_TOOLS,
    AgentSpec,
    Authority,
    Completion,
    Limits,
    McpServer,
    ModelError,
    ScriptedBackend,
    StateError,
    ToolContext,
    ToolError,
    Usage,
    events,
    open_host,
    open_mcp,
    tool,
)
from tests.support.rig import DAY, ask, call, echo, say, settle, text_in


def results(request):
    return [message.text for message in request.messages if message.role == "tool"]


def test_the_schema_comes_from_the_signature():
    def find(context: ToolContext, order: int, note: str = "") -> str:
        """Find an order."""

    schema = tool(find).schema
    assert (schema.name, schema.description, schema.parameters["required"]) == (
        "find",
        "Find an order.",
        ["order"],
    )
    assert schema.parameters["properties"] == {
        "order": {"type": "integer"},
        "note": {"type": "string", "default": ""},
    }


async def test_calls_run_in_parallel_and_each_is_reported(autojump_clock, rig):
    async def wait(seconds: int):
        await trio.sleep(seconds)
        return {"waited": seconds}

    rig.spec = {"tools": [wait]}
    rig.script([call("wait", '{"seconds": 5}', "a"), call("wait", '{"seconds": "3"}', "b")], "done")
    async with rig.open() as host:
        seen = [event async for event in (await say(host, "go")).events()]
        assert trio.current_time() == 5
    assert results(rig.backend.requests[1]) == ['{"waited":5}', '{"waited":3}']
    assert [event.result.call_id for event in seen if isinstance(event, events.ToolEnded)] == ["b", "a"]


@pytest.mark.logs_errors
@pytest.mark.parametrize(
    ("asked", "told"),
    [
        (call("nothing"), "no tool called nothing"),
        (call("act", '{"how": '), "DecodeError"),
        (call("act"), "Bad arguments"),
        (call("act", '{"how": "refuse"}'), "Not today."),
        (call("act", '{"how": "raise"}'), "ZeroDivisionError"),
        (call("act", '{"how": "hang"}'), "did not finish in 900 s"),
        (call("act", '{"how": "flood"}'), "characters left out"),
    ],
)
async def test_whatever_a_call_does_the_model_is_told_and_the_queue_goes_on(autojump_clock, rig, asked, told):
    async def act(how: str):
        if how == "refuse":
            raise ToolError("Not today.")
        if how == "hang":
            await trio.sleep_forever()
        return "x" * 10**6 if how == "flood" else 1 / 0

    rig.spec = {"tools": [act]}
    rig.script(asked, "done", echo)
    async with rig.open() as host:
        runs = [await say(host, text) for text in ("go", "a", "b")]
        assert [(await run.result()).text for run in runs] == ["done", "re: a", "re: b"]
    (result,) = results(rig.backend.requests[1])
    assert told in result and len(result) < 101_000


@pytest.mark.parametrize("safe", [False, True])
@pytest.mark.parametrize("stop", ["crashing", "open"])
async def test_an_interrupted_call_runs_again_only_if_that_is_safe(autojump_clock, rig, safe, stop):
    ids = []

    @tool(safe_to_repeat=safe)
    async def pay(context: ToolContext):
        ids.append(context.call_id)
        await trio.sleep(600)
        return "paid"

    rig.spec = {"tools": [pay]}
    rig.script(call("pay"), "done")
    async with getattr(rig, stop)() as host:
        await say(host, "go", id="k")
        await settle()
    async with rig.open() as host:
        assert (await host.run("main", "k").result()).text == "done"
    assert ids == [ids[0]] * (1 + safe)
    assert ("paid" if safe else "outcome is unknown") in results(rig.backend.requests[-1])[0]


async def test_a_repeated_tool_gets_the_recorded_results_of_its_nested_calls(autojump_clock, rig):
    paid = []

    async def pay(amount: int):
        paid.append(amount)
        return f"paid {amount}"

    @tool(safe_to_repeat=True)
    async def order(context: ToolContext):
        receipt = await context.call("pay", amount=5)
        await trio.sleep(60)
        return receipt

    rig.spec = {"tools": [pay, order]}
    rig.script(call("order"), "done")
    async with rig.crashing() as host:
        await say(host, "go", id="k")
    async with rig.open() as host:
        await host.run("main", "k").result()
        nested = [entry for entry in (await host.session("chat").history()).entries if entry.parent_call]
    assert (paid, results(rig.backend.requests[-1]), len(nested)) == ([5], ["paid 5"], 2)


async def test_a_stop_inside_a_tool_closes_the_call(autojump_clock, rig):
    async def pause():
        await trio.sleep_forever()

    rig.spec = {"tools": [pause]}
    rig.script(call("pause"), echo)
    async with rig.open() as host:
        await say(host, "go")
        await settle()
        await host.session("chat").stop()
        assert (await ask(host, "next")).text == "re: next"
    assert "unknown" in results(rig.backend.requests[-1])[0]


async def test_a_call_that_was_cut_short_or_is_denied_to_the_sender_never_runs(autojump_clock, rig):
    async def act():
        raise AssertionError

    rig.spec = {"tools": [act]}
    rig.script(Completion(calls=(call("act"),), stop="length"), call("act"), "done")
    async with rig.open() as host:
        assert "was not run" in (await ask(host, "go")).error
        await ask(host, "go on", authority=Authority(deny_tools=("a*",)))
    assert rig.backend.requests[-1].tools == () and "no tool called" in results(rig.backend.requests[-1])[0]


@pytest.mark.parametrize(
    ("limits", "told"),
    [
        (Limits(tool_rounds=5), "5 rounds"),
        (Limits(session_tokens_per_day=500), "session has used its 500"),
        (Limits(agent_tokens_per_day=500), "agent has used its 500"),
    ],
)
async def test_a_runaway_ends_at_its_limit_which_survives_a_restart(autojump_clock, rig, limits, told):
    async def again():
        await trio.sleep(1)

    rig.spec = {"tools": [again], "limits": limits}
    rig.script(Completion(calls=(call("again"),), usage=Usage(90, 10)))
    async with rig.crashing() as host:
        await say(host, "go", id="k")
        await trio.sleep(2.5)
    async with rig.open() as host:
        assert told in (await host.run("main", "k").result()).error
        assert len(rig.backend.requests) == 5
        await trio.sleep(DAY)
        rig.script("fine")
        assert (await ask(host, "hi")).text == "fine"


async def test_a_signed_block_that_is_refused_is_left_out_from_then_on(autojump_clock, rig):
    def picky(request):
        return ModelError("bad signature", "rejected") if any(m.signed for m in request.messages) else "ok"

    rig.script(Completion("thought", signed=({"signature": "x"},)), picky)
    async with rig.open() as host:
        assert [(await ask(host, text)).text for text in "abc"] == ["thought", "ok", "ok"]
    assert len(rig.backend.requests) == 4


async def results_of(state, tools, *calls, **spec):
    backend = ScriptedBackend(*(call(name, json.dumps(arguments)) for name, arguments in calls), "done")
    async with open_host(state, [AgentSpec("main", backend, tools=tools, **spec)]) as host:
        await ask(host, "go")
    return results(backend.requests[-1])


async def test_the_file_tools_stay_inside_the_workspace(state, tmp_path):
    workspace, secret = tmp_path / "workspace", tmp_path / "secret"
    workspace.mkdir()
    secret.write_text("hidden")
    (workspace / "link").symlink_to(secret)
    escapes = [
        (name, {"path": path, **more})
        for name, more in (("read", {}), ("write", {"content": "x"}))
        for path in ("../secret", str(secret), "link")
    ]
    inside = [("write", {"path": "a/b.txt", "content": "é\n2\n"}), ("read", {"path": "a/b.txt", "offset": 2})]
    found = await results_of(state, FILE_TOOLS, *inside, *escapes, workspace=workspace)
    assert found[1] == "2\n" and all("outside the workspace" in text for text in found[2:])
    assert secret.read_text() == "hidden"


async def test_a_loop_of_links_is_no_way_out_of_the_workspace(state, tmp_path):
    workspace, outside = tmp_path / "workspace", tmp_path / "outside"
    for folder in (workspace / "real", outside):
        folder.mkdir(parents=True)
    (outside / "s.txt").write_text("hidden")
    (workspace / "real" / "s.txt").write_text("ours")
    os.mkfifo(workspace / "pipe")
    for name, target in (("loop", "loop"), ("ln", outside), ("file", outside / "s.txt"), ("in", "real")):
        (workspace / name).symlink_to(target)
    paths = ("loop/../ln/s.txt", "loop/../ln/new/s.txt", "loop/../file", "loop/../ln", "loop")
    escapes = [("read", {"path": path}) for path in paths]
    escapes += [("write", {"path": path, "content": "x"}) for path in paths]
    inside = [("read", {"path": path}) for path in ("in/s.txt", ".", "pipe")]
    found = await results_of(state, FILE_TOOLS, *inside, *escapes, workspace=workspace)
    assert found[0] == "ours" and "real/" in found[1] and "no file" in found[2]
    assert all("outside the workspace" in text for text in found[3:])
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("s.txt", "hidden")]


@dataclass
class Line:
    item: str


async def test_an_argument_that_a_tool_does_not_have_is_refused_at_any_depth(state, tmp_path):
    async def order(
        lines: list[Line] | None, notes: dict[str, int], gifts: dict[str, Line | str] | None = None
    ):
        return "ordered"

    (tmp_path / "a.txt").write_text("kept")
    found = await results_of(
        state,
        [*FILE_TOOLS, order],
        ("write", {"path": "a.txt", "content": "more", "append": True}),
        ("order", {"lines": [{"item": "tea", "count": 2}], "notes": {}}),
        ("order", {"lines": [{"item": "tea"}], "notes": {"any": 1}}),
        ("order", {"lines": None, "notes": {}, "gifts": {"ann": {"item": "tea", "wrap": True}}}),
        workspace=tmp_path,
    )
    assert "no such argument as append" in found[0] and "path, content" in found[0]
    assert "no such argument as lines.count" in found[1] and found[2] == "ordered"
    assert "no such argument as gifts.wrap" in found[3] and (tmp_path / "a.txt").read_text() == "kept"


async def test_the_tools_of_a_real_mcp_server(state):
    server = McpServer(
        name="calc", command=[sys.executable, str(Path(__file__).parents[1] / "support/mcp_server.py")]
    )
    async with open_mcp(server) as tools:
        assert {one.schema.name: one.safe_to_repeat for one in tools} == {
            "calc__add": True,
            "calc__die": False,
        }
        found = await results_of(
            state, tools, ("calc__add", {"a": 2, "b": 3}), ("calc__add", {"a": "x"}), ("calc__die", {})
        )
    assert found[0] == "5" and "validation" in found[1].lower() and "calc failed" in found[2]
    with pytest.raises(StateError, match="Cannot reach the MCP server"):
        async with open_mcp(McpServer(name="none", command=["no-such-program"])):
            pass


async def test_the_prompt_holds_memory_only_in_private_and_follows_edits(autojump_clock, rig, tmp_path):
    (tmp_path / "memory").mkdir()
    for name in ("AGENTS.md", "SOUL.md", "MEMORY.md", "memory/2027-01-01.md"):
        (tmp_path / name).write_text(f"\ufefftext of {name}")
    rig.spec = {"workspace": tmp_path, "instructions": "Be brief."}
    async with rig.open() as host:
        await ask(host, "hi")
        (tmp_path / "SOUL.md").write_text("edited")
        await ask(host, "hi", "irc:group:#a")
    private, group = map(text_in, rig.backend.requests)
    assert private.startswith("Be brief.") and private.count("\ntext of") == 4
    assert group.count("text of") == 1 and "edited" in group
