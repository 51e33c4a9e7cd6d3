"""A real SIGKILL on either side of an edit's rename."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support.process import ROOT

HOST = """
import asyncio, os, signal, sys
from pathlib import Path
from actors import WORKSPACE_TOOLS, AgentSpec, Inbound, ScriptedBackend, ToolCall, open_host
from actors.testing import in_order

folder, dies, rename = Path(sys.argv[1]), sys.argv[2], os.replace

def replace(draft, name, **folders):
    if name != "a" or dies != "before":
        rename(draft, name, **folders)
    if name == "a" and dies != "never":
        os.kill(os.getpid(), signal.SIGKILL)

async def main():
    edit = ToolCall("c1", "edit", '{"path": "a", "oldText": "list:", "newText": "list: tea"}')
    model = ScriptedBackend(in_order(edit, "done"))
    spec = AgentSpec("main", model, tools=WORKSPACE_TOOLS, workspace=folder / "workspace")
    async with open_host(folder / "state", [spec]) as host:
        await (await host.send(Inbound.to("chat", "go", id="1"))).result()
    print(model.requests[-1].messages[-1].text)

os.replace = replace
asyncio.run(main())
"""


@pytest.mark.long
@pytest.mark.parametrize("dies", ["before", "after"])
def test_an_edit_is_applied_once_and_leaves_no_draft(tmp_path, dies):
    def run(dies):
        command = [sys.executable, "-c", HOST, str(tmp_path), dies]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)

    (workspace := tmp_path / "workspace").mkdir()
    (workspace / "a").write_text("list:")
    assert run(dies).returncode == -signal.SIGKILL
    assert run("never").stdout == "Made 1 replacement in a.\n"
    assert (workspace / "a").read_text() == "list: tea" and os.listdir(workspace) == ["a"]
