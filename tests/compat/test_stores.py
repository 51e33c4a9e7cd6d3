"""Stores that OpenClaw wrote."""

import json
import subprocess

import pytest

from actors import Inbound
from gateway.config.agents import agent_specs
from gateway.config.settings import load_settings
from tests.support.openclaw import bytes_in
from tests.support.process import trioclaw
from tests.support.rig import without_envelopes
from tests.support.served import serve, turn
from tests.support.stores import everything_in


def shown(entry):
    calls = [{"id": c.id, "name": c.name, "arguments": json.loads(c.arguments)} for c in entry.calls]
    return entry.at, {"tool": "toolResult"}.get(entry.role, entry.role), entry.text, calls, entry.call_id


def expected(item):
    text = item.get("shownText", item["text"])
    return item["timestamp"], item["role"], text, item.get("toolCalls", []), item.get("toolCallId", "")


@pytest.mark.parametrize("form", ["legacy", "current"])
async def test_it_is_imported_as_recorded_and_its_conversations_go_on(compat, state, tmp_path, form):
    (home := tmp_path / "home").mkdir()
    subprocess.run(["tar", "xzf", compat / f"stores/{form}/state.tar.gz", "-C", home], check=True)
    recorded, before = json.loads((compat / f"stores/{form}/expected.json").read_text()), bytes_in(home)
    assert json.loads(trioclaw("import", home / ".openclaw", "--json").stdout)["problems"] == 0
    assert bytes_in(home) == before
    found = everything_in(state)
    for session in recorded["sessions"]:
        row, generations = found.pop(session["key"])
        start = session["sessionStartedAt"] or session["transcripts"][-1]["headerTimestamp"]
        assert (row.session_id, row.updated_at, row.started_at, row.interacted_at) == (
            session["sessionId"],
            session["updatedAt"],
            start,
            session["lastInteractionAt"] or start,
        )
        assert [row.label, row.pinned_at, row.archived_at, row.archive_reason] == [
            session[name] for name in ("label", "pinnedAt", "archivedAt", "archiveReason")
        ]
        messages = [
            item for one in session["transcripts"] for item in one["items"] if item["type"] == "message"
        ]
        stored = [shown(entry) for entries in generations.values() for entry in entries]
        assert all(expected(item) in stored for item in messages)
        live = {item["id"]: item for item in session["transcripts"][-1]["items"]}
        assert [*map(shown, generations[row.session_id])] == [
            expected(live[one]) for one in session.get("visibleMessageIds") or live
        ]
    archives = {one["sessionId"]: len(one["items"]) for one in recorded.get("archives", ())}
    assert {row.session_id: row.last_seq for row, _ in found.values()} == archives

    assert len(agent_specs(load_settings(state))) == 2
    async with (
        serve(state, json.loads((state / "openclaw.json").read_text())) as served,
        served.connect() as client,
    ):
        await turn(client, "main", "and now?")
        assert [m.role for m in without_envelopes(served.backend.requests[0])][2:6] == [
            "user",
            "assistant",
            "tool",
            "assistant",
        ]
        await (await served.host.send(Inbound.direct("telegram", "123456789", "hi"))).result()
        assert "mk-d3" in without_envelopes(served.backend.requests[1])[0].text
