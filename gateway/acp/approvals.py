"""The approvals of one session, put to the editor as permission requests."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress

import msgspec
import trio

import actors
from gateway.acp.content import text_block
from gateway.acp.editor import Editor
from gateway.acp.link import Link
from gateway.acp.view import View
from gateway.protocol.shapes import Json

_ONCE = {"optionId": "allow-once", "name": "Allow once", "kind": "allow_once"}
_ALWAYS = {"optionId": "allow-always", "name": "Allow always", "kind": "allow_always"}
_DENY = {"optionId": "deny", "name": "Deny", "kind": "reject_once"}


class Approvals:
    """`on_cancel` is called if the editor answers that the turn was cancelled."""

    def __init__(
        self,
        session_id: str,
        editor: Editor,
        link: Link,
        view: View,
        nursery: trio.Nursery,
        on_cancel: Callable[[], None],
    ) -> None:
        self._session_id, self._editor, self._link, self._view = session_id, editor, link, view
        self._nursery, self._on_cancel = nursery, on_cancel
        self._asked: dict[str, trio.CancelScope] = {}
        """Those that are over stay here too, so that a list read just before their end does not ask again."""

    def ask(self, wait: Json) -> None:
        if wait["id"] not in self._asked:
            scope = self._asked[wait["id"]] = trio.CancelScope()
            self._nursery.start_soon(self._decide, wait, scope)

    def withdraw(self, wait_id: str) -> None:
        if scope := self._asked.get(wait_id):
            scope.cancel()

    def withdraw_all(self, but: Collection[str] = ()) -> None:
        for wait_id in self._asked.keys() - but:
            self.withdraw(wait_id)

    async def _decide(self, wait: Json, scope: trio.CancelScope) -> None:
        with scope:
            await trio.lowlevel.checkpoint_if_cancelled()
            call = self._view.awaiting_approval(wait["id"], wait["tool"], _parsed(wait["arguments"]))
            # The title is cut short. This is whole, and exactly what would run.
            whole = text_block(_fenced(wait.get("text") or wait["arguments"]))
            request = {
                "sessionId": self._session_id,
                "toolCall": call | {"status": "pending", "content": [{"type": "content", "content": whole}]},
                "options": [_ONCE, _ALWAYS, _DENY] if wait.get("offersAlways") else [_ONCE, _DENY],
            }
            value: bool | str
            match await self._editor.ask("session/request_permission", request):
                case {"outcome": {"outcome": "cancelled"}}:
                    self._on_cancel()
                    return
                case {"outcome": {"outcome": "selected", "optionId": "allow-once"}}:
                    value = True
                case {"outcome": {"outcome": "selected", "optionId": "allow-always"}} if wait.get(
                    "offersAlways"
                ):
                    value = "always"
                case _:
                    value = False
            if value and call["toolCallId"] != wait["id"]:
                self._view.update(call["toolCallId"], status="in_progress")
            try:
                await self._link.call(
                    "waits.resolve", id=wait["id"], runId=wait["runId"], agentId=wait["agentId"], value=value
                )
            except actors.TrioclawError as error:
                self._view.note(f"The decision was not taken. {error}")


def _parsed(arguments: str) -> object:
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(arguments)
    return {}


def _fenced(text: str) -> str:
    """An editor renders Markdown, in which a model could hide a part of what it asks for."""
    fence = "`" * (1 + max(map(len, re.findall("`{2,}", text)), default=2))
    return f"{fence}\n{text}\n{fence}"
