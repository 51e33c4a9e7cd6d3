"""The tool `process`: looking after a session's background commands."""

import re
from functools import partial
from typing import Annotated, Any, Literal, get_args

import msgspec
import trio

import actors
from gateway.tools.shell.gate import Gate
from gateway.tools.shell.question import question, visible
from gateway.tools.shell.request import Arguments, NotNegative, converted
from gateway.tools.shell.table import Entry, Table

POLL_MAX_S = 30
LOG_LINES = 200

Action = Literal["list", "poll", "log", "write", "send-keys", "submit", "paste", "kill", "clear", "remove"]
Whole = Annotated[int, msgspec.Meta(ge=0, le=1 << 53)]

_INPUT = ("write", "send-keys", "submit", "paste")
_KEYS = {
    "enter": "\r",
    "return": "\r",
    "tab": "\t",
    "space": " ",
    "escape": "\x1b",
    "esc": "\x1b",
    "backspace": "\x7f",
    "bspace": "\x7f",
    "delete": "\x1b[3~",
    "home": "\x1b[H",
    "end": "\x1b[F",
    "up": "\x1b[A",
    "down": "\x1b[B",
    "right": "\x1b[C",
    "left": "\x1b[D",
    "pageup": "\x1b[5~",
    "pagedown": "\x1b[6~",
}
_PARAMETERS = {
    "action": {"type": "string", "enum": list(get_args(Action))},
    "sessionId": {"type": "string"},
    "data": {"type": "string", "description": "For write and paste."},
    "eof": {"type": "boolean"},
    "keys": {"type": "array", "items": {"type": "string"}, "description": "Such as Enter, Up or C-c."},
    "offset": {"type": "integer", "description": "For log, in lines."},
    "limit": {"type": "integer"},
    "timeout": {"type": "number", "description": "How many ms poll waits for the end."},
}


class _Call(Arguments, frozen=True):
    action: Action
    session_id: str = ""
    data: str = ""
    eof: bool = False
    keys: list[str] = []
    hex: list[str] = []
    literal: str = ""
    text: str = ""
    bracketed: bool = False
    offset: Whole | None = None
    limit: Whole | None = None
    timeout: NotNegative = 0


def process_tool(gate: Gate, table: Table) -> actors.Tool:
    parameters = {"type": "object", "properties": _PARAMETERS, "required": ["action"]}
    schema = actors.ToolSchema(
        "process", "Look after the commands that exec runs in the background.", parameters
    )
    return actors.Tool(schema, partial(_run, table), needs_approval=partial(_judge, gate, table))


async def _judge(
    gate: Gate, table: Table, arguments: dict[str, Any], ctx: actors.ToolContext
) -> actors.Approval | bool:
    """Whoever approved `python` has not approved all that might be typed into it."""
    call = converted(arguments, _Call)
    if call.action not in _INPUT:
        return False
    entry = _find(table, call, ctx)
    typed = _input(call, entry)
    if entry.input_mode == "full" or typed in (b"", b"\x03"):
        return False
    if entry.input_mode == "allowlist":
        raise actors.ToolError("Only this exact command is allowed, so it takes no input.")
    text = typed.decode(errors="backslashreplace")
    terms = f"The command is: {visible(entry.child.command)}\n{entry.terms}"
    details = {"command": f"(input to {entry.child.id}) {visible(text)}", "warningText": terms}
    return await gate.ask(question("Type this into a running command?", text, terms), details, ctx)


async def _run(table: Table, arguments: dict[str, Any], ctx: actors.ToolContext) -> str:
    call = converted(arguments, _Call)
    if call.action == "list":
        children = [entry.child for entry in table.visible_to(ctx)]
        lines = [f"{one.id} {one.status}: {actors.one_line(one.command, 120)}" for one in children]
        return "\n".join(lines) or "This session has no background commands."
    entry = _find(table, call, ctx)
    child = entry.child
    if call.action in _INPUT:
        await child.write(typed := _input(call, entry), eof=call.eof)
        return f"Wrote {len(typed)} bytes{', and ended the input' if call.eof else ''}."
    if call.action == "poll":
        with trio.move_on_after(min(call.timeout / 1000, POLL_MAX_S)):
            await child.ended.wait()
        return _with_status(child.take_unread() or "(no new output)", entry)
    if call.action == "log":
        return _with_status(_page(child.output.text(), call.offset, call.limit), entry)
    if call.action == "clear" and not child.ended.is_set():
        raise actors.ToolError("The command is still running. Use kill or remove.")
    entry.end_is_known = True
    child.kill("you asked for that")
    await child.ended.wait()
    if call.action != "kill":
        table.forget(entry)
    return f"The command {child.status}."


def _find(table: Table, call: _Call, ctx: actors.ToolContext) -> Entry:
    if not ctx.authority.allows("exec"):
        raise actors.ToolError("This sender may not use exec, and so not process.")
    for entry in table.visible_to(ctx):
        if entry.child.id == call.session_id:
            return entry
    raise actors.ToolError(
        "This session has no command with that sessionId. It may have ended long ago, or with a restart. Use list."
    )


def _with_status(output: str, entry: Entry) -> str:
    entry.end_is_known = entry.end_is_known or entry.child.ended.is_set()
    return f"{output.rstrip()}\n(The command {entry.child.status}.)"


def _page(text: str, offset: int | None, limit: int | None) -> str:
    lines = text.splitlines()
    first = max(len(lines) - (limit or LOG_LINES), 0) if offset is None else offset
    page = lines[first : first + limit if limit else None]
    if len(page) < len(lines):
        page.append(f"[{len(page)} of {len(lines)} lines, from offset {first}]")
    return "\n".join(page) or "(no output)"


def _input(call: _Call, entry: Entry) -> bytes:
    enter = "\r" if entry.child.pty else "\n"
    text = call.data or call.text
    if call.action == "submit":
        text += enter
    elif call.action == "paste" and call.bracketed:
        text = f"\x1b[200~{text}\x1b[201~"
    if call.action != "send-keys":
        return text.encode()
    try:
        raw = bytes(int(byte, 16) for byte in call.hex)
    except ValueError:
        raise actors.ToolError('Give hex as a list of bytes, such as ["1b", "0d"].') from None
    keys = "".join(map(_key, call.keys)).replace("\r", enter)
    return call.literal.encode() + raw + keys.encode()


def _key(name: str) -> str:
    """A word that names no key is typed as it is."""
    if control := re.fullmatch(r"(?:c-|ctrl[-+]|\^)([a-z@\[\\\]^_])", name.lower()):
        return chr(ord(control[1].upper()) - ord("@"))
    if name[:2].lower() == "m-" and len(name) == 3:
        return f"\x1b{name[2]}"
    return _KEYS.get(name.lower(), name)
