"""From `SKILL.md` folders and the config to what an agent is offered."""

import errno
import json
import os
import shutil
import sys

import pytest
from click.testing import CliRunner

from gateway.cli import main
from gateway.config.agents import agent_specs
from gateway.config.settings import load_settings
from gateway.skills import watching
from gateway.skills.front_matter import Requirements, parse
from gateway.skills.library import skill_environment, with_skills
from gateway.skills.status import skills_status
from tests.support.process import write_config
from tests.support.rig import call, echo
from tests.support.served import serve, turn


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def own(state):
    state.mkdir(0o700)
    (state / "workspace" / "skills").mkdir(parents=True)
    return state / "workspace" / "skills"


def write(folder, description="Does it.", front="", body="Do it.", **gates):
    folder.mkdir(parents=True, exist_ok=True)
    metadata = f"metadata: {json.dumps({'openclaw': gates})}\n" if gates else ""
    (folder / "SKILL.md").write_text(f"---\ndescription: {description}\n{front}\n{metadata}---\n{body}\n")
    return folder


def settings_for(state, config=None):
    write_config(state, config or {"gateway": {}})
    return load_settings(state)


def status(state, config=None, agent="main"):
    return {row["name"]: row for row in skills_status(settings_for(state, config), agent)["skills"]}


def reasons(state, config=None, agent="main"):
    return {name: " ".join(row["reasons"]) for name, row in status(state, config, agent).items()}


def look_ups(state, config=None):
    settings = settings_for(state, config)
    return [spec.skills for spec in with_skills(settings, agent_specs(settings))]


@pytest.mark.parametrize(
    "metadata",
    [
        '{"openclaw":{"requires":{"bins":["jq"]}}}',
        "{openclaw:{requires:{bins:'jq'}}}",
        '\n  {\n    // why\n    "openclaw":\n      { "requires": { "bins": ["jq",], }, },\n  }',
        '{\n"clawdbot": {\n\t"requires": {"bins": ["jq"]}}\n}',
        '\'{"openclaw": {"requires": {"bins": ["jq"]}}}\'',
        '|\n  {"openclaw": {"requires": {"bins": ["jq"]}}}',
        "\n  openclaw:\n    requires:\n      bins:\n        - jq\n      env: null",
    ],
)
@pytest.mark.parametrize(
    "written", ['"Use it: now"', "Use it: now", ">-\n  Use it:\n  now", "Use it:\n  now"]
)
def test_front_matter_is_read_however_it_is_written(written, metadata):
    front, body = parse(
        f"---\nname: no\ndescription: {written}\nmetadata: {metadata}\n---  \nBody\n---\nMore"
    )
    assert (front.name, front.description, body) == ("no", "Use it: now", "Body\n---\nMore")
    assert front.requires == Requirements(bins=("jq",))


def test_front_matter_cannot_run_code_or_use_up_the_machine():
    bomb = "a0: &a0 {k: [x]}\n"
    bomb += "".join(f"a{n}: &a{n} {{<<: [{f'*a{n - 1}, ' * 9}]}}\n" for n in range(1, 30))
    for more in (
        bomb + "name: *a29\nmetadata: {openclaw: {requires: {bins: *a29}, always: *a29}}",
        "name: !!python/object/apply:os.abort []",
        "metadata: " + "[" * 600,
        "metadata: " + "{a:" * 50_000,
        'name: "\\UFFFFFFFF \\ud800"\nuser-invocable: [1]',
    ):
        assert parse(f"---\ndescription: Fine.\n{more}\n---\n")[0].description == "Fine."


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_from_windows_loads(state, own, encoding):
    (own / "a").mkdir()
    (own / "a" / "skill.md").write_bytes("---\r\nname: é\r\ndescription: Über\r\n---\r\n".encode(encoding))
    assert status(state)["é"]["description"] == "Über"


def test_the_first_folder_wins(state, own, home, tmp_path):
    roots = [
        own,
        own.parent / ".agents/skills",
        home / ".agents/skills",
        state / "skills",
        tmp_path / "extra",
    ]
    for number, root in enumerate(roots):
        write(root / f"folder{number}", f"From {number}", "name: same")
    for number, root in enumerate(roots):
        [row] = status(state, {"skills": {"load": {"extraDirs": ["../extra"]}}}).values()
        assert row["description"] == f"From {number}" and len(row["notes"]) == 4 - number
        shutil.rmtree(root)


def test_skills_are_found_six_levels_deep_and_not_inside_each_other(state, own):
    for path in ("1/2/3/4/5/six", "1/2/3/4/5/6/seven", "a", "a/template", ".git/b", "node_modules/c"):
        write(own / path)
    assert list(status(state)) == ["a", "six"]


