"""`edit` changes what it is asked to, once, and nothing else."""

import os
import threading
from types import SimpleNamespace

import pytest
import trio

from actors import (
    FILE_TOOLS,
    SESSION_TOOLS,
    WORKSPACE_TOOLS,
    AgentSpec,
    Authority,
    Inbound,
    ScriptedBackend,
    ToolContext,
    open_host,
)
from actors.testing import in_order, simulate
from actors.tools import edit as edit_module
from tests.support.file_tools import Bench, calls_of, edit_of
from tests.support.process import until
from tests.support.rig import ask, call, say


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def test_a_program_that_offers_the_file_tools_gains_no_tool():
    assert [one.schema.name for one in FILE_TOOLS] == ["read", "write"]


async def test_a_file_keeps_its_encoding_line_endings_and_mode(bench):
    codecs = ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le")
    forms = [(bom, codec, end) for bom in ("", "\ufeff") for codec in codecs for end in ("\n", "\r\n", "\r")]

    def saved(text, bom, codec, end):
        return (bom + text.replace("\n", end)).encode(codec)

    files = [bench.put(str(number), saved("one\ntwo é\n😀 end", *form)) for number, form in enumerate(forms)]
    files[0].chmod(0o751)
    await bench.run(*(edit_of(file.name, ("end", "end\nmore"), ("one\ntwo", "1\n2\n3")) for file in files))
    assert [file.read_bytes() for file in files] == [saved("1\n2\n3 é\n😀 end\nmore", *one) for one in forms]
    assert files[0].stat().st_mode & 0o777 == 0o751 and len(os.listdir(bench.workspace)) == len(files)


async def test_only_what_differs_is_changed(bench):
    cases = [
        (b"a\r\nb\nc\r\nd\n", [("a\nb\nc\nd", "A\nb\nc\nD")], b"A\r\nb\nc\r\nD\n"),
        (b"a\r\nb\nc\r\n", [("b", "b\nb2"), ("c\r\n", "c\r\nd\r\n")], b"a\r\nb\nb2\nc\r\nd\r\n"),
        (b"a\r\nb\r\nc\r\n", [("b\n", "")], b"a\r\nc\r\n"),
        (b"caf\xe9 one \xff\n", [("one", "two")], b"caf\xe9 two \xff\n"),
        (b"a b", [("a", "b"), ("b", "a")], b"b a"),
        ("it’s one\n".encode(), [("it's one", "it's two")], "it’s two\n".encode()),
        (
            b"top \r\nx = 1  \r\ny = 2 \r\n",
            [("x = 1\ny = 2", "x = 1\ny = 3")],
            b"top \r\nx = 1\r\ny = 3 \r\n",
        ),
        (b"path", [("path", "C:\\new\\1 \\g<0>")], b"C:\\new\\1 \\g<0>"),
    ]
    files = [bench.put(str(number), case[0]) for number, case in enumerate(cases)]
    await bench.run(*(edit_of(file.name, *case[1]) for file, case in zip(files, cases, strict=True)))
    assert [file.read_bytes() for file in files] == [case[2] for case in cases]


