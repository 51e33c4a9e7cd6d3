"""Routing, freshness and config verdicts, as recorded from OpenClaw."""

import json
import time

import pytest

from actors import SessionRow
from actors.session import freshness
from gateway.config.settings import load_settings
from tests.support.oracle import cases
from tests.support.process import trioclaw, write_config


def test_routing(compat, state):
    recorded = cases(compat / "oracle/routing.jsonl")
    checked = 0
    for name, config in json.loads((compat / "oracle/configs.json").read_text()).items():
        write_config(state, config)
        own = [case for case in recorded if case["config"] == name and "collision" not in case["tags"]]
        answer = trioclaw(
            "route", "--json", "-", input="".join(json.dumps(case["inbound"]) + "\n" for case in own)
        )
        assert [json.loads(line) for line in answer.stdout.split("\n")[:-1]] == [
            case["expect"] for case in own
        ], name
        checked += len(own)
    assert checked == sum("collision" not in case["tags"] for case in recorded) > 0


@pytest.fixture
def host_zone(monkeypatch):
    def use(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    yield use
    monkeypatch.undo()
    time.tzset()


def test_freshness(compat, state, host_zone):
    for case in cases(compat / "oracle/freshness.jsonl"):
        host_zone(case["tz"])
        write_config(state, {"session": case["session"]})
        rule = freshness.rule_for(load_settings(state).policy, case["type"], case["channel"] or "")
        row = SessionRow("k", "id", 0, case["updatedAt"], case["sessionStartedAt"], case["lastInteractionAt"])
        reason = freshness.stale_reason(rule, row, case["now"])
        assert {"fresh": reason is None, "reason": reason} == case["expect"], case


def test_config_verdicts(compat, monkeypatch):
    folders = list(compat.glob("oracle/configs/*/expected.json"))
    assert folders
    for path in folders:
        expected = json.loads(path.read_text())
        with monkeypatch.context() as patch:
            for name, value in (expected["env"] | {"TRIOCLAW_STATE_DIR": str(path.parent)}).items():
                patch.setenv(name, value)
            answer = trioclaw("config", "validate", "--json")
            verdict = json.loads(answer.stdout)
            assert (answer.returncode, verdict["valid"]) == (expected["exitCode"], expected["valid"]), path
            for issue in expected["issues"]:
                assert any(ours["path"].startswith(issue["path"]) for ours in verdict["issues"]), issue
            if expected["valid"]:
                settings, loaded = load_settings(), expected["loaded"]
                assert list(settings.agents) == loaded["agentIds"]
                assert settings.routing.dm_scope == loaded["session"].get("dmScope", "main")
                assert settings.routing.identity_links == loaded["session"].get("identityLinks", {})
