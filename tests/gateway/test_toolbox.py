"""Which tools an agent gets: those that must be turned on, and those written in Python."""

import json
import sys
from pathlib import Path

import pytest

from actors import Authority, Inbound
from gateway.config.agents import agent_specs
from gateway.config.problems import ConfigError
from gateway.config.settings import load_settings
from gateway.config.tools import OPTIONAL, expanded
from gateway.migrate.doctor import check_files
from gateway.security.review import review
from gateway.tools.toolbox import with_tools
from tests.support.process import trioclaw, until, write_config
from tests.support.rig import call
from tests.support.served import serve

WEATHER = '''
from dataclasses import dataclass
from actors import FILE_TOOLS, tool

read = FILE_TOOLS[0]

@dataclass
class Place:
    city: "str"

@tool
def weather(place: Place) -> str:
    """The weather there."""
    return f"Rain in {place.city}"

@tool
def _hidden() -> str:
    """Not offered."""

def tide(port: str) -> str:
    """The tide there."""

BOTH = [weather, tide]
'''
BASIC = {"read", "write", "edit", "memory_search"}
OPEN = {"telegram": {"dmPolicy": "open", "allowFrom": ["*"]}}
SHELL = {"enable": ["exec"], "deny": ["write"]}
DESK = {
    "channels": OPEN,
    "agents": {"entries": {"desk": {"default": True}, "mine": {"tools": SHELL}}},
    "bindings": [
        {"agentId": "mine", "match": {"channel": "telegram", "peer": {"kind": "direct", "id": "1"}}}
    ],
}


def settings_of(state, config):
    write_config(state, config)
    return load_settings(state, {"BRAVE_API_KEY": "a-key-for-tests"})


async def added_by(state, config):
    """By agent, the tools beyond those that every agent has."""
    settings = settings_of(state, config)
    async with with_tools(settings, agent_specs(settings)) as specs:
        names = {spec.id: {one.schema.name for one in spec.fixed_tools} for spec in specs}
    return {
        agent: {one for one in own - BASIC if not one.startswith("session")} for agent, own in names.items()
    }


@pytest.mark.parametrize(
    ("tools", "names"),
    [
        ({"profile": "coding", "exec": {"security": "full"}, "alsoAllow": ["*"]}, set()),
        ({"allow": [*OPTIONAL], "exec": {"mode": ["nonsense"]}, "web": 7}, set()),
        ({"enable": ["exec", "web_fetch"]}, {"exec", "process", "web_fetch"}),
        ({"enable": ["group:web", "Cron"]}, {"web_fetch", "web_search", "automations"}),
        ({"enable": [*OPTIONAL], "profile": "messaging"}, {"message"}),
        ({"enable": ["exec", "message"], "deny": ["bash"]}, {"message"}),
        ({"enable": ["exec"], "deny": ["process"]}, {"exec"}),
    ],
)
async def test_only_enable_turns_a_tool_on_and_the_policy_narrows_that(state, tools, names):
    assert await added_by(state, {"tools": tools}) == {"main": names}


async def test_an_agent_may_turn_on_more_for_itself(state):
    entries = {"a": {"default": True, "tools": {"enable": ["message"]}}, "b": {}}
    found = await added_by(state, {"tools": {"enable": ["web_fetch"]}, "agents": {"entries": entries}})
    assert found == {"a": {"web_fetch", "message"}, "b": {"web_fetch"}}


@pytest.mark.parametrize(
    ("name", "hint"), [("webfetch", '"web_fetch"'), ("*", "Name only"), ("read", "Name only")]
)
async def test_a_name_that_cannot_be_turned_on_is_an_error(state, name, hint):
    with pytest.raises(ConfigError, match=f"tools.enable: .*{hint}"):
        await added_by(state, {"tools": {"enable": [name]}})