async def test_a_call_that_cannot_be_applied_whole_changes_nothing_and_says_why(bench, tmp_path):
    contents = {"a": b"one\n  two\none aaa\n", "old": b"caf\xe9 x", "bin": b"x" + bytes(range(256))}
    contents |= {"odd": "\ufeffx y".encode("utf-16-le")[:-1], "../outside": b"x"}
    files = [bench.put(name, content) for name, content in contents.items()]
    (bench.workspace / "link").symlink_to(tmp_path / "outside")
    os.mkfifo(bench.workspace / "pipe")
    os.truncate(bench.put("huge", "x"), 11 << 20)
    cases = [
        (edit_of("a", ("two", "2"), ("one", "1")), "edits[1] occurs more than once, as at lines 1 and 3"),
        (edit_of("a", ("aa", "b")), "more than once"),
        (edit_of("a", ("two\nthree", "2")), "first line is at line 2"),
        (edit_of("a", ("two", "2"), ("2", "3")), "edits[1] is not in the file"),
        (edit_of("a", ("two\no", "2"), ("  tw", "3")), "overlap"),
        (edit_of("a", ("", "2")), "is empty"),
        (edit_of("a", ("two", "two")), "the same"),
        (edit_of("a"), "Bad arguments"),
        (("edit", {"path": "a", "oldText": "two"}), "newText"),
        (("edit", {"path": "a", "edits": "two"}), "Bad arguments"),
        (("edit", {"path": "a", "old_string": "two", "new_string": "2"}), "Use only: path, edits"),
        (("edit", {"path": "a", "edits": [{"oldText": "two", "newText": "", "all": True}]}), "edits.all"),
        (edit_of("old", ("x", "é")), "only ASCII"),
        (edit_of("old", ("caf\ufffd", "tea")), "cannot be matched"),
        *((edit_of(name, ("x", "y")), "binary or damaged") for name in ("bin", "odd")),
        *((edit_of(name, ("x", "y")), "outside the workspace") for name in ("link", "../outside")),
        *((edit_of(name, ("x", "y")), "Use write") for name in ("none", "pipe")),
        (edit_of(".", ("x", "y")), "is a folder"),
        (edit_of("huge", ("x", "y")), "over 10 MiB"),
    ]
    results = await bench.run(*(case[0] for case in cases))
    assert [text for text, case in zip(results, cases, strict=True) if case[1] not in text] == []
    assert [file.read_bytes() for file in files] == list(contents.values())


async def test_the_other_forms_that_models_send_are_taken(bench):
    file = bench.put("a", "a b c")
    pair = {"oldText": "c", "newText": "3"}
    await bench.run(
        ("edit", {"path": "a", "oldText": "a", "newText": "1"}),
        ("edit", {"path": "a", "edits": '[{"oldText": "b", "newText": "2"}]'}),
        ("edit", {"path": str(file), "edits": [pair], **pair}),
    )
    assert file.read_text() == "1 2 3"


async def test_the_edits_of_a_message_run_in_order(bench):
    file = bench.put("a", "0")
    await bench.run(*(edit_of("a", (str(number), str(number + 1))) for number in range(9)))
    assert file.read_text() == "9"


async def test_no_edit_is_lost_among_those_of_several_sessions_and_agents(bench):
    """The agents know the folder by two names, so only the file's own lock is between them."""
    file = bench.put("a", "".join(f"<{number}>" for number in range(16)))
    (alias := bench.workspace.with_name("alias")).symlink_to(bench.workspace)

    def model(request):
        if request.messages[-1].role == "tool":
            return "done"
        first = int(request.messages[-1].text)
        return calls_of(*(edit_of("a", (f"<{number}>", f"[{number}]")) for number in range(first, 16, 4)))

    agents = [
        AgentSpec(folder.name, ScriptedBackend(model), tools=WORKSPACE_TOOLS, workspace=folder)
        for folder in (bench.workspace, alias)
    ]
    async with open_host(bench.state, agents) as host:
        runs = [await say(host, str(first), f"agent:{agents[first % 2].id}:s{first}") for first in range(4)]
        for run in runs:
            await run.result()
    assert file.read_text() == "".join(f"[{number}]" for number in range(16))


def test_a_kill_at_any_commit_leaves_each_edit_applied_once(bench):
    """Each could be applied again without an error, and the file alone does not tell the two apart."""
    calls = calls_of(*[edit_of("a", ("list:", "list: tea"))] * 2)

    async def scenario(client):
        file = bench.put("a", "list:")
        await (await client.send(Inbound.to("chat", "go"))).result()
        entries = (await client.session("chat").history()).entries
        assert [entry.text for entry in entries if entry.role == "tool"] == ["Made 1 replacement in a."] * 2
        assert file.read_text() == "list: tea tea"

    model = ScriptedBackend(in_order(calls, "done"))
    simulate([AgentSpec("main", model, tools=WORKSPACE_TOOLS, workspace=bench.workspace)], scenario)


