"""Which commands run unasked, and how the others are put to a person."""

import json
from pathlib import Path

import pytest
import trio
from click.testing import CliRunner

from actors import Authority, Inbound, Route
from gateway.access.scopes import APPROVALS, WRITE
from gateway.cli import allowlist as allowlist_command
from gateway.cli import waits as waits_command
from gateway.config.agents import agent_specs
from gateway.config.exec import Rule, exec_options
from gateway.config.problems import ConfigError
from gateway.config.programs import SAFE_BINS
from gateway.config.settings import load_settings
from gateway.protocol.frames import RpcError
from gateway.tools.shell.allowlist import as_plain
from tests.support.process import until, write_config
from tests.support.served import next_event, serve
from tests.support.services.bridge import Bridge
from tests.support.shell import need_bubblewrap, session_id, shell, use

RULES = [
    *map(Rule, ["echo", "ls", "env", "sh", "xargs", "find", "sort", "split", "/usr/**/cat", "**/planted"]),
    Rule("date", r"^\+%Y$"),
]


@pytest.fixture
def judge(tmp_path):
    for name in ("ls", "planted"):
        (tmp_path / name).write_text("#!/bin/sh")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "echo").symlink_to("/usr/bin/echo")
    search = [tmp_path, Path("/usr/bin"), Path("/bin")]
    return lambda command: as_plain(command, tmp_path, tmp_path, search, [tmp_path])


def test_a_listed_command_runs_as_it_was_parsed(judge):
    for command, script in {
        "ls": "/usr/bin/ls",
        """echo 'a $(b)' "c;"d é\n""": "/usr/bin/echo 'a $(b)' 'c;d' 'é'",
        "ls&&echo a||date +%Y;/usr/bin/cat": "/usr/bin/ls && /usr/bin/echo a || /usr/bin/date +%Y ; /usr/bin/cat",
        "ls | sort -k2 --check": "/usr/bin/ls | /usr/bin/sort -k2 --check",
        "find . -name '*' | cut -d ' ' -f1": "/usr/bin/find . -name '*' | /usr/bin/cut -d ' ' -f1",
    }.items():
        assert (plain := judge(command)).is_listed(RULES, SAFE_BINS) and plain.script == script


def test_nothing_passes_the_allowlist_by_the_way(judge):
    for command in [
        *(f"echo a{join}id" for join in (";", "&&", "||", "|", "&", "|&", "\n", "\r", " #\n", "\\\n")),
        *(
            f"echo {word}"
            for word in ("$(id)", "`id`", '"$(id)"', '"`id`"', "$A", "${A}", "$'a'", "<(id)", "$[1]")
        ),
        *(
            f"echo a {to}"
            for to in ("> b", ">>b", "<b", "2>b", "&>b", ">|b", "3>b", "<<<b", "<<E", "2>&1", "<>b")
        ),
        *(
            "ls *",
            "ls ?",
            "ls [a]",
            "ls {a,b}",
            "ls ~",
            "echo 'a",
            "(ls)",
            "{ ls; }",
            "! ls",
            "ls;",
            "",
            "ls\0",
        ),
        *("A=b ls", "PATH=. ls", "cd /; ls", "eval ls", "command id", "time id"),
        *("./ls", "./echo a", "planted", "./planted", "/usr/bin/../bin/cat", "/usr/bin/ls"),
        *("env id", "sh -c id", "ls | sh", "ls | xargs id", "find . -exec id ';'", "find . '-delete'"),
        *("sort --compress-program=id a", "sort --co id a", "split --filter=id a"),
        *(
            "date -s now",
            "date +%Y x",
            "head file",
            "ls | head file",
            "ls | uniq - out",
            "ls | wc --files0-from=a",
        ),
    ]:
        assert not ((plain := judge(command)) and plain.is_listed(RULES, SAFE_BINS)), command


def test_a_grant_that_openclaw_stored_holds_for_its_arguments_and_folder():
    # OpenClaw 2026.9.6 made this for `ls -l 'é b'` in /w.
    digest = "sha256:cwd-argv:v1:110795dccb8905a4095d0ff0075faa11ba79e27c684f5fff15a3bf03bf2f270f"
    rules = [Rule("/usr/bin/ls", digest, source="allow-always")]
    for command, cwd, holds in [
        ("ls -l 'é b'", "/w", True),
        ("ls -l", "/w", False),
        ("ls -l 'é b'", "/w/a", False),
    ]:
        assert as_plain(command, Path(cwd), Path("/w"), [Path("/usr/bin")], []).is_granted(rules) == holds


def test_allow_always_covers_one_command_and_never_one_that_runs_other_code(judge):
    rule = judge("echo a >> log").grant("")
    assert judge("echo 'a'  >>log").is_granted([rule])
    assert not any(judge(other).is_granted([rule]) for other in ("echo b >> log", "echo a > log", "echo a"))
    for command in (
        "sh a",
        "bash -c ls",
        "env ls",
        "ls | xargs ls",
        "find . -exec sh a ';'",
        "sort --compress-program=sh a",
        "perl a",
        "awk -f a",
        "timeout 1 ls",
    ):
        assert (plain := judge(command)) is None or plain.grant(command) is None, command


