"""Stands in for `claude` or `codex`. Its first run answers, and its second hangs in a tool of its own."""

import json
import os
import sys
import time
from pathlib import Path


def line(**fields):
    print(json.dumps(fields), flush=True)


record, is_codex = Path(os.environ["RECORD"]), sys.argv[1] == "exec"
if not record.exists():
    record.write_text(json.dumps({"args": sys.argv[1:], "input": sys.stdin.read()}))
    if is_codex:
        line(type="item.completed", item={"type": "agent_message", "text": os.environ["ANSWER"]})
        line(type="turn.completed", usage={"input_tokens": 1})
    else:
        line(type="result", result=os.environ["ANSWER"])
    sys.exit()
if is_codex:
    line(type="item.started", item={"id": "t", "type": "command_execution", "command": "ls"})
else:
    line(type="assistant", message={"content": [{"type": "tool_use", "id": "t", "name": "ls", "input": {}}]})
record.with_suffix(".hangs").touch()
time.sleep(120)
