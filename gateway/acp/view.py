"""What an editor has been shown of one session. It can only be added to, so this knows what is new. No I/O."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePosixPath

import actors
from gateway.acp.content import text_block, user_blocks
from gateway.protocol.shapes import Json, present, text_of

STARTS_OVER = "\n\n[The reply starts over.]\n\n"
TITLE_MAX_CHARS = 120
_SUBJECTS = ("command", "path", "url", "query")
_KINDS = {
    "read": "read",
    "ls": "read",
    "write": "edit",
    "edit": "edit",
    "apply_patch": "edit",
    "exec": "execute",
    "process": "execute",
    "web_fetch": "fetch",
    "web_search": "search",
    "memory_search": "search",
    "sessions_search": "search",
}


@dataclass
class _Call:
    """A call that has no result yet. `shown_id` differs from its own id if a model has used that before."""

    shown_id: str
    name: str
    arguments: object
    asked: bool = False


class _Flow:
    """One kind of streamed text. It is given whole each time, and only its new end is sent."""

    def __init__(self, kind: str, send: Callable[[Json], None], between_tries: str) -> None:
        self._kind, self._send, self._between_tries = kind, send, between_tries
        self._shown, self._id = "", str(uuid.uuid4())

    def grow(self, text: str) -> None:
        text = text.lstrip()
        # A model that is asked again after a crash may say the same, and is then not heard twice.
        if not self._shown.startswith(text):
            self._show(text)

    def finish(self, text: str = "") -> None:
        text = text.strip()
        if text and text != self._shown.rstrip():
            self._show(text)
        self._shown, self._id = "", str(uuid.uuid4())

    def _show(self, text: str) -> None:
        if text.startswith(self._shown):
            added = text[len(self._shown) :]
        else:
            added, self._id = self._between_tries + text, str(uuid.uuid4())
        self._shown = text
        self._send({"sessionUpdate": self._kind, "content": text_block(added), "messageId": self._id})


class View:
    def __init__(self, send: Callable[[Json], None]) -> None:
        self.send = send
        self.reply = _Flow("agent_message_chunk", send, STARTS_OVER)
        self.reasoning = _Flow("agent_thought_chunk", send, "\n\n")
        self._open: dict[str, _Call] = {}
        self._used_ids: set[str] = set()

    def note(self, text: str) -> None:
        """A word on the turn's progress. As a thought, it stays out of the answer that a harness collects."""
        self.send({"sessionUpdate": "agent_thought_chunk", "content": text_block(f"[{text}]\n")})

    def add(self, text: str) -> None:
        if text.strip():
            self.send({"sessionUpdate": "agent_message_chunk", "content": text_block(text)})

    def end_turn(self) -> None:
        self.reply.finish()
        self.reasoning.finish()

    def show(self, message: Json) -> None:
        """Show a message of the transcript, less what has been streamed of it."""
        if message["role"] == "user":
            self.end_turn()  # A turn that was stopped may have streamed text that it never stored.
            chunk = {"sessionUpdate": "user_message_chunk", "messageId": str(uuid.uuid4())}
            for block in user_blocks(message):
                self.send(chunk | {"content": block})
        elif message["role"] == "assistant":
            # A CLI backend reports its own calls while its text goes on.
            if text_of(message) or "parentToolCallId" not in message:
                self.reasoning.finish()
                self.reply.finish(text_of(message))
            for part in message["content"]:
                if part["type"] == "toolCall":
                    self._start(part["id"], part["name"], part["arguments"])
        elif message["role"] == "toolResult" and (call := self._open.pop(message["toolCallId"], None)):
            output = [{"type": "content", "content": part} for part in message["content"]]
            self.update(call.shown_id, status="failed" if message["isError"] else "completed", content=output)

    def update(self, shown_id: str, **fields: object) -> None:
        self.send({"sessionUpdate": "tool_call_update", "toolCallId": shown_id, **fields})

    def awaiting_approval(self, wait_id: str, name: str, arguments: object) -> Json:
        """The call that a wait is for. A wait does not name its call, which is known by its tool and arguments."""
        for call in self._open.values():
            if not call.asked and (call.name, call.arguments) == (name, arguments):
                call.asked = True
                self.update(call.shown_id, status="pending")
                return _describe(call)
        return _describe(_Call(wait_id, name, arguments))

    def _start(self, call_id: str, name: str, arguments: object) -> None:
        shown_id = f"{call_id}-{len(self._used_ids)}" if call_id in self._used_ids else call_id
        self._used_ids.add(shown_id)
        call = self._open[call_id] = _Call(shown_id, name, arguments)
        self.send({"sessionUpdate": "tool_call", "status": "in_progress"} | _describe(call))


def _describe(call: _Call) -> Json:
    given = call.arguments if isinstance(call.arguments, dict) else {}
    subject = next((given[name] for name in _SUBJECTS if isinstance(given.get(name), str)), "")
    # A relative path is the agent's workspace's, and an editor would look for it in its own folder.
    has_place = isinstance(path := given.get("path"), str) and PurePosixPath(path).is_absolute()
    fields = {
        "toolCallId": call.shown_id,
        "title": actors.one_line(f"{call.name}: {subject}" if subject else call.name, TITLE_MAX_CHARS),
        "kind": _KINDS.get(call.name, "other"),
        "rawInput": call.arguments,
        "locations": [{"path": path}] if has_place else None,
    }
    return present(fields)
