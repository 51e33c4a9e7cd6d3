"""OpenClaw's Node library against a real gateway."""

import json
import os
from pathlib import Path

import pytest
import trio

from tests.support.process import PATIENCE_S, TOKEN

FOLDER = os.environ.get("TRIOCLAW_TEST_NODE_DIR")


@pytest.mark.skipif(
    not FOLDER, reason="set TRIOCLAW_TEST_NODE_DIR to where @openclaw/gateway-client is installed"
)
async def test_it_connects_chats_and_lists(process):
    await process.start()
    with trio.fail_after(PATIENCE_S):
        script = Path(__file__).with_name("client.mjs")
        done = await trio.run_process(["node", script, FOLDER, process.url, TOKEN], capture_stdout=True)
    assert json.loads(done.stdout) == ["re: hi", "re: again", 2]
