"""The tool `exec`."""

import math
from contextlib import ExitStack
from functools import partial
from typing import Any

import trio

import actors
from gateway.access import exec_rules
from gateway.tools.shell import attachments
from gateway.tools.shell.child import Child
from gateway.tools.shell.gate import Gate, Plan
from gateway.tools.shell.request import read_request
from gateway.tools.shell.table import Entry, Table

TIMEOUT_MAX_S = 86_400
YIELD_MAX_S = 120
TAIL_CHARS = 2000
CHANGED = "The rules for this command changed before it could start, so it was not run. Call it again."

_PARAMETERS = {
    "command": {"type": "string"},
    "workdir": {"type": "string", "description": "The default is the workspace."},
    "env": {"type": "object", "additionalProperties": {"type": "string"}},
    "timeoutSeconds": {"type": "number"},
    "yieldMs": {"type": "number", "description": "After this long it goes on in the background."},
    "background": {"type": "boolean"},
    "pty": {"type": "boolean", "description": "Give it a terminal."},
}


def exec_tool(gate: Gate, table: Table) -> actors.Tool:
    """It is not safe to repeat, so a call that a crash cuts off is reported as unknown."""
    description = "Run a shell command. It may have to wait for a person's approval."
    if not gate.options.unconfined:
        description += " Its sandbox keeps only what is written to the workspace"
        description += "." if gate.options.network else ", and has no network."
    parameters = {"type": "object", "properties": _PARAMETERS, "required": ["command"]}
    schema = actors.ToolSchema("exec", description, parameters)
    return actors.Tool(schema, partial(_run, gate, table), needs_approval=partial(_judge, gate))


async def _judge(gate: Gate, arguments: dict[str, Any], ctx: actors.ToolContext) -> actors.Approval | bool:
    plan = await gate.plan(read_request(arguments), ctx)
    return plan.asks and await gate.approval(plan, ctx)


async def _run(gate: Gate, table: Table, arguments: dict[str, Any], ctx: actors.ToolContext) -> str:
    request = read_request(arguments)
    plan = await gate.plan(request, ctx)
    is_in_order = ctx.approval.details == plan.details if ctx.approval else not plan.asks
    if not is_in_order:
        raise actors.ToolError(CHANGED)
    if ctx.approved_always and plan.grant is not None:
        await exec_rules.add(ctx.deps, gate.agent_id, plan.grant)

    may_yield = gate.has_process and ctx.authority.allows("process")
    takes_input = may_yield and (request.background or request.yield_ms is not None)
    child = Child(request.command, pty=request.pty, takes_input=takes_input)
    entry = Entry(child, ctx.session, ctx.authority, ctx.route, plan.input_mode, plan.terms)
    files = await attachments.wanted_by(request.command, ctx, only_named=plan.sandbox is None)
    try:
        await _start(gate, table, plan, entry, files)
        with trio.move_on_after(_yield_after_s(gate, plan) if may_yield else math.inf):
            await child.ended.wait()
        if not child.ended.is_set():
            await table.send_to_background(entry, ctx)
    except actors.Unavailable as error:
        raise actors.ToolError(f"The command was killed, and may have taken effect. {error}") from None
    finally:
        if not entry.in_background:
            entry.end_is_known = True
            child.kill("its call was stopped")
            table.forget(entry)
    return _result(entry)


async def _start(gate: Gate, table: Table, plan: Plan, entry: Entry, files: dict[str, bytes]) -> None:
    wanted = (plan.request.timeout_seconds, plan.request.timeout, gate.options.timeout_s)
    timeout_s = next(one for one in wanted if one is not None) or TIMEOUT_MAX_S
    try:
        with ExitStack() as opened:
            launch = await trio.to_thread.run_sync(gate.launch, plan, opened, files)
            await table.start(entry, launch, min(timeout_s, TIMEOUT_MAX_S))
    except OSError as error:
        raise actors.ToolError(f"The command cannot be started: {error.strerror}.") from None


def _yield_after_s(gate: Gate, plan: Plan) -> float:
    if plan.request.background:
        return 0
    wanted_ms = plan.request.yield_ms
    return min(gate.options.background_s if wanted_ms is None else wanted_ms / 1000, YIELD_MAX_S)


def _result(entry: Entry) -> str:
    child = entry.child
    output = child.output.text().rstrip("\n")
    if entry.in_background:
        head = f'{{"status": "running", "sessionId": "{child.id}"}}\nUse process to poll it, write to it or kill it.'
        return f"{head}\n{output[-TAIL_CHARS:]}".rstrip()
    if child.stopped:
        raise actors.ToolError(f"{output}\n(The command {child.status}. It may have taken effect.)".lstrip())
    if child.code:
        return f"{output}\n(The command {child.status}.)".lstrip("\n")
    return output or "(no output)"
