"""OpenClaw's methods for the approvals of commands, and for the stored allowlists."""

from typing import Literal

import msgspec
import trio

import actors
from gateway.access import exec_rules
from gateway.access.scopes import ADMIN, APPROVALS
from gateway.protocol.broadcast import WAITS
from gateway.protocol.exec_approvals import Decision, Record, is_command
from gateway.protocol.frames import RpcError
from gateway.protocol.shapes import Json
from gateway.rpc.registry import Call, Params, method

LISTED_MAX = 200
PAGE_ROWS = 1000
LOOK_AGAIN_S = 5
_VALUES = {"allow-once": True, "allow-always": "always", "deny": False}


class Named(Params, frozen=True):
    id: str


class Resolution(Named, frozen=True):
    decision: Decision
    kind: Literal["exec"] = "exec"
    grant_expires_in_days: int | None = None


@method("exec.approval.list", APPROVALS)
async def list_approvals(call: Call, params: Params) -> list[Json]:
    return [record.requested for record in await _open(call, None)]


@method("plugin.approval.list", APPROVALS)
@method("openclaw.approval.list", APPROVALS)
async def list_nothing(call: Call, params: Params) -> list[Json]:
    return []


@method("exec.approval.get", APPROVALS)
async def get(call: Call, params: Named) -> Json:
    record = await _find(call, params.id)
    if record.status != "pending":
        raise _not_found()
    return record.summary | {
        "id": record.wait.id,
        "commandPreview": None,
        "expiresAtMs": record.wait.deadline,
    }


@method("approval.get", APPROVALS)
async def get_snapshot(call: Call, params: Named) -> Json:
    return {"approval": (await _find(call, params.id)).snapshot}


@method("exec.approval.waitDecision", APPROVALS)
async def wait_for_decision(call: Call, params: Named) -> Json:
    broadcast = call.gateway.broadcast
    with broadcast.wanting(WAITS):
        while True:
            changed = broadcast.decided.changed
            if (record := await _find(call, params.id)).status != "pending":
                return record.times | {"decision": record.decision, "terminalReason": record.reason}
            with trio.move_on_after(LOOK_AGAIN_S):  # Another node can die between its commit and its event.
                await changed.wait()


@method("exec.approval.resolve", APPROVALS)
async def resolve(call: Call, params: Resolution) -> Json:
    record = await _find(call, params.id)
    if record.status == "pending":
        await _decide(call, record, params)
    elif record.decision is None:
        raise _not_found()
    elif record.decision != params.decision:
        raise RpcError("approval already resolved", details={"reason": "APPROVAL_ALREADY_RESOLVED"})
    return {"ok": True}


@method("approval.resolve", APPROVALS)
async def resolve_with_snapshot(call: Call, params: Resolution) -> Json:
    record = await _find(call, params.id)
    if record.status != "pending":
        return {"applied": False, "approval": record.snapshot}
    await _decide(call, record, params)
    resolver = {"resolver": {"kind": "runtime", "id": call.caller.token}}
    return {"applied": True, "approval": record.decided(params.decision, call.host.now()).snapshot | resolver}


async def _decide(call: Call, record: Record, params: Resolution) -> None:
    if params.decision not in record.allowed_decisions:
        raise RpcError(
            "allow-always is unavailable for this command. Use allow-once.",
            details={"reason": "APPROVAL_ALLOW_ALWAYS_UNAVAILABLE"},
        )
    if params.grant_expires_in_days is not None:
        raise RpcError("A grant lasts until it is removed. Leave out grantExpiresInDays.")
    wait, value = record.wait, _VALUES[params.decision]
    call.session(wait.key, record.agent)
    run = call.host.run(record.agent, wait.run_id, incognito=actors.is_incognito(wait.key))
    await run.resolve(wait.id, value)
    call.gateway.audit.resolved(run, wait.id, value, token=call.caller.token)


async def _find(call: Call, wait_id: str) -> Record:
    """To a caller who is no admin, an incognito thread's approval does not exist."""
    wait_id = "approval-" + wait_id.strip().removeprefix("approval-")
    if found := await _open(call, wait_id):
        return found[0]
    record = call.gateway.broadcast.decided.records.get(wait_id)
    if record is None or (actors.is_incognito(record.wait.key) and not call.caller.may(ADMIN)):
        raise _not_found()
    return record


async def _open(call: Call, wait_id: str | None) -> list[Record]:
    """The oldest. Other tools' approvals lie between them."""
    records: list[Record] = []
    for incognito in (False, True) if call.caller.may(ADMIN) else (False,):
        offset = 0
        while len(records) < LISTED_MAX:
            page = await call.host.waits(
                agents=call.agents(None),
                kind="approval",
                id=wait_id,
                incognito=incognito,
                limit=PAGE_ROWS,
                offset=offset,
            )
            records += [Record(agent, wait) for agent, wait in page if is_command(wait)]
            offset += PAGE_ROWS
            if len(page) < PAGE_ROWS:
                break
    return records[:LISTED_MAX]


def _not_found() -> RpcError:
    return RpcError(
        "approval not found: unknown or expired approval id", details={"reason": "APPROVAL_NOT_FOUND"}
    )


class Replacement(Params, frozen=True):
    file: exec_rules.Document
    base_hash: str = ""


@method("exec.approvals.get", ADMIN)
async def get_rules(call: Call, params: Params) -> Json:
    return _rules(await call.gateway.files.read(exec_rules.FILE))


@method("exec.approvals.set", ADMIN)
async def set_rules(call: Call, params: Replacement) -> Json:
    def change(data: bytes) -> bytes:
        if (data or params.base_hash) and params.base_hash != exec_rules.digest(data):
            raise RpcError(
                "The exec approvals have changed. Get them again, and give their hash as baseHash."
            )
        return msgspec.json.encode(params.file)

    if problem := params.file.problem():
        raise RpcError(problem)
    return _rules(await call.gateway.files.change(exec_rules.FILE, change))


def _rules(data: bytes) -> Json:
    document = msgspec.to_builtins(exec_rules.decoded(data))
    return {"path": exec_rules.FILE, "exists": bool(data), "hash": exec_rules.digest(data), "file": document}
