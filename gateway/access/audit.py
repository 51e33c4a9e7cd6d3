"""The audit log: who did what, with no content. A session or a run appears only as an HMAC of its id.

Records are written a second late and not synced, so that no turn waits for them. A crash may lose the last ones.
"""

import hmac
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import trio

import actors
from actors import events
from gateway.access.approve_command import approval_named
from gateway.files import write_private
from gateway.logs import log

FILE_MAX_BYTES = 16 << 20
"""The log is rotated at this size. Two files are kept: the one being written, and the one before it."""
BUFFER_MAX_RECORDS = 100_000
FLUSH_AFTER_S = 1
_APPROVAL_ID = re.compile(r"approval-[0-9a-f]{12}")


class Trail:
    """Writes and reads the audit log's files."""

    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "audit"
        self._key_file = self._folder / "key"
        self._current, self._older = self._folder / "audit.jsonl", self._folder / "audit.1.jsonl"
        self._key = secrets.token_bytes(32)
        with suppress(OSError):
            self._key = self._key_file.read_bytes()

    def reference(self, agent: str, name: str) -> str:
        # hmac.digest is avoided because it releases the GIL, which the event loop would have to win back.
        return hmac.new(self._key, f"{agent}\0{name}".encode(errors="replace"), "sha256").hexdigest()[:24]

    def append(self, data: bytes) -> None:
        if not self._key_file.exists():
            self._folder.mkdir(0o700, exist_ok=True)
            write_private(self._key_file, self._key)
        if self._current.exists() and self._current.stat().st_size + len(data) > FILE_MAX_BYTES:
            self._current.replace(self._older)
        with open(self._current, "ab", opener=partial(os.open, mode=0o600)) as file:
            file.write(data)

    def records(self) -> Iterator[dict[str, Any]]:
        for path in (self._older, self._current):
            with suppress(FileNotFoundError), path.open("rb") as file:
                for line in file:
                    with suppress(msgspec.DecodeError):  # A crash may have cut a line short.
                        yield msgspec.json.decode(line, type=dict[str, Any])


class Audit:
    def __init__(self, host: actors.Host, *, enabled: bool) -> None:
        self._host, self.enabled, self._trail = host, enabled, Trail(host.state_dir)
        self._lines: list[bytes] = []
        self._dropped = 0
        self._wanted = trio.Event()
        # The log has its own limiter, since blocking tools may use up the default one.
        self._thread = trio.CapacityLimiter(1)

    def record(
        self, event: str, session: actors.Address | None = None, run_id: str = "", **facts: object
    ) -> None:
        """`facts` must be our own words, or the operator's: never text that a client or a model chose."""
        if not self.enabled:
            return
        if len(self._lines) >= BUFFER_MAX_RECORDS:
            self._dropped += 1
            return
        if session is not None:
            facts |= {"agent": session.agent, "session": self._trail.reference(session.agent, session.key)}
            if run_id:
                facts["run"] = self._trail.reference(session.agent, run_id)
        self._lines.append(msgspec.json.encode({"ts": self._host.now(), "event": event, **facts}) + b"\n")
        self._wanted.set()

    def resolved(self, run: actors.Run, wait_id: str, value: object, *, token: str) -> None:
        """Record who resolved a wait. A signal's name and value are left out, since either may hold anything."""
        if _APPROVAL_ID.fullmatch(wait_id):
            approved = value is True or value == "always"
            self.record("resolve", run.session, run.id, token=token, wait=wait_id, approved=approved)
        else:
            self.record("resolve", run.session, run.id, token=token, wait="(signal)")

    def admitted(self, inbound: actors.Inbound, run: actors.Run, **who: str) -> None:
        """Record who sent `/approve` for a call. The event that closes the wait says how, but not by whom."""
        if inbound.authority.role == "owner" and not run.repeat and (wait_id := approval_named(inbound.text)):
            self.record("approve-command", run.session, wait=wait_id, **who)

    def hear(self, event: events.Event) -> None:
        if isinstance(event, events.Ended):
            self.record("run", event.address, event.outcome.run_id, status=event.outcome.status)
        elif isinstance(event, events.ToolStarted):
            tool = self._tool_name(event.address.agent, event.call.name)
            self.record("tool", event.address, event.run_ids[0], tool=tool)
        elif isinstance(event, events.WaitOpened | events.WaitClosed) and event.wait.kind == "approval":
            status = "asked"
            if isinstance(event, events.WaitClosed):
                status = {True: "approved", False: "denied", None: event.how}[event.approved]
                status = "approved-always" if event.always else status
            wait, tool = event.wait, self._tool_name(event.address.agent, event.wait.tool)
            self.record("approval", event.address, wait.run_id, wait=wait.id, tool=tool, status=status)
        elif isinstance(event, events.Changed) and event.reason in ("create", "reset", "delete", "recover"):
            self.record(event.reason, event.address)

    def _tool_name(self, agent: str, name: str) -> str:
        """A name that the agent does not offer is text that the model made up."""
        offered = self._host.spec(agent).fixed_tools
        known = any(isinstance(tool, actors.Tool) and tool.schema.name == name for tool in offered)
        return name if known else "(other)"

    async def run(self) -> None:
        try:
            while True:
                await self._wanted.wait()
                await trio.sleep(FLUSH_AFTER_S)
                await self._flush()
        finally:
            await self._flush()

    async def _flush(self) -> None:
        lines, self._lines, self._wanted = self._lines, [], trio.Event()
        try:
            if lines:
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(self._trail.append, b"".join(lines), limiter=self._thread)
        except (OSError, actors.Unavailable):
            if not self._dropped:
                log.warning("The audit log cannot be written, so records are lost. Free disk space.")
            self._dropped += len(lines)
        else:
            if dropped := self._dropped:
                self._dropped = 0
                self.record("lost", count=dropped)
