"""`edit`: replacing parts of a file, once however often the call runs.

A file and the store cannot be changed in one commit. So a first step creates an empty draft beside the file, and a
second fills the draft and renames it over the file. The rename applies the edit and removes the draft at once, so when
the second step runs again after a crash, the draft tells whether it had done so, whatever has changed the file since.
"""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import trio

from actors.model.backend import ToolSchema
from actors.model.file_scope import scope_of
from actors.model.tool import CallContext, Tool, ToolError
from actors.model.value import Value
from actors.tools.functions import refuse_unknown
from actors.tools.replacements import Document, Replacement
from actors.tools.saving import create_draft, lock_for, replace_file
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


class _Plan(Value, frozen=True):
    """How to tell whether the edit was applied if its draft is gone."""

    folder_inode: int
    modified_ns: int
    digest_before: str
    digest_after: str


class _File(NamedTuple):
    folder: int
    name: str
    data: bytes
    modified_ns: int


async def _run(arguments: dict[str, Any], context: CallContext) -> str:
    call = _call_of(arguments)
    async with _queue_for(workspace_of(context)):
        try:
            applied = await _in_steps(context, call)
        except trio.Cancelled:
            if scope_of(context).stopped:  # Otherwise the call may run again, and needs its draft.
                trio.lowlevel.start_thread_soon(partial(_discard, context, call), lambda _: None)
            raise
    if not applied:
        raise ToolError(
            f"This call was interrupted and {call.path} has changed, so it is unknown whether it holds this edit. "
            "Read it before you repeat the edit."
        )
    return f"Made {len(call.edits)} replacement{'s' if len(call.edits) > 1 else ''} in {call.path}."


async def _in_steps(context: CallContext, call: _Call) -> bool:
    plan = await context.step("plan", partial(_plan, context, call), safe_to_repeat=True)
    try:
        return await context.step("apply", partial(_apply, context, call, plan), safe_to_repeat=True)
    except ToolError:
        # Only once the failure is recorded, or a rerun would take the missing draft for a success.
        await context.step("discard", partial(_discard, context, call), safe_to_repeat=True)
        raise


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
    with _held(context, call.path) as file:
        edited = Document(file.data).replaced(call.edits)
        if edited == file.data:
            raise ToolError("Each newText is the same as what it replaces.")
        # This thread outlives a stop, and `_discard` may have had the lock first.
        if scope_of(context).stopped:
            raise ToolError("The turn was stopped.")
        create_draft(file.folder, _draft_name(context))
        return _Plan(os.fstat(file.folder).st_ino, file.modified_ns, _digest(file.data), _digest(edited))


def _apply(context: CallContext, call: _Call, plan: _Plan) -> bool:
    """Returns False if it cannot tell whether the edit is applied, and so has left the file alone."""
    draft = _draft_name(context)
    with _held(context, call.path) as file:
        if not _exists(file.folder, draft):
            # A copy of the workspace, as on another node, may never have had the draft. And someone may delete it.
            is_copy, digest = os.fstat(file.folder).st_ino != plan.folder_inode, _digest(file.data)
            untouched = digest == plan.digest_before and (is_copy or file.modified_ns == plan.modified_ns)
            if not untouched:
                return not is_copy or digest == plan.digest_after
        replace_file(file.folder, file.name, Document(file.data).replaced(call.edits), draft)
    return True


def _discard(context: CallContext, call: _Call) -> None:
    with (
        suppress(OSError, ToolError),
        locate(workspace_of(context), context.host.state_dir, call.path) as (folder, name),
        lock_for(folder, name),
    ):
        os.unlink(_draft_name(context), dir_fd=folder)


def _draft_name(context: CallContext) -> str:
    return f".{_digest(context.call_id.encode())[:16]}.part"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _exists(folder: int, name: str) -> bool:
    try:
        os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return False
    return True


@contextmanager
def _held(context: CallContext, path: str) -> Iterator[_File]:
    """No other tool changes the file while the block lasts."""
    try:
        with (
            locate(workspace_of(context), context.host.state_dir, path) as (folder, name),
            lock_for(folder, name),
        ):
            with open_regular(folder, name) as opened:
                file = _File(
                    folder, name, opened.read(FILE_MAX_BYTES + 1), os.fstat(opened.fileno()).st_mtime_ns
                )
            try:
                if len(file.data) > FILE_MAX_BYTES:
                    raise ToolError(f"It has over {FILE_MAX_BYTES >> 20} MiB. Split it first.")
                yield file
            except ToolError as error:
                raise ToolError(f"{path} was not changed. {error}") from None
    except (FileNotFoundError, NotADirectoryError):
        raise ToolError(f"There is no file {path}. Use write to create one.") from None
    except IsADirectoryError:
        raise ToolError(f"{path} is a folder. Name a file.") from None
    except OSError as error:
        raise ToolError(f"Cannot edit {path}: {error.strerror}.") from None


edit = Tool(_SCHEMA, _run, safe_to_repeat=True)
