"""What people must still be able to see of the inputs whose end the transcript does not show."""

from actors.core import files
from actors.core.session.draft import Draft
from actors.core.turn.envelopes import source_of
from actors.model.inputs import Input, Outcome
from actors.model.side_notes import SideNote

IMAGES_MAX_BYTES = 2 << 20
"""A message with more leaves only its text, so that a queue that overflows cannot fill the disk with pictures."""


def left_by(draft: Draft) -> tuple[SideNote, ...]:
    """The notes for the inputs that this draft has ended. Call it once the draft is complete."""
    if draft.maybe_row is None:
        return ()
    turn = draft.before.turn if draft.before else None
    in_turn = turn.run_ids if turn else ()
    notes = []
    for input, outcome in draft.ended:
        if input.kind == "compact":
            notes.append(_note(draft, input, outcome, f"/compact {input.text}".strip()))
        elif input.run_id not in in_turn:
            if input.kind == "user":
                notes.append(_note(draft, input, outcome, input.text))
        elif outcome.status == "cancelled" and not outcome.seq and input.run_id == in_turn[0]:
            notes.append(_stop(draft, outcome))
    return tuple(notes)


def _note(draft: Draft, input: Input, outcome: Outcome, text: str) -> SideNote:
    """It goes into the present generation, so that a reset or a rewind does not hide what it has cancelled."""
    row = draft.row
    is_command = input.kind == "compact" or outcome.status == "answered"
    fits = sum(len(image.data) for image in input.images) <= IMAGES_MAX_BYTES
    reply_under_way = row.turn is not None and bool(draft.streamed)
    return SideNote(
        "command" if is_command else "message",
        row.session_id,
        after=row.last_seq + 1 if reply_under_way else row.last_seq,
        run_id=input.run_id,
        at=input.at,
        status=outcome.status,
        result=outcome.text or outcome.error,
        text=text,
        sender=input.sender,
        source=source_of(input),
        images=input.images if fits else (),
        attachments=files.described(input.attachments),
        abridged=not fits,
    )


def _stop(draft: Draft, outcome: Outcome) -> SideNote:
    """It stays with the turn's messages, in a generation that may have ended since."""
    ended = [one for one in draft.generations if one.session_id == outcome.session_id]
    after = ended[0].last_seq if ended else draft.row.last_seq
    return SideNote("stop", outcome.session_id, after, outcome.run_id, draft.now, "cancelled", outcome.error)
