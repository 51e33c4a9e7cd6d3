"""What a command can reach: under real bubblewrap, and where there is none."""

import socket
from contextlib import ExitStack
from pathlib import Path

import pytest

from actors import Authority, ToolError
from gateway.config.sandbox import Bubblewrap, exec_status
from gateway.config.settings import load_settings
from gateway.tools.shell import sandbox, warn_if_unconfined
from tests.support.process import write_config
from tests.support.shell import need_bubblewrap, shell, use


def plant(path, text="SECRET"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture
def home(tmp_path, monkeypatch):
    need_bubblewrap()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return plant(tmp_path / "home/.ssh/key").parents[1]


@pytest.mark.parametrize("granted", [False, True])
async def test_a_linked_skills_script_runs_and_gets_its_key_only_if_that_is_granted(state, home, granted):
    front = '---\ndescription: A\nmetadata: {"openclaw": {"primaryEnv": "A_KEY"}}\n---\n'
    real = plant(home / "src/a/SKILL.md", front).parent
    plant(real / "run.sh", 'echo "${#A_KEY}"; grep -l "the-[k]ey" /proc/*/cmdline; ls ' + f"{home}")
    (state / "skills").mkdir(parents=True)
    (state / "skills/a").symlink_to(real)
    config = {"skills": {"entries": {"a": {"apiKey": "the-key-of-a"}}}}
    async with shell(state, config, mode="full", skillEnv=granted) as sh:
        assert await sh.exec(f"sh {state}/skills/a/run.sh") == f"{12 if granted else 0}\nsrc"


async def test_a_command_sees_only_system_folders_skills_and_its_workspace(
    state, home, tmp_path, monkeypatch
):
    monkeypatch.setenv("SOME_API_KEY", "SECRET")
    skill, other = plant(state / "skills/a/SKILL.md", "a skill"), plant(tmp_path / "other")
    async with shell(state, {"env": {"vars": {"KEY": "SECRET"}}}, mode="full") as sh:
        assert await sh.exec(f"cat {skill}; echo made > here; ls {state}") == "a skillskills\nworkspace"
        assert (sh.workspace / "here").read_text() == "made\n"
        (sh.workspace / "link").symlink_to(other)
        reads = f"cat link {other} {home}/.ssh/key ~/.ssh/key ../openclaw.json /proc/*/environ /proc/*/cmdline; env"
        assert "SECRET" not in await sh.exec(reads)
        writable = f"for p in {skill} /usr /etc / /proc/sys/kernel/*; do test -w $p && echo $p; done"
        assert (
            await sh.exec(f"{writable}; ls /etc/shadow /etc/ssl/private 2>/dev/null; true") == "(no output)"
        )
        facts = await sh.exec(
            "grep -E 'CapEff|NoNewPrivs' /proc/self/status; echo /proc/[0-9]*; ls /proc/self/fd"
        )
        assert facts.split() == ["CapEff:", "0" * 16, "NoNewPrivs:", "1", "/proc/1", "/proc/2", *"0123"]
        assert await sh.exec("cut -d' ' -f6 /proc/self/stat") in ("1", "2")  # Its session began inside.
        assert "workdir" in await sh.exec("ls", workdir=str(home))
    assert exec_status(load_settings(state), "main").confined


async def test_skills_are_shown_also_in_another_workspace_and_in_a_hidden_state_folder(state, home, tmp_path):
    managed = plant(state / "skills/a/run.sh", "echo managed")
    shared = plant(tmp_path / "team/b/run.sh", "echo shared")
    plant(state / "key")
    agents = {"main": {"default": True, "workspace": str(tmp_path)}, "other": {"workspace": f"{state}/own"}}
    config = {"agents": {"entries": agents}, "skills": {"load": {"extraDirs": [f"{tmp_path}/team"]}}}
    command = f"sh {managed}; sh {shared}; ls {state}/key 2>/dev/null; test -w {managed} || echo read-only"
    async with shell(state, config, mode="full") as sh:
        for agent in agents:
            assert await sh.say(use("exec", command=command), agent=agent) == "managed\nshared\nread-only"


@pytest.mark.parametrize("network", [False, True])
async def test_the_network_is_there_only_if_it_is_allowed(state, home, network):
    with socket.create_server(("127.0.0.1", 0)) as server:
        async with shell(state, mode="full", network=network) as sh:
            said = await sh.exec(f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]} && echo reached")
    assert (said == "reached") == network


