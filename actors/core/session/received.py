"""What becomes of a message's files.

A message is committed with only the references to its files. Its turn fetches them one at a time, and commits each
along with a notice for the model. The open turn counts these, so an attempt after a crash goes on with the next.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from actors.core import files
from actors.core.delivery import lane_of
from actors.core.routing.keys import key_facts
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
        stored = StoredFile(draft.row.session_id, command.blob, entry.seq)
        input = next(one for one in draft.running if one.run_id == entry.run_id)
        if input.route and input.route.kind == "direct" and key_facts(input.key).kind != "direct":
            stored = replace(stored, chat=lane_of(input.route), person=input.person)
        draft.files.append(stored)
    if command.tell:
        draft.tell(draft.running[0], command.tell, f"entry {entry.seq}")
