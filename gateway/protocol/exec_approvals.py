"""The approval of a command, in the shapes that OpenClaw's clients know. It is a wait like any other."""

from typing import Literal

import msgspec
import trio

import actors
from actors import events
from gateway.protocol.shapes import Json

DECIDED_KEPT = 200

Decision = Literal["allow-once", "allow-always", "deny"]


class Record(msgspec.Struct, frozen=True):
    """`status` is OpenClaw's word for how the wait stands."""

    agent: str
    wait: actors.Wait
    status: Literal["pending", "allowed", "denied", "expired", "cancelled"] = "pending"
    decision: Decision | None = None
    ended_at: int = 0

    @property
    def allowed_decisions(self) -> list[Decision]:
        assert self.wait.approval is not None
        return (
            ["allow-once", "allow-always", "deny"]
            if self.wait.approval.offers_always
            else ["allow-once", "deny"]
        )

    @property
    def reason(self) -> str:
        return {"expired": "timeout", "cancelled": "run-aborted"}.get(self.status, "user")

    @property
    def times(self) -> Json:
        return {"id": self.wait.id, "createdAtMs": self.wait.at, "expiresAtMs": self.wait.deadline}

    @property
    def request(self) -> Json:
        assert self.wait.approval is not None
        source = {"agentId": self.agent, "sessionKey": self.wait.key, "runId": self.wait.run_id}
        return self.wait.approval.details | source | {"allowedDecisions": self.allowed_decisions}

    @property
    def requested(self) -> Json:
        return self.times | {"approvalKind": "exec", "request": self.request}

    @property
    def summary(self) -> Json:
        request = self.request
        shown = {name: request.get(name) for name in ("host", "nodeId", "agentId", "warningText")}
        return shown | {"commandText": request["command"], "allowedDecisions": self.allowed_decisions}

    @property
    def snapshot(self) -> Json:
        shown = self.times | {"status": self.status, "presentation": self.summary | {"kind": "exec"}}
        shown["urlPath"] = "/"  # The web app has no page for one approval.
        if self.status != "pending":
            shown |= {"resolvedAtMs": self.ended_at, "reason": self.reason}
        return shown | ({"decision": self.decision} if self.decision else {})

    def decided(self, decision: Decision, now: int) -> "Record":
        return Record(self.agent, self.wait, "denied" if decision == "deny" else "allowed", decision, now)


class Decided:
    """The latest approvals that have ended. The host finds a wait by its id alone only while it is open."""

    def __init__(self) -> None:
        self.records: dict[str, Record] = {}
        self.changed = trio.Event()

    def add(self, event: events.WaitClosed, now: int) -> None:
        self.records[event.wait.id] = _closed(event, now)
        if len(self.records) > DECIDED_KEPT:
            del self.records[next(iter(self.records))]
        self.changed.set()
        self.changed = trio.Event()


def is_command(wait: actors.Wait) -> bool:
    return (
        wait.tool in ("exec", "process") and wait.approval is not None and "command" in wait.approval.details
    )


def event_for(event: events.WaitOpened | events.WaitClosed, now: int) -> tuple[str, Json]:
    if isinstance(event, events.WaitOpened):
        return "exec.approval.requested", Record(event.address.agent, event.wait).requested
    record = _closed(event, now)
    # One that expires or is cancelled goes out as denied, which takes it off a client's screen.
    ending = {"id": event.wait.id, "decision": record.decision or "deny", "resolvedBy": None, "ts": now}
    return "exec.approval.resolved", ending | {"request": record.request}


def _closed(event: events.WaitClosed, now: int) -> Record:
    agent, wait = event.address.agent, event.wait
    if event.approved is None:
        return Record(agent, wait, "expired" if event.how == "timed-out" else "cancelled", None, now)
    allowed: Decision = "allow-always" if event.always else "allow-once"
    return Record(agent, wait).decided(allowed if event.approved else "deny", now)
