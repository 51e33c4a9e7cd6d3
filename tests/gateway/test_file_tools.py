"""Which of the workspace's tools a config gives."""

import pytest
import trio

from gateway.config.agents import agent_specs
from gateway.config.settings import load_settings
from tests.support.file_tools import calls_of, edit_of
from tests.support.process import write_config
from tests.support.rig import say
from tests.support.served import serve

ALL = {"read", "write", "edit", "memory_search"}


@pytest.mark.parametrize(
    ("config", "missing"),
    [
        ({}, set()),
        ({"tools": {"profile": "coding"}}, set()),
        ({"tools": {"deny": ["write"]}}, {"write", "edit"}),
        ({"tools": {"allow": ["read", "edit", "memory_search"]}}, {"write", "edit"}),
        ({"tools": {"allow": ["group:memory"]}}, {"read", "write", "edit"}),
        ({"tools": {"deny": ["group:fs"]}}, ALL),
        ({"agents": {"defaults": {"sandbox": {"mode": "all", "workspaceAccess": "ro"}}}}, {"write", "edit"}),
        ({"agents": {"defaults": {"sandbox": {"mode": "all"}}}}, ALL),
        ({"memory": {"search": {"enabled": False}}}, {"memory_search"}),
        ({"agents": {"entries": {"main": {"memory": {"search": {"enabled": False}}}}}}, {"memory_search"}),
    ],
)
def test_a_limit_that_was_set_before_a_tool_existed_holds_for_it(state, config, missing):
    write_config(state, config)
    (spec,) = agent_specs(load_settings(state))
    assert ALL - {one.schema.name for one in spec.tools} == missing


def test_a_search_of_the_notes_needs_the_approval_that_read_needs(state):
    write_config(state, {"tools": {"requireApproval": ["read"]}})
    (spec,) = agent_specs(load_settings(state))
    assert {one.schema.name for one in spec.tools if one.needs_approval} == {"read", "memory_search"}


async def test_an_edit_waits_for_the_approval_that_write_needs(state):
    file = state / "workspace" / "a"
    file.parent.mkdir(parents=True)
    file.write_text("old")
    config = {"tools": {"requireApproval": ["write"]}}
    async with serve(state, config, calls_of(edit_of("a", ("old", "new"))), "done") as served:
        run = await say(served.host, "go")
        while not (waits := (await run.status()).waits):
            await trio.sleep(0.01)
        assert file.read_text() == "old"
        await run.resolve(waits[0].id, True)
        await run.result()
    assert file.read_text() == "new"