async def test_the_workspace_is_writable_only_where_write_is_allowed(state, home):
    agents = {
        "main": {"default": True},
        "denied": {"tools": {"deny": ["write"]}},
        "guarded": {"tools": {"requireApproval": ["write"]}},
        "boxed": {"sandbox": {"mode": "all"}},
    }
    touch = use("exec", command="cat note; touch new")
    for name in ("", "-denied", "-guarded", "-boxed"):
        plant(state / f"workspace{name}/note", "a note")
    async with shell(state, {"agents": {"entries": agents}}, mode="full") as sh:
        for sender in (
            {"authority": Authority("guest", ("write",))},
            {"agent": "denied"},
            {"agent": "guarded"},
        ):
            said = await sh.say(touch, **sender)
            assert "a note" in said and "Read-only" in said
        assert "a note" not in await sh.say(touch, agent="boxed")
        assert not list(state.glob("workspace*/new"))
        await sh.approved(use("exec", command="touch new", ask="always"), agent="guarded")
        assert (state / "workspace-guarded/new").exists()


async def test_the_gateways_files_stay_hidden_inside_a_workspace_even_if_a_command_moves_things(
    home, tmp_path
):
    state = plant(tmp_path / "deep/state/key").parent
    plant(tmp_path / "more.json5", "{/* SECRET */}")
    config = {"$include": "../../more.json5", "agents": {"defaults": {"workspace": str(tmp_path)}}}
    async with shell(state, config, mode="full") as sh:
        await sh.exec(
            "mv deep moved; mv deep/state s; mv home h; mv more.json5 m; echo x > deep/state/planted"
        )
        assert "SECRET" not in await sh.exec("grep -r SECRET . | cut -d: -f2")
        assert "exited" in await sh.exec("unshare --user true")
    assert (state / "key").exists() and not (state / "planted").exists()


async def test_the_gateways_files_stay_hidden_inside_a_system_folder(state, home, tmp_path, monkeypatch):
    monkeypatch.setattr(sandbox, "SYSTEM", (*sandbox.SYSTEM, str(tmp_path)))
    plant(state / "key"), plant(tmp_path / "theirs/note"), plant(tmp_path / "shown", "shown")
    agents = {"main": {"default": True}, "other": {"workspace": str(tmp_path / "theirs")}}
    async with shell(state, {"agents": {"entries": agents}}, mode="full") as sh:
        assert await sh.exec(f"touch here; grep -rh -e SECRET -e shown {tmp_path}") == "shown"
        assert (sh.workspace / "here").exists()


async def test_a_link_that_is_planted_at_a_mounts_source_exposes_nothing(state, home, tmp_path):
    (tmp_path / "real").mkdir()
    (workspace := tmp_path / "named").symlink_to(tmp_path / "real")
    agents = {"defaults": {"workspace": str(workspace)}}
    config = {"agents": agents, "skills": {"load": {"extraDirs": [f"{workspace}/more"]}}}
    async with shell(state, config, mode="full") as sh:
        await sh.exec(f"cd {workspace}; for n in skills more; do rm -rf $n; ln -s {home}/.ssh $n; done")
        assert (workspace / "more/key").exists()
        assert "SECRET" not in await sh.exec(f"cat */key {home}/.ssh/key")


