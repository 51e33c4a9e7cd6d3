"""One session that the editor has open.

The transcript is the truth, and `_cursor` says how far it has been dealt with. Events move the cursor while they
follow on from it. After a gap, a lost connection or the end of a prompt, `_catch_up` reads the rest. Meanwhile events
are held, and deltas are dropped, since the next one has the whole text again. So each message is shown once.
"""

import math
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime

import trio

import actors
from gateway.access.scopes import APPROVALS
from gateway.acp.approvals import Approvals
from gateway.acp.content import without_cwd
from gateway.acp.editor import FAILED, NOT_FOUND, AcpError, Editor
from gateway.acp.link import RETRY_S, Link
from gateway.acp.view import View
from gateway.protocol.client import Disconnected
from gateway.protocol.shapes import Json, present, text_of

RUN_PREFIX = "acp-"
CHECK_EVERY_S = 15
"""How often a long turn is looked up. In a cluster, events can be lost while the socket stays open."""
CANCEL_WITHIN_S = 2
FIRST_PAGE, LATER_PAGES = 10, 500
_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal"}


@dataclass
class _Prompt:
    run_id: str = field(default_factory=lambda: f"{RUN_PREFIX}{uuid.uuid4()}")
    has_turn: bool = False
    """What the transcript gains now is its turn: from its message, up to a message that follows its answer."""
    replies: list[Json] = field(default_factory=list)
    waiting: trio.CancelScope = field(default_factory=trio.CancelScope)
    """Around the wait for its end. It is cancelled if the prompt is."""
    patience: trio.CancelScope = field(default_factory=trio.CancelScope)
    """Around the editor's request, which after a cancel is answered even if the gateway is away."""
    done: trio.Event = field(default_factory=trio.Event)
    end: Json = field(default_factory=dict)
    error: actors.TrioclawError | None = None

    @property
    def is_answered(self) -> bool:
        return bool(self.replies) and all(part["type"] != "toolCall" for part in self.replies[-1]["content"])


