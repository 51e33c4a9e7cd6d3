"""Calling the workspace's tools as a model does."""

import json

from actors import WORKSPACE_TOOLS, AgentSpec, ScriptedBackend, ToolCall, open_host
from tests.support.rig import ask


def calls_of(*calls):
    return [
        ToolCall(f"c{number}", name, json.dumps(arguments)) for number, (name, arguments) in enumerate(calls)
    ]


def edit_of(path, *pairs):
    return "edit", {"path": path, "edits": [{"oldText": old, "newText": new} for old, new in pairs]}


class Bench:
    def __init__(self, folder):
        self.state, self.workspace = folder / "state", folder / "workspace"
        self.workspace.mkdir()
        self.spec, self.window = {}, 200_000
        self.images = []

    def put(self, path, content):
        file = self.workspace / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    async def run(self, *calls, key="chat", **more):
        """The results of the calls, which are made in one message."""
        backend = ScriptedBackend(calls_of(*calls), "done", context_window=self.window)
        spec = {"tools": WORKSPACE_TOOLS, "workspace": self.workspace, "workspace_prompt": False} | self.spec
        async with open_host(self.state, [AgentSpec("main", backend, **spec)]) as host:
            assert (await ask(host, "go", key, **more)).text == "done"
        messages = backend.requests[-1].messages
        self.images = [image for message in messages for image in message.images]
        return [message.text for message in messages if message.role == "tool"][-len(calls) :]