@pytest.mark.parametrize(
    ("tools", "line"),
    [
        ({}, None),
        ({"profile": "minimal"}, None),
        ({"profile": "coding", "deny": ["group:web"]}, ["exec", "automations"]),
        ({"exec": {"security": "full"}, "enable": ["message"]}, ["message", "exec"]),
        ({"web": {"search": {"provider": "brave"}, "fetch": {"enabled": False}}}, ["web_search"]),
        ({"alsoAllow": ["cron"]}, ["automations"]),
    ],
)
def test_doctor_gives_the_line_that_a_config_lacks_and_is_content_with_it(state, tools, line):
    def advice():
        return [check.detail for check in check_files(state) if "enable: [" in check.detail]

    write_config(state, {"tools": tools})
    assert [json.loads(one.rpartition("enable: ")[2]) for one in advice()] == ([line] if line else [])
    write_config(state, {"tools": tools | {"enable": line or []}})
    assert advice() == []


@pytest.mark.parametrize(
    ("config", "found"),
    [
        ({"channels": OPEN}, set()),
        ({"tools": {"enable": ["web_fetch", "message"]}}, set()),
        ({"channels": OPEN, "tools": {"enable": ["exec"], "deny": ["write"]}}, {"tools.exec.open"}),
        (
            {"channels": {"telegram": {"groupPolicy": "open"}}, "tools": {"enable": ["web_fetch", "cron"]}},
            {"tools.web.open", "tools.automation.open", "tools.workspace_open"},
        ),
        ({"channels": {"telegram": {"groupAllowFrom": ["*"]}}, "tools": SHELL}, {"tools.exec.open"}),
        ({"channels": {"matrix": {"rooms": {"*": {}}}}, "tools": SHELL}, {"tools.exec.open"}),
        ({"channels": {"telegram": {"allowFrom": [1], "groups": {"*": {}}}}, "tools": SHELL}, set()),
        (DESK, {"tools.exec.open"}),
        (DESK | {"session": {"dmScope": "per-channel-peer"}}, set()),
        (DESK | {"tools": {"agentToAgent": {"enabled": False}}}, set()),
    ],
)
def test_the_audit_finds_tools_that_strangers_can_reach(state, config, found):
    checks = {finding.check_id for finding in review(settings_of(state, config))}
    assert {one for one in checks if one.startswith("tools.") and one.endswith("open")} == found