class Session:
    """`id` is the editor's name for the session `key` of `agent`. Its tasks run in `nursery`."""

    def __init__(
        self, id: str, agent: str, key: str, editor: Editor, link: Link, nursery: trio.Nursery
    ) -> None:
        self.id, self.agent, self.key = id, agent, key
        self.cwd: str | None = None
        self.view = View(self._send)
        self._editor, self._link, self._nursery = editor, link, nursery
        self._approvals = Approvals(id, editor, link, self.view, nursery, self.cancel)
        self._prompts: list[_Prompt] = []
        self._own_runs: set[str] = set()
        self._ended_runs: set[str] = set()
        self._cursor: tuple[str, int] | None = None
        """The generation's id, and the last `seq` in it."""
        self._row: Json = {}
        self._catching_up = 0
        self._held: list[tuple[str, Json]] = []
        self._reading = trio.Lock()
        self._is_attached = self._closed = False

    async def attach(self, *, replay: bool, patience_s: float) -> None:
        """Begin to follow it, from its start or from its end."""
        if replay:
            self._cursor = ("", 0)
        self._catching_up += 1
        await self._catch_up(patience_s)
        self._is_attached = True

    async def prompt(self, message: Json) -> str:
        """Returns the stop reason. If the editor leaves, the turn goes on."""
        prompt = _Prompt()
        self._prompts.append(prompt)
        self._own_runs.add(prompt.run_id)
        self._nursery.start_soon(self._run, prompt, message)
        try:
            with prompt.patience:
                await prompt.done.wait()
        except trio.Cancelled:
            if self._editor.is_present:  # The editor has withdrawn the request.
                prompt.waiting.cancel()
            raise
        finally:
            self._prompts.remove(prompt)
        if prompt.waiting.cancel_called or prompt.end.get("outcome") == "cancelled":
            self._ended_runs.add(prompt.run_id)
            return "cancelled"
        if prompt.error is not None:
            raise prompt.error
        self._ended_runs.add(prompt.run_id)
        if prompt.end["status"] != "ok":
            raise AcpError(FAILED, prompt.end.get("error", "The turn failed. See the gateway's log."))
        self._show_unstored(prompt)
        self._show_row()
        return _STOP_REASONS.get(prompt.replies[-1]["stopReason"] if prompt.replies else "", "end_turn")

    def cancel(self) -> None:
        """Stop this editor's prompts. Other senders' messages are left alone."""
        for prompt in self._prompts:
            prompt.waiting.cancel()
            prompt.patience.deadline = min(prompt.patience.deadline, trio.current_time() + CANCEL_WITHIN_S)

    def close(self) -> None:
        self._approvals.withdraw_all()
        self._closed = True

    @property
    def is_prompting(self) -> bool:
        return bool(self._prompts)

    def lost_connection(self) -> None:
        if self._prompts:
            self.view.note("The gateway is away. The turn goes on when it is back.")
        self._catch_up_soon()

    def hear(self, event: str, payload: Json) -> None:
        if event in ("session.message", "wait.opened", "wait.closed") and self._catching_up:
            self._held.append((event, payload))
        elif event == "session.message":
            generation, _, seq = payload["messageId"].rpartition(":")
            if self._cursor is None or generation != self._cursor[0] or int(seq) > self._cursor[1] + 1:
                self._catch_up_soon()
            elif int(seq) > self._cursor[1]:
                self._cursor = generation, int(seq)
                self._take(payload["message"])
        elif event == "wait.opened":
            self._consider(payload)
        elif event == "wait.closed":
            self._approvals.withdraw(payload["id"])
        elif event == "agent" and payload["stream"] == "run_status":
            self._show_status(payload["runId"], payload["data"])
        elif self._catching_up or self._is_muted or payload.get("runId") in self._ended_runs:
            pass
        elif event == "agent" and payload["stream"] == "thinking":
            self.view.reasoning.grow(payload["data"]["text"])
        elif event == "chat" and payload["state"] == "delta":
            self.view.reply.grow(text_of(payload["message"]))
        elif event == "chat" and not self._prompts:
            self.view.end_turn()

    @property
    def _is_muted(self) -> bool:
        """While a prompt is open, the reply of another's turn would pass for the prompt's."""
        return bool(self._prompts) and not any(prompt.has_turn for prompt in self._prompts)

    def _send(self, update: Json) -> None:
        if not self._closed:
            self._editor.notify("session/update", {"sessionId": self.id, "update": update})

    async def _run(self, prompt: _Prompt, message: Json) -> None:
        """It outlives the editor's request, so that a cancel reaches a gateway that comes back later."""
        try:
            await self._submit(prompt, message)
            with prompt.waiting:
                prompt.end = await self._await_end(prompt)
            if not prompt.end:
                await self._link.call(
                    "chat.abort", sessionKey=self.key, agentId=self.agent, runId=prompt.run_id
                )
            self._catching_up += 1
            await self._catch_up(with_waits=False)
        except actors.TrioclawError as error:
            prompt.error = error
        prompt.done.set()

    async def _submit(self, prompt: _Prompt, message: Json) -> None:
        """A try is never cancelled: the abort that follows could overtake it, and would find nothing to stop."""
        while not prompt.waiting.cancel_called:
            try:
                await self._link.call_once(
                    "chat.send",
                    sessionKey=self.key,
                    agentId=self.agent,
                    idempotencyKey=prompt.run_id,
                    **message,
                )
                return
            except Disconnected:
                await trio.sleep(RETRY_S)

    async def _await_end(self, prompt: _Prompt) -> Json:
        while True:
            end: Json = await self._link.call(
                "agent.wait", runId=prompt.run_id, agentId=self.agent, timeoutMs=CHECK_EVERY_S * 1000
            )
            if "outcome" in end:
                return end
            self._catching_up += 1
            await self._catch_up()
            if not self._row:
                raise AcpError(NOT_FOUND, "The session is gone, and the prompt with it. Start a new one.")
            if self._row.get("restartRecoveryStatus") == "tombstoned":
                raise AcpError(
                    FAILED, "The session's turn kept failing, and the prompt is held. See /status."
                )

    def _catch_up_soon(self) -> None:
        async def catch_up() -> None:
            try:
                await self._catch_up()
            except actors.TrioclawError as error:
                self.view.note(str(error))

        self._catching_up += 1
        self._nursery.start_soon(catch_up)

    async def _catch_up(self, patience_s: float = math.inf, *, with_waits: bool = True) -> None:
        """The caller has raised `_catching_up`, in the step in which it learned that it must."""
        try:
            async with self._reading:
                if self._closed:
                    return
                await self._link.call(
                    "sessions.messages.subscribe", patience_s, key=self.key, agentId=self.agent
                )
                await self._read_transcript(patience_s)
                if with_waits and self._link.may(APPROVALS):
                    await self._read_waits(patience_s)
        finally:
            self._catching_up -= 1
            held, self._held = self._held, []
            for event, payload in held:
                self.hear(event, payload)

    async def _read_transcript(self, patience_s: float) -> None:
        where = {"sessionKey": self.key, "agentId": self.agent}
        page = newest = await self._link.call("chat.history", patience_s, **where, limit=FIRST_PAGE)
        generation, self._row = newest.get("sessionId", ""), newest.get("sessionInfo", {})
        # Pages count from the end, so they overlap if the transcript grows meanwhile.
        found = {message["__openclaw"]["seq"]: message for message in page["messages"]}
        if self._cursor is None:
            self._cursor = generation, max(found, default=0)
        seen = self._cursor[1] if generation == self._cursor[0] else 0
        while page["hasMore"] and page["messages"] and min(found) > seen + 1:
            page = await self._link.call(
                "chat.history",
                patience_s,
                **where,
                sessionId=generation,
                limit=LATER_PAGES,
                offset=page["nextOffset"],
            )
            found |= {message["__openclaw"]["seq"]: message for message in page["messages"]}
        self._cursor = generation, max([seen, *found])
        for seq in sorted(found):
            if seq > seen:
                self._take(found[seq])
        if (run := newest.get("inFlightRun")) and not self._is_muted and run["runId"] not in self._ended_runs:
            of_run = [one for one in newest["messages"] if one["__openclaw"].get("runId") == run["runId"]]
            if run["text"].strip() not in (text_of(one).strip() for one in of_run):
                self.view.reply.grow(run["text"])

    async def _read_waits(self, patience_s: float) -> None:
        waits: list[Json] = []
        offset: int | None = 0
        while offset is not None:
            page = await self._link.call(
                "waits.list",
                patience_s,
                agentId=self.agent,
                kind="approval",
                incognito=actors.is_incognito(self.key),
                offset=offset,
            )
            waits += [wait for wait in page["waits"] if wait["sessionKey"] == self.key]
            offset = page["nextOffset"]
        self._approvals.withdraw_all(but=[wait["id"] for wait in waits])
        if not self._is_attached:  # Take over what an editor left undecided when it closed.
            self._own_runs.update(wait["runId"] for wait in waits if wait["runId"].startswith(RUN_PREFIX))
        for wait in waits:
            self._consider(wait)

    def _consider(self, wait: Json) -> None:
        """A harness may allow whatever it is asked, so it is not asked about the turns of other senders."""
        if wait["kind"] == "approval" and wait["runId"] in self._own_runs and not self._closed:
            self._approvals.ask(wait)

    def _take(self, message: Json) -> None:
        role, run_id = message["role"], message["__openclaw"].get("runId")
        for prompt in self._prompts:
            if role == "user" and prompt.is_answered:
                prompt.has_turn = False
        if role == "user" and run_id in self._own_runs:
            if self._is_muted:
                self.view.end_turn()
            for prompt in self._prompts:
                prompt.has_turn |= prompt.run_id == run_id
        elif message.get("stopReason") == "error" and self._prompts:
            pass  # The prompt's error will say it.
        elif role == "toolResult" or not self._is_muted:
            self.view.show(message)
            for prompt in self._prompts:
                if prompt.has_turn and role == "assistant":
                    prompt.replies.append(message)

    def _show_status(self, run_id: str, status: Json) -> None:
        if "message" not in status or (self._is_muted and run_id not in self._own_runs):
            return
        kinds = {wait["kind"] for wait in status.get("waits", ())}
        is_asked_here = self._link.may(APPROVALS) and run_id in self._own_runs
        if "signal" in kinds or ("approval" in kinds and not is_asked_here):
            self.view.note(f"{status['message']} See: trioclaw waits list")
        elif "approval" not in kinds:
            self.view.note(status["message"])

    def _show_unstored(self, prompt: _Prompt) -> None:
        """Show what the answer has beyond the transcript: a command's reply, or a usage footer."""
        stored = "\n\n".join(filter(None, map(text_of, prompt.replies)))
        answer = prompt.end.get("terminalReply", {}).get("text", "")
        if not prompt.replies:
            self.view.reply.finish(answer)
        elif answer.startswith(stored):
            self.view.add(answer.removeprefix(stored))

    def _show_row(self) -> None:
        if self._row:
            self.view.send({"sessionUpdate": "session_info_update"} | summary(self._row))
            used = {"used": self._row["totalTokens"], "size": self._row["contextTokens"]}
            self.view.send({"sessionUpdate": "usage_update"} | used)


def summary(row: Json) -> Json:
    updated_at = datetime.fromtimestamp(row["updatedAt"] / 1000, UTC).isoformat(timespec="milliseconds")
    return present({"title": without_cwd(row.get("derivedTitle", "")) or None, "updatedAt": updated_at})