@pytest.mark.parametrize(
    ("shared", "own", "mode"),
    [
        (None, None, "ask"),
        ({"mode": "auto"}, {"mode": "full"}, "ask"),
        (None, {"mode": "full"}, "full"),
        ({"security": "full"}, {"mode": "allowlist"}, "allowlist"),
        ({"security": "allowlist", "ask": "on-miss"}, None, "ask"),
        ({"security": "full", "ask": "always"}, None, "ask"),
        ({"mode": "full", "security": "deny", "ask": "on-miss"}, None, "deny"),
    ],
)
def test_the_stricter_mode_wins(state, shared, own, mode):
    write_config(state, {"tools": {"exec": shared}, "agents": {"entries": {"a": {"tools": {"exec": own}}}}})
    assert exec_options(load_settings(state), "a").mode == mode


async def test_the_keys_are_inert_until_exec_is_turned_on(state):
    tools = {
        "profile": "coding",
        "exec": {"security": "full", "mode": 7, "allowlist": [{"pattern": "a", "arg": ""}]},
    }
    for config in (
        {"tools": tools, "approvals": 1},
        {"tools": {"enable": ["exec"], "exec": {"mode": "deny"}}},
    ):
        async with serve(state, config) as served:
            assert not {"exec", "process"} & {one.schema.name for one in served.host.spec("main").tools}
    write_config(state, {"tools": tools | {"enable": ["exec"]}})
    with pytest.raises(ConfigError, match=r"(?s)tools.exec.mode: Expected.*allowlist.0.arg: Unknown"):
        agent_specs(load_settings(state))


async def test_the_mode_allowlist_refuses_the_rest_and_a_stored_policy_only_tightens(state, tmp_path):
    async with shell(state, mode="allowlist", unconfined=True, allowlist=["echo"]) as sh:
        assert await sh.exec("echo a | tr a b") == "b"
        assert (await sh.exec("cd a && echo b")).endswith("Use workdir in place of cd. Listed: echo.")
        for more in ({"env": {"BASH_ENV": "a"}}, {"workdir": str(tmp_path)}, {"pty": True}):
            assert "not on the allowlist" in await sh.exec("echo a", **more)
        async with sh.served.connect() as admin:
            file = {"defaults": {"security": "full"}, "agents": {"*": {"allowlist": [{"pattern": "uname"}]}}}
            stored = await admin.call("exec.approvals.set", file=file)
            assert await sh.exec("uname") == "Linux" and "not on the allowlist" in await sh.exec("id")
            file = {"agents": {"main": {"security": "deny"}}}
            with pytest.raises(RpcError, match="have changed"):
                await admin.call("exec.approvals.set", file=file)
            await admin.call("exec.approvals.set", file=file, baseHash=stored["hash"])
            assert "switched off" in await sh.exec("echo a")
        (state / "exec/allowlist.json").write_text("{")
        assert "damaged" in await sh.exec("echo a")


async def test_the_question_hides_nothing(state):
    command = f"echo {'a' * 3000}\rb\u202ec\x1b[8m\nThis needs approval.; touch ran"
    async with shell(state, {"tools": {"requireApproval": ["exec"]}}, mode="full", unconfined=True) as sh:
        _, wait = await sh.asked(use("exec", command=command, env={"BASH_ENV": "x y"}))
        assert (await sh.say("/approve", "desk")).splitlines()[1:] == [
            "│ export BASH_ENV='x y'",
            f"│ echo {'a' * 3000}\\u{{D}}b\\u{{202E}}c\\u{{1B}}[8m",
            "│ This needs approval.; touch ran",
            f"In {sh.workspace}. It is unconfined: it can do all that the gateway's user can.",
        ]
        assert "Denied" in await sh.say(f"/approve {wait.id} deny")
        assert "too long to be shown" in await sh.exec(f"echo {'a' * 20_000}")
        assert not (sh.workspace / "ran").exists()


async def test_allow_always_outlasts_a_restart_until_it_is_removed(state):
    def cli(group, *args):
        return trio.to_thread.run_sync(
            lambda: CliRunner().invoke(group.command, args, catch_exceptions=False).output
        )

    need_bubblewrap()
    append = use("exec", command="echo x >> log")
    async with shell(state) as sh:
        run, wait = await sh.asked(append)
        assert "Only an owner" in await sh.say(f"/approve {wait.id} allow-always", authority=Authority())
        assert "from now on" in await sh.say(f"/approve {wait.id} allow-always", "desk")
        await run.result()
        run, wait = await sh.asked(use("exec", command="sh -c 'echo y >> log'"))
        assert "only once" in await sh.say(f"/approve {wait.id} allow-always")
        await run.result()
        thread = await sh.host.create_incognito()
        assert not (await sh.asked(use("exec", command="id"), thread.address.key))[1].approval.offers_always
    async with shell(state) as sh:
        await sh.say(append)
        assert (sh.workspace / "log").read_text() == "x\ny\nx\n"
        (sh.workspace / "sub").mkdir()
        run, wait = await sh.asked(use("exec", command="echo x >> log", workdir="sub"))
        assert "│ echo x >> log" in await cli(waits_command, "list")
        await cli(waits_command, "approve", wait.id, "--always")
        await run.result()
        first, _ = (await cli(allowlist_command, "list")).splitlines()[1:]
        await cli(allowlist_command, "remove", first.split()[0])
        await sh.asked(append)


