"""The arguments of a call, checked."""

import re
from typing import Annotated, Any, Literal, TypeVar

import msgspec

import actors

COMMAND_MAX_BYTES = 100_000
"""With the environment. Linux takes 128 KiB in one argument."""

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_RESERVED = re.compile(r"PATH|LD_.*|DYLD_.*", re.IGNORECASE)

A = TypeVar("A", bound="Arguments")
NotNegative = Annotated[float, msgspec.Meta(ge=0, le=1e15)]


class Arguments(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    pass


class Request(Arguments, frozen=True):
    command: str
    workdir: str = ""
    env: dict[str, str] = {}
    yield_ms: NotNegative | None = None
    background: bool = False
    timeout_seconds: NotNegative | None = None
    pty: bool = False
    # OpenClaw's other parameters are not offered, but skills name them.
    timeout: NotNegative | None = None
    host: Literal["auto", "sandbox", "gateway", "node"] = "auto"
    node: str = ""
    elevated: bool = False
    ask: Literal["off", "on-miss", "always"] = "off"
    security: str = ""
    title: str = ""


def converted(arguments: dict[str, Any], kind: type[A]) -> A:
    """A null counts as left out, since some models send every parameter."""
    given = {name: value for name, value in arguments.items() if value is not None}
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise actors.ToolError(
            f"Bad arguments, so the call was not run: {actors.one_line(str(error), 200)}"
        ) from None


def read_request(arguments: dict[str, Any]) -> Request:
    request = converted(arguments, Request)
    if request.host == "node" or request.node:
        raise actors.ToolError("There are no nodes. Leave out host and node to run the command here.")
    if request.elevated:
        raise actors.ToolError("No command can be elevated. Leave that out, or ask the user to run it.")
    if not request.command.strip():
        raise actors.ToolError("Give a command.")
    for name in request.env:
        if not _NAME.fullmatch(name) or _RESERVED.fullmatch(name):
            raise actors.ToolError(f"env cannot set {actors.one_line(name, 64)}. Leave it out.")
    whole = "".join([request.command, request.workdir, *request.env, *request.env.values()])
    if actors.safe_text(whole) != whole:
        raise actors.ToolError("The command, workdir or env holds a NUL. Leave it out.")
    if len(whole.encode()) > COMMAND_MAX_BYTES:
        raise actors.ToolError(
            f"The command has over {COMMAND_MAX_BYTES:,} bytes. Put it in a file, and run that."
        )
    return request
