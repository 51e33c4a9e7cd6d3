"""What becomes of a message's files.

A message is committed with only the references to its files. Its turn fetches them one at a time, and commits each
along with a notice for the model. The open turn counts these, so an attempt after a crash goes on with the next.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from actors.core import files
from actors.core.session.draft import Draft
from actors.model.inputs import Input
from actors.model.media import StoredFile
from actors.model.session import OpenTurn
from actors.model.turn_commands import KeepFile


def next_file(turn: OpenTurn, inputs: Iterable[Input]) -> tuple[Input, int] | None:
    """The first message of the turn that lacks a file, and that file's index."""
    for input in inputs:
        if input.attachments and input.run_id in turn.run_ids:
            index = turn.received.count(input.run_id)
            if index < len(input.attachments):
                return input, index
    return None


def keep(draft: Draft, command: KeepFile) -> None:
    entry = draft.append(replace(command.notice, stop=files.RECEIVED))
    # The turn has got further, so the crashes before this do not count against it.
    draft.set_turn(received=(*draft.turn.received, entry.run_id), failed_starts=0, crashes=0)
    if command.blob is not None:
        draft.files.append(StoredFile(draft.row.session_id, command.blob, entry.seq))
    if command.tell:
        draft.tell(draft.running[0], command.tell, f"entry {entry.seq}")