@pytest.fixture
def weather(state, tmp_path, monkeypatch):
    """The same tools as a file beside the config, and as an installed module with an entry point."""
    site, module = tmp_path / "site", f"weather_{tmp_path.name.replace('-', '_')}"
    (about := site / "weather-1.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text("Name: weather\nVersion: 1\n")
    (about / "entry_points.txt").write_text(f"[trioclaw.tools]\nforecasts = {module}:BOTH\n")
    (site / f"{module}.py").write_text(WEATHER)
    monkeypatch.syspath_prepend(site)
    state.mkdir(0o700)
    (state / "json.py").write_text(WEATHER, encoding="utf-8-sig", newline="\r\n")
    return module


@pytest.mark.parametrize(
    ("sources", "policy", "names"),
    [
        (["json.py"], {}, {"weather"}),
        (["json.py:tide", "json.py", "./json.py"], {"profile": "coding"}, {"weather", "tide"}),
        (["MODULE"], {"allow": ["group:plugins"]}, {"weather"}),
        (["MODULE:BOTH"], {"deny": ["Tide"]}, {"weather"}),
        (["forecasts"], {}, {"weather", "tide"}),
        (["forecasts"], {"deny": ["group:plugins"]}, set()),
        (["forecasts"], {"profile": "minimal", "alsoAllow": ["tide"]}, {"tide"}),
    ],
)
async def test_python_tools_come_from_a_file_a_module_or_an_entry_point(
    state, weather, sources, policy, names
):
    tools = {"python": [source.replace("MODULE", weather) for source in sources], **policy}
    assert await added_by(state, {"tools": tools}) == {"main": names}


@pytest.mark.parametrize("source", ["MODULE", "MODULE:tide", "forecasts"])
async def test_a_module_that_lies_in_a_workspace_is_not_run(state, tmp_path, weather, source):
    agents = {"defaults": {"workspace": str(tmp_path / "site")}}
    with pytest.raises(ConfigError, match="where the model could rewrite it"):
        await added_by(state, {"agents": agents, "tools": {"python": [source.replace("MODULE", weather)]}})
    assert weather not in sys.modules


@pytest.mark.parametrize("guarded", [[], ["weather"]])
async def test_a_python_tool_runs_unless_the_senders_group_denies_plugins(state, weather, guarded):
    def model(request):
        last = request.messages[-1]
        return last.text if last.role == "tool" else call("weather", '{"place": {"city": "Oslo"}}')

    tools = {"python": ["json.py"], "requireApproval": guarded}
    async with serve(state, {"tools": tools}, model) as served:
        run = await served.host.send(Inbound.to("chat", "Well?"))
        if guarded:
            [(_, wait)] = await until(served.host.waits)
            await run.resolve(wait.id, True)
        assert (await run.result()).text == "Rain in Oslo"
        denied = Authority(deny_tools=tuple(expanded(["group:plugins"])))
        run = await served.host.send(Inbound.to("other", "Well?", authority=denied))
        assert "not allowed" in (await run.result()).text


@pytest.mark.parametrize(
    ("source", "code", "cure"),
    [
        ("absent.py", "", "There is no file"),
        ("absent.module", "", "there is no module absent. Install it"),
        ("mine.py", "def broken(:\n", r"mine.py:1. Mend that line"),
        ("mine.py", "\nraise SystemExit('no key')", r"SystemExit: no key, at .*mine.py:2"),
        ("mine.py", "def plain(): ...", "has no tool. Mark a function"),
        ("mine.py:other", "", "no attribute 'other'"),
        ("mine.py:x", "x = 1", "not a tool"),
        ("mine.py:exec", "def exec() -> str:\n    'Run.'", 'Another tool is named "exec"'),
        ("workspace/mine.py", "raise SystemExit('it ran')", "where the model could rewrite it"),
    ],
)
async def test_a_python_source_that_cannot_be_used_is_named_with_its_cure(state, source, code, cure):
    (state / "workspace").mkdir(parents=True)
    for folder in (state, state / "workspace"):
        (folder / "mine.py").write_text(code)
    with pytest.raises(ConfigError, match=f"tools.python.0: .*{cure}"):
        await added_by(state, {"tools": {"python": [source]}})


def test_config_validate_loads_python_tools(state):
    write_config(state, {"tools": {"python": ["absent_module"]}})
    done = trioclaw("config", "validate")
    assert done.returncode == 1 and "no module absent_module" in done.stdout and not done.stderr


@pytest.mark.parametrize(
    ("tools", "found"),
    [
        ({"exec": {"unconfined": True}}, {"tools.exec.unconfined": "warn"}),
        (
            {"exec": {"unconfined": True, "mode": "full"}},
            {"tools.exec.unconfined": "critical", "tools.exec.full_with_network": "warn"},
        ),
        (
            {"exec": {"unconfined": True, "mode": "allowlist", "allowlist": ["python3"]}},
            {"tools.exec.unconfined": "critical", "tools.exec.full_with_network": "warn"},
        ),
        (
            {
                "exec": {"mode": "deny"},
                "web": {"fetch": {"ssrfPolicy": {"dangerouslyAllowPrivateNetwork": True}}},
            },
            {"tools.web.private_network": "warn"},
        ),
    ],
)
def test_the_audit_finds_guards_that_are_switched_off(state, tools, found):
    findings = review(settings_of(state, {"tools": {"enable": ["exec", "web_fetch"], **tools}}))
    assert {one.check_id: one.severity for one in findings if one.check_id.startswith("tools.")} == found


def test_the_audit_finds_a_workspace_that_holds_the_gateways_own_code(state):
    agents = {"defaults": {"workspace": str(Path(sys.prefix).parent)}}
    findings = review(settings_of(state, {"agents": agents, "tools": {"enable": ["exec"]}}))
    assert "tools.exec.own_code" in {one.check_id for one in findings}