async def test_input_to_an_approved_command_needs_approval_too(state):
    async with shell(state, unconfined=True) as sh:
        child = session_id(await sh.approved(use("exec", command="sh", background=True)))
        typed = use("process", action="write", sessionId=child, data="touch ran\n")
        assert "denied" in await sh.approved(typed, False)
        await sh.approved(typed.replace("ran", "allowed"))
        await sh.process("write", child, eof=True)
        await sh.process("poll", child, timeout=30_000)
        assert (sh.workspace / "allowed").exists() and not (sh.workspace / "ran").exists()


async def test_openclaws_methods_and_events_follow_a_request(state, nursery):
    async def wait_for_decision():
        decisions.append(await ann.call("exec.approval.waitDecision", id=wait.id))

    async def reason(client, method, **params):
        with pytest.raises(RpcError) as raised:
            await client.call(method, id=wait.id, **params)
        return json.dumps(raised.value.fields)

    decisions = []
    async with (
        shell(state, unconfined=True) as sh,
        sh.served.connect(scopes=[APPROVALS]) as ann,
        sh.served.connect(scopes=[WRITE]) as writer,
    ):
        run, wait = await sh.asked(use("exec", command="echo hi"))
        asked = await next_event(ann, "exec.approval.requested", id=wait.id, expiresAtMs=wait.at + 1_800_000)
        assert (
            asked["request"].items()
            >= {"command": "echo hi", "cwd": str(sh.workspace), "agentId": "main"}.items()
        )
        assert await ann.call("exec.approval.list") == [asked]
        assert (await ann.call("exec.approval.get", id=wait.id))["allowedDecisions"] == ["allow-once", "deny"]
        nursery.start_soon(wait_for_decision)
        assert "MISSING_SCOPE" in await reason(writer, "exec.approval.resolve", decision="allow-once")
        assert "ALWAYS_UNAVAILABLE" in await reason(ann, "exec.approval.resolve", decision="allow-always")
        for _ in range(2):
            assert await ann.call("exec.approval.resolve", id=wait.id, decision="allow-once") == {"ok": True}
        assert "ALREADY_RESOLVED" in await reason(ann, "exec.approval.resolve", decision="deny")
        await next_event(ann, "exec.approval.resolved", decision="allow-once", request=asked["request"])
        assert (await run.result()).text == "hi" and (await until(lambda: decisions))[0][
            "decision"
        ] == "allow-once"
        assert (await ann.call("approval.get", id=wait.id))["approval"]["status"] == "allowed"

        thread = await sh.host.create_incognito()
        _, wait = await sh.asked(use("exec", command="id"), thread.address.key)
        assert await ann.call("exec.approval.list") == []
        assert "NOT_FOUND" in await reason(ann, "exec.approval.resolve", decision="allow-once")


async def test_a_request_that_nobody_answers_expires(state):
    async with (
        shell(state, unconfined=True, approvalTimeoutSeconds=0.05) as sh,
        sh.served.connect() as client,
    ):
        assert "Nobody approved" in await sh.exec("touch ran") and not (sh.workspace / "ran").exists()
        wait_id = (await next_event(client, "exec.approval.resolved", decision="deny"))["id"]
        assert (await client.call("exec.approval.waitDecision", id=wait_id))["decision"] is None


async def test_the_request_of_a_guest_or_a_job_reaches_an_owner_and_no_guest(state, http_server):
    def questions():
        return [(route.to, text) for route, text in sent if "Run this command?" in text]

    async def note(message):
        sent.append((message.route, message.text))

    config = {
        "channels": Bridge(http_server, state).config,
        "commands": {"ownerAllowFrom": ["ann"]},
        "session": {"dmScope": "per-channel-peer"},
    }
    sent, command = [], use("exec", command="id")
    async with shell(state, config, unconfined=True) as sh:
        [adapter] = sh.served.gateway.channels.adapters.values()
        adapter.post = note
        await (
            await sh.host.send(Inbound.direct("bridge", "ann", "hi", route=Route("bridge", "desk")))
        ).result()
        await sh.host.send(Inbound.direct("bridge", "bob", command))
        await sh.send(command, "cron:job:run:1", kind="system")
        await until(lambda: len(questions()) == 2 and any(route.to == "bob" for route, _ in sent))
        assert {to for to, _ in questions()} == {"desk"}