@pytest.mark.parametrize("name", ["skills/a", "project"])
async def test_a_link_that_is_planted_on_the_way_to_a_skill_exposes_nothing(state, home, name):
    theirs = plant(home / "theirs/SKILL.md", "---\ndescription: A\n---\nSECRET").parent
    (state / "workspace/skills").mkdir(parents=True)
    (state / "skills").mkdir()
    (state / "skills/b").symlink_to(state / "workspace/project")
    (state / "workspace" / name).symlink_to(theirs)
    async with shell(state, mode="full") as sh:
        assert "No such file" in await sh.exec(f"cat {theirs}/SKILL.md")


def test_a_source_that_becomes_a_link_after_it_was_checked_is_not_mounted(tmp_path):
    (workspace := tmp_path / "a/b").mkdir(parents=True)
    view = sandbox.View(workspace, "rw", [], [], [workspace])
    (tmp_path / "a").rename(tmp_path / "c")
    (tmp_path / "a").symlink_to(tmp_path / "c")
    with ExitStack() as opened, pytest.raises(ToolError, match="has become a link"):
        view.launch(Bubblewrap(Path("/usr/bin/bwrap"), True), [], opened)


async def test_without_a_sandbox_ask_asks_for_everything_and_the_other_modes_need_an_opt_out(
    state, tmp_path, monkeypatch
):
    plant(tmp_path / "bin/bwrap", "#!/bin/sh\necho 'No permissions to create a namespace' >&2; exit 1").chmod(
        0o755
    )
    plant(state / "workspace/bwrap", "#!/bin/sh\necho confined").chmod(0o755)
    monkeypatch.setenv("PATH", f"{state}/workspace:{tmp_path}/bin:/usr/bin:/bin")
    options = {
        "full": {"mode": "full"},
        "listed": {"mode": "allowlist"},
        "opted": {"mode": "allowlist", "unconfined": True},
        "boxed": {"host": "sandbox", "unconfined": True},
    }
    agents = {"main": {"default": True}} | {name: {"tools": {"exec": one}} for name, one in options.items()}
    hello = use("exec", command="echo hello")
    async with shell(state, {"agents": {"entries": agents}}, allowlist=["echo"]) as sh:
        run, wait = await sh.asked(hello)
        assert "unconfined" in wait.approval.text and not wait.approval.offers_always
        await run.resolve(wait.id, True)
        assert (await run.result()).text == "hello"
        for agent in ("full", "listed"):
            said = await sh.say(hello, agent=agent)
            assert "No permissions to create" in said and "tools.exec.unconfined" in said
        assert await sh.say(hello, agent="opted") == "hello"
        assert "write is not allowed" in await sh.say(
            hello, agent="opted", authority=Authority("guest", ("write",))
        )
        assert "must run in a sandbox" in await sh.say(hello, agent="boxed")
    status = exec_status(load_settings(state), "full")
    assert (status.mode, status.confined, status.runs) == (
        "full",
        False,
        False,
    ) and "namespace" in status.problem


async def test_agents_with_the_same_terms_share_one_warning(state, caplog):
    agents = {"a": {"default": True}, "b": {}, "c": {"tools": {"exec": {"mode": "full"}}}}
    write_config(state, {"agents": {"entries": agents}})
    await warn_if_unconfined(load_settings(state, {"PATH": "/nowhere"}), [*agents])
    said = [line.partition(":")[0] for line in caplog.messages]
    assert said == ["The commands of a, b run unconfined", "The commands of c cannot run"]


async def test_what_was_approved_as_confined_never_runs_unconfined(state, home, monkeypatch):
    async with shell(state) as sh:
        run, wait = await sh.asked(use("exec", command="touch ran"))
    monkeypatch.setenv("PATH", "/nowhere")
    async with shell(state) as sh:
        run = sh.host.run("main", run.id)
        await run.resolve(wait.id, True)
        assert "changed" in (await run.result()).text and not (sh.workspace / "ran").exists()
    assert "not installed" in exec_status(load_settings(state), "main").problem