@pytest.mark.parametrize(
    ("saved", "meanwhile", "result", "text"),
    [
        (True, "changed", "Made 1", "list: tea!"),
        (False, "changed", "Made 1", "list: tea!"),
        (False, "emptied", "not in the file", ""),
        (False, "cleaned", "Made 1", "list: tea"),
        (False, "copied", "Made 1", "list: tea"),
        (True, "copied", "Made 1", "list: tea"),
        (True, "copied and changed", "unknown whether", "list: tea!"),
    ],
)
async def test_what_happens_to_the_workspace_during_a_crash_does_not_repeat_or_lose_an_edit(
    autojump_clock, rig, bench, monkeypatch, saved, meanwhile, result, text
):
    file, replace_file = bench.put("a", "list:"), edit_module.replace_file

    def die(*arguments, **named):
        if saved:
            replace_file(*arguments, **named)
        crash.cancel()

    rig.spec = {"tools": WORKSPACE_TOOLS, "workspace": bench.workspace}
    rig.script(calls_of(edit_of("a", ("list:", "list: tea"))), "done")
    monkeypatch.setattr(edit_module, "replace_file", die)
    with trio.CancelScope() as crash:
        async with rig.open() as host:
            run = await say(host, "go")
            await trio.sleep(1)
    monkeypatch.setattr(edit_module, "replace_file", replace_file)
    if "copied" in meanwhile:
        original = bench.workspace.rename(bench.workspace.with_name("original"))
        bench.put("a", (original / "a").read_text())
    if "changed" in meanwhile:
        file.write_text(file.read_text() + "!")
    if meanwhile == "emptied":
        file.write_text("")
    if meanwhile == "cleaned":
        next(bench.workspace.glob(".*.part")).unlink()
    async with rig.open() as host:
        await host.run("main", run.id).result()
    assert result in rig.backend.requests[-1].messages[-1].text and file.read_text() == text
    assert os.listdir(bench.workspace) == ["a"]


@pytest.mark.parametrize("step", ["Document", "create_draft"])
async def test_a_stop_in_the_middle_leaves_no_draft(bench, monkeypatch, step):
    file, original = bench.put("a", "old"), getattr(edit_module, step)
    reached, stopped = threading.Event(), threading.Event()

    def held_up(*arguments):
        result = original(*arguments)
        reached.set()
        stopped.wait(10)
        return result

    def is_clean():
        with edit_module._held(context, "a"):  # The edit's own thread has let go of the file.
            return os.listdir(bench.workspace) == ["a"]

    monkeypatch.setattr(edit_module, step, held_up)
    backend = ScriptedBackend(calls_of(edit_of("a", ("old", "new"))))
    spec = AgentSpec("main", backend, tools=WORKSPACE_TOOLS, workspace=bench.workspace)
    async with open_host(bench.state, [spec]) as host:
        context = SimpleNamespace(workspace=bench.workspace, host=host)
        await say(host, "go")
        await until(reached.is_set)
        await host.session("chat").stop()
        stopped.set()
        await until(is_clean)
    assert file.read_text() == "old"


async def test_whoever_is_denied_write_cannot_edit_through_a_tool_or_a_subagent(bench):
    async def relay(ctx: ToolContext) -> str:
        return await ctx.call("edit", path="a", oldText="kept", newText="lost")

    def model(request):
        if request.messages[-1].role == "tool":
            return "done"
        if request.messages[-1].text != "go":
            return calls_of(edit_of("a", ("kept", "lost")))
        spawn = call("sessions_spawn", '{"task": "Edit it.", "wait": true}', "spawn")
        return [*calls_of(edit_of("a", ("kept", "lost")), ("relay", {})), spawn]

    file, backend = bench.put("a", "kept"), ScriptedBackend(model)
    spec = AgentSpec(
        "main", backend, tools=[*WORKSPACE_TOOLS, *SESSION_TOOLS, relay], workspace=bench.workspace
    )
    async with open_host(bench.state, [spec]) as host:
        await ask(host, "go", authority=Authority("owner", ("Wri*",)))
    results = [message.text for request in backend.requests for message in request.messages]
    assert sum("no tool called edit" in text for text in results) == 3 and file.read_text() == "kept"