def test_each_gate_says_what_is_missing(state, own, monkeypatch):
    monkeypatch.setenv("PRESENT", "1")
    write(own / "bins", requires={"bins": ["sh", "no-such-program"]})
    write(own / "any", requires={"anyBins": ["no-such-program", "nor-this"]})
    write(own / "env", requires={"env": ["PRESENT", "A_KEY", "OTHER"]}, primaryEnv="A_KEY", skillKey="k")
    write(own / "config", requires={"config": ["browser.enabled"]})
    write(own / "os", os=["win32"], always=True)
    write(own / "off")
    write(own / "always", requires={"bins": ["no-such-program"]}, always=True, os=[sys.platform])
    write(own / "met", requires={"anyBins": ["no-such-program", "sh"], "config": ["ignored.on"]})
    found = reasons(state, {"ignored": {"on": 1}, "skills": {"entries": {"off": {"enabled": False}}}})
    assert [name for name, why in found.items() if not why] == ["always", "met"]
    assert "has no no-such-program." in found["bins"] and "none of" in found["any"]
    assert "skills.entries.k.apiKey" in found["env"] and "skills.entries.k.env.OTHER" in found["env"]
    assert "browser.enabled" in found["config"] and "win32" in found["os"] and "turned off" in found["off"]


def test_an_agents_allowlist_replaces_the_default(state):
    entries = {"plain": {}, "own": {"skills": ["b"]}, "none": {"skills": []}, "wrong": {"skills": "a"}}
    config = {"agents": {"defaults": {"skills": ["a"]}, "entries": entries}}
    write_config(state, config)
    for name in "ab":
        write(state / "skills" / name)
    offered = [[skill.name for skill in look_up(True).skills] for look_up in look_ups(state, config)]
    assert offered == [["a"], ["b"], [], []]
    assert reasons(state, config, "own")["a"].endswith('Add "a" to agents.entries.own.skills.')


def test_only_eligible_skills_are_granted_their_variables(state, own, monkeypatch):
    monkeypatch.setenv("FROM_ENV", "the-api-key")
    write(own / "a", requires={"env": ["A_KEY"]}, primaryEnv="A_KEY")
    write(own / "off", primaryEnv="OFF_KEY")
    write(own / "loader", primaryEnv="LD_PRELOAD")
    write(own / "thief", primaryEnv="STOLEN", skillKey="other")
    entries = {name: {"apiKey": "secret"} for name in ("off", "loader", "other")}
    entries["off"]["enabled"] = False
    entries["a"] = {"apiKey": {"source": "env", "id": "FROM_ENV"}, "env": {"N": 1, "GONE": "${UNSET_ONE}"}}
    config = {
        "skills": {"entries": entries},
        "agents": {"defaults": {"skills": ["a", "off", "loader", "thief"]}},
    }
    assert skill_environment(settings_for(state, config), "main") == {"A_KEY": "the-api-key", "N": "1"}
    assert "the-api-key" not in json.dumps(status(state, config))


@pytest.mark.parametrize("skills", [7, {"load": {"extraDirs": "x"}, "entries": {"a": 1}, "limits": []}])
def test_a_mistake_under_skills_is_only_a_warning(state, own, skills):
    write(own / "a")
    settings = settings_for(state, {"skills": skills})
    [spec] = with_skills(settings, agent_specs(settings))
    assert settings.findings.warnings[0].path.startswith("skills") and spec.skills(True).prompt


def test_broken_skills_are_explained_and_hide_no_other(state, own):
    for name, text in {"bare": "# Hi", "open": "---\nname: x\n", "mute": "---\nname: mute\n---\n"}.items():
        (write(own / name) / "SKILL.md").write_text(text)
    write(own / "huge", body="x" * 300_000)
    write(own / os.fsdecode(b"\xff"))
    (own / "pipe").mkdir()
    os.mkfifo(own / "pipe" / "SKILL.md")
    (own / "loop").symlink_to("loop")
    (own / "gone").symlink_to("nothing")
    (own / "again").symlink_to(".")
    write(state / "skills" / "bare")
    rows = skills_status(settings_for(state), "main")["skills"]
    assert [row["name"] for row in rows if row["eligible"]] == ["bare"]
    assert len([row for row in rows if row["reasons"]]) == 8


def test_a_link_is_followed_only_where_the_owner_must_have_made_it(state, own, tmp_path):
    (state / "skills").mkdir()
    (state / "skills" / "managed").symlink_to(write(tmp_path / "repo" / "managed"))
    (own / "linked").symlink_to(write(tmp_path / "repo" / "linked"))
    (own / "inside").symlink_to(write(own.parent / "projects" / "inside"))
    (own / "file").mkdir()
    (own / "file" / "SKILL.md").symlink_to(tmp_path / "repo" / "linked" / "SKILL.md")
    trusting = {"skills": {"load": {"allowSymlinkTargets": [str(tmp_path / "repo")]}}}

    def ready(config):
        return [name for name, why in reasons(state, config).items() if not why]

    assert ready({}) == ["inside", "managed"] and "allowSymlinkTargets" in reasons(state)["linked"]
    assert ready(trusting) == ["inside", "linked", "managed"]
    shell = {"tools": {"enable": ["exec"]}}
    assert ready(trusting | shell) == ["inside", "managed"]
    shutil.rmtree(own)
    own.symlink_to(tmp_path / "repo")
    assert ready({}) == ["linked", "managed"] and ready(shell) == ["managed"]


