"""The events of the stand-in for Slack, held against the types that Slack publishes in `@slack/types`."""

import json
import os
from pathlib import Path

import pytest
import trio

from tests.support.services.base import File
from tests.support.services.slack import Slack

MODULES = Path(os.environ.get("TRIOCLAW_TEST_NODE_DIR", "")) / "node_modules"
PRELUDE = """
import type * as slack from "@slack/types";
// The stand-in may leave a field out. It may not add one, or give one another type.
type Some<T> = T extends object ? {[Key in keyof T]?: Some<T[Key]>} : T;
"""
TYPES = {
    ("message", None): "GenericMessageEvent",
    ("message", "file_share"): "FileShareMessageEvent",
    ("message", "message_changed"): "MessageChangedEvent",
}


@pytest.mark.long
@pytest.mark.skipif(
    not (MODULES / "@slack/types").is_dir(),
    reason="set TRIOCLAW_TEST_NODE_DIR to where @slack/types and typescript are installed",
)
async def test_every_field_of_an_event_is_in_slacks_types(http_server, tmp_path):
    slack = Slack(http_server)
    start = await slack.say("room", "hi")
    await slack.say("room", "in a thread", thread=start, mention=False)
    await slack.say("room", "from a bot", sender="robot")
    await slack.say("room", "a file", files=[File("a.txt", "text/plain", b"a")])
    await slack.edit("ann", await slack.say("ann", "direct"), "edited")
    await slack.unfurl(start)
    events = [json.loads(frame)["payload"]["event"] for frame in slack.unacknowledged.values()]
    events.append(events[0] | {"made_up": 1})
    lines = [
        f"const event{number}: Some<slack.{TYPES.get((one['type'], one.get('subtype')), 'AppMentionEvent')}>"
        f" = {json.dumps(one)};"
        for number, one in enumerate(events)
    ]
    (tmp_path / "node_modules").symlink_to(MODULES.absolute())
    (tmp_path / "events.ts").write_text(PRELUDE + "\n".join(lines))
    options = ["--noEmit", "--strict", "--skipLibCheck", "--lib", "es2020", "--typeRoots", "none"]
    tsc = ["node", "node_modules/typescript/bin/tsc", *options, "events.ts"]
    done = await trio.run_process(tsc, cwd=tmp_path, capture_stdout=True, check=False)
    [error] = done.stdout.decode().splitlines()
    assert "made_up" in error
