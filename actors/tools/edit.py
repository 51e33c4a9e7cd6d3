"""`edit`: replacing parts of a file, once however often the call runs.

A file and the store cannot be changed in one commit. So a first step records fingerprints of the file as it is and
as it will be, and a second changes it. When the second runs again after a crash, the file shows whether it had done so.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import msgspec
import trio

from actors.model.backend import ToolSchema
from actors.model.tool import CallContext, Tool, ToolError
from actors.model.value import Value
from actors.tools.functions import refuse_unknown
from actors.tools.replacements import Document, Replacement
from actors.tools.saving import lock_for, replace_file
from actors.tools.workspace import locate, open_regular, workspace_of

FILE_MAX_BYTES = 10 << 20
EDITS_MAX = 200

_SCHEMA = ToolSchema(
    "edit",
    "Replace parts of a text file. Each oldText must occur exactly once in the original, and none may overlap.",
    {
        "type": "object",
        "properties": {
            "path": {"type": "string"},
            "edits": {
                "type": "array",
                "items": {
                    "type": "object",
                    "properties": {"oldText": {"type": "string"}, "newText": {"type": "string"}},
                    "required": ["oldText", "newText"],
                },
            },
        },
        "required": ["path", "edits"],
    },
)
_QUEUES = trio.lowlevel.RunVar[defaultdict[Path, trio.StrictFIFOLock]]("edit_queues")


class _Call(Value, frozen=True):
    path: str
    edits: Annotated[list[Replacement], msgspec.Meta(min_length=1, max_length=EDITS_MAX)]


class _Fingerprint(Value, frozen=True):
    digest: str
    counts: list[int]
    """Of each old and new text. They still tell when something else has since changed another part of the file."""


class _Plan(Value, frozen=True):
    before: _Fingerprint
    after: _Fingerprint


async def _run(arguments: dict[str, Any], context: CallContext) -> str:
    call = _call_of(arguments)
    async with _queue_for(workspace_of(context)):
        plan = await context.step("plan", partial(_plan, context, call), safe_to_repeat=True)
        await context.step("apply", partial(_apply, context, call, plan), safe_to_repeat=True)
    return f"Made {len(call.edits)} replacement{'s' if len(call.edits) > 1 else ''} in {call.path}."


def _call_of(arguments: dict[str, Any]) -> _Call:
    """Models also send the list as a string of JSON, or one replacement with no list."""
    edits = arguments.get("edits") or []
    if isinstance(edits, str):
        with suppress(msgspec.DecodeError, RecursionError):
            edits = msgspec.json.decode(edits)
    single = {key: arguments[key] for key in ("oldText", "newText") if arguments.get(key) is not None}
    if single and isinstance(edits, list) and single not in edits:
        edits = [*edits, single]
    given = {key: value for key, value in arguments.items() if key not in ("oldText", "newText")}
    given["edits"] = edits
    refuse_unknown(given, _SCHEMA.parameters)
    try:
        return msgspec.convert(given, _Call)
    except msgspec.ValidationError as error:
        raise ToolError(f"Bad arguments: {error}. Pass path, and edits as [{{oldText, newText}}].") from None


def _queue_for(workspace: Path) -> trio.StrictFIFOLock:
    """Edits take turns in the order of their calls, so each is planned on the result of the one before.

    There is one queue for a whole workspace, since only a thread could find out which paths name the same file.
    """
    try:
        queues = _QUEUES.get()
    except LookupError:
        _QUEUES.set(queues := defaultdict(trio.StrictFIFOLock))
    return queues[workspace]


def _plan(context: CallContext, call: _Call) -> _Plan:
    with _held(context, call.path) as (_, _, data):
        edited = Document(data).replaced(call.edits)
        if edited == data:
            raise ToolError("Each newText is the same as what it replaces.")
        return _Plan(_fingerprint(data, call), _fingerprint(edited, call))


def _apply(context: CallContext, call: _Call, plan: _Plan) -> None:
    with _held(context, call.path) as (folder, name, data):
        applied = _is_applied(_fingerprint(data, call), plan)
        if applied is False:
            replace_file(folder, name, Document(data).replaced(call.edits), call_id=context.call_id)
    if applied is None:
        raise ToolError(
            f"Something else changed {call.path} meanwhile, so it is unknown whether it holds this edit. "
            "Read it before you repeat the edit."
        )


def _is_applied(now: _Fingerprint, plan: _Plan) -> bool | None:
    """None if the file does not tell."""
    if now in (plan.before, plan.after):
        return now == plan.after
    as_before, as_after = now.counts == plan.before.counts, now.counts == plan.after.counts
    return None if as_before == as_after else as_after


def _fingerprint(data: bytes, call: _Call) -> _Fingerprint:
    return _Fingerprint(hashlib.sha256(data).hexdigest(), Document(data).counts(call.edits))


@contextmanager
def _held(context: CallContext, path: str) -> Iterator[tuple[int, str, bytes]]:
    """The file's folder, name and bytes. No other tool changes it while the block lasts."""
    try:
        with (
            locate(workspace_of(context), context.host.state_dir, path) as (folder, name),
            lock_for(folder, name),
        ):
            with open_regular(folder, name) as file:
                data = file.read(FILE_MAX_BYTES + 1)
            try:
                if len(data) > FILE_MAX_BYTES:
                    raise ToolError(f"It has over {FILE_MAX_BYTES >> 20} MiB. Split it first.")
                yield folder, name, data
            except ToolError as error:
                raise ToolError(f"{path} was not changed. {error}") from None
    except (FileNotFoundError, NotADirectoryError):
        raise ToolError(f"There is no file {path}. Use write to create one.") from None
    except IsADirectoryError:
        raise ToolError(f"{path} is a folder. Name a file.") from None
    except OSError as error:
        raise ToolError(f"Cannot edit {path}: {error.strerror}.") from None


edit = Tool(_SCHEMA, _run, safe_to_repeat=True)