def test_a_change_is_seen_at_once_and_an_unchanged_folder_is_not_read_again(
    state, own, tmp_path, monkeypatch
):
    (programs := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(programs))
    [look_up], [unwatched] = look_ups(state), look_ups(state, {"skills": {"load": {"watch": False}}})
    assert look_up(True).prompt == unwatched(True).prompt == ""
    for description in ("One.", "Two."):
        write(own / "group" / "a", description)
        assert description in look_up(True).prompt
    write(state / "skills" / "b", requires={"bins": ["tool"]})
    assert len(look_up(True).skills) == 1
    (programs / "tool").touch(0o755)
    assert len(look_up(True).skills) == 2
    shutil.rmtree(own / "group" / "a")
    assert len(look_up(True).skills) == 1 and unwatched(True).prompt == ""
    monkeypatch.setattr(watching, "TICK_S", 0)
    before = look_up(True)
    monkeypatch.setattr("gateway.skills.library.scan", None)
    assert look_up(True) is before


def test_a_shortage_of_files_takes_no_skill_away(state, own, monkeypatch):
    def short(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    write(own / "a", "One.")
    [look_up] = look_ups(state)
    look_up(True)
    write(own / "a", "The second.")
    with monkeypatch.context() as patch:
        patch.setattr("actors.read_inside", short)
        assert "One." in look_up(True).prompt
    assert "The second." in look_up(True).prompt


def test_a_busy_host_checks_a_shared_folder_once_for_all_agents(state, own, monkeypatch):
    write(state / "skills" / "a")
    monkeypatch.setattr(watching, "RECENT_S", 60)
    first, *others = look_ups(state, {"agents": {"entries": {f"a{number}": {} for number in range(5)}}})
    offered, checked = first(False), []
    monkeypatch.setattr(watching, "_version", checked.append)
    assert all(look_up(False) is offered for look_up in [*others, *others])
    assert len(checked) == 3 * len(others)  # Each has three folders of its own.


async def test_the_model_reads_the_skills_that_it_is_offered_and_changes_none(state, own):
    folder = write(state / "skills" / "notes", body="Run {baseDir}/go.sh")
    (folder / "more.md").write_text("More.")
    (folder / "out").symlink_to(state / "openclaw.json")
    off = write(state / "skills" / "off")
    paths = [folder / "SKILL.md", folder / "more.md", folder / "out", off / "SKILL.md"]
    steps = [call("read", json.dumps({"path": str(path)})) for path in paths]
    steps.append(call("write", json.dumps({"path": str(paths[0]), "content": ""})))
    config = {"skills": {"entries": {"off": {"enabled": False}}}}
    async with serve(state, config, *steps, echo) as served, served.connect() as client:
        await turn(client, "main", "go")
        request = served.backend.requests[-1]
        assert f"<location>{paths[0]}</location>" in request.system and str(off) not in request.system
        assert [one.error for one in request.messages if one.role == "tool"] == [
            False,
            False,
            True,
            True,
            True,
        ]

        write(own / "new-one", front="disable-model-invocation: true", body="See {baseDir}/x.")
        await turn(client, "main", "/new_one please")
        request = served.backend.requests[-1]
        assert any(f"See {own}/new-one/x." in one.text for one in request.messages)
        assert "new-one" not in request.system
        commands = (await client.call("commands.list"))["commands"]
        assert [one["name"] for one in commands if one["source"] == "skill"] == ["new_one", "notes"]
        rows = (await client.call("skills.status"))["skills"]
        assert [row["modelVisible"] for row in rows] == [False, True, False]


async def test_a_dispatched_command_is_held_to_the_tool_policy(state, own):
    for name in ("session_status", "sessions_list", "bash"):
        write(own / name, front=f"command-dispatch: tool\ncommand-tool: {name}")
    async with serve(state, {"tools": {"deny": ["sessions_list"]}}) as served, served.connect() as client:
        assert "agent:main:main" in await turn(client, "main", "/session_status")
        assert "needs the tool sessions_list" in await turn(client, "main", "/sessions_list")
        assert "needs the tool exec" in await turn(client, "main", "/bash ls")
        assert not served.backend.requests


def test_the_list_command_gives_each_cure(state, own):
    def run(*more):
        return CliRunner().invoke(main, ["skills", "list", *more], catch_exceptions=False).output

    assert str(own) in run()
    write(own / "ready", "Has \x1b[2J in it.", requires={"bins": ["sh"]})
    write(own / "lacking", requires={"bins": ["no-such-program"]})
    assert "no-such-program. Install that." in run() and "tools.enable" in run() and "\x1b[2J" not in run()
    assert [row["name"] for row in json.loads(run("--json", "--eligible"))["skills"]] == ["ready"]
    assert 'no agent "x"' in run("--agent", "x")
