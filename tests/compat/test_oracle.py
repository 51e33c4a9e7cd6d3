"""Routing, freshness and config verdicts, as recorded from OpenClaw."""

import json
import time
from contextlib import suppress

import msgspec
import pytest
from click.testing import CliRunner

from actors import Origin, Refused, SessionRow
from actors.core.session import freshness
from gateway.cli import main
from gateway.config.settings import load_settings
from tests.support.oracle import cases
from tests.support.process import trioclaw, write_config


def test_routing(compat, state):
    recorded = cases(compat / "oracle/routing.jsonl")
    checked = 0
    for name, config in json.loads((compat / "oracle/configs.json").read_text()).items():
        write_config(state, config)
        own = [case for case in recorded if case["config"] == name and "collision" not in case["tags"]]
        lines = "".join(json.dumps(case["inbound"]) + "\n" for case in own)
        answer = CliRunner().invoke(main, ["route", "--json", "-"], lines, catch_exceptions=False)
        assert [json.loads(line) for line in answer.stdout.split("\n")[:-1]] == [
            case["expect"] for case in own
        ], name
        checked += len(own)
    assert checked == sum("collision" not in case["tags"] for case in recorded) > 0


def test_conversations_that_openclaw_merges_stay_apart(compat, state):
    """Each recorded collision gets the key of no other recorded conversation, or is refused as blank."""
    recorded, checked = cases(compat / "oracle/routing.jsonl"), 0
    for name, config in json.loads((compat / "oracle/configs.json").read_text()).items():
        write_config(state, config)
        routing, own = load_settings(state).routing, [case for case in recorded if case["config"] == name]
        for case in (case for case in own if "collision" in case["tags"]):
            origin, theirs = msgspec.convert(case["inbound"], Origin), case["expect"]["sessionKey"]
            checked += 1
            if not origin.peer.id.strip():
                with pytest.raises(Refused, match="blank"):
                    routing.route(origin)
                continue
            key = routing.route(origin).key
            sharing = [one for one in own if one is not case and key_of(routing, one["inbound"]) == key]
            # Under per-peer, equal ids on different channels share a session by definition.
            assert all(
                routing.dm_scope == "per-peer"
                and one["inbound"]["peer"]["id"].lower() == origin.peer.id.lower()
                for one in sharing
            ), case
            # OpenClaw's key stands only for the one conversation that it spells out.
            assert (key == theirs) == (
                origin.peer.id in ("123456789", "@bob:example.org", "unknown", "ops")
            ), case
    assert checked == sum("collision" in case["tags"] for case in recorded) > 0


def key_of(routing, inbound):
    with suppress(Refused):
        return routing.route(msgspec.convert(inbound, Origin)).key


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
