"""What a chat says that wants no answer: a group's talk among itself, and edits.

Such an input ends at once, and leaves a row in the `overheard` table, which creates no session. The chat's next message
that does want an answer takes those rows along as quotations, in the transaction that admits it.

In a group, only one piece of a message may mention the agent. The other pieces arrive as overheard, and become part of
that message here, whether they come before it or after.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from actors.core.delivery import lane_of
from actors.core.session import gathering
from actors.core.session.draft import Draft
from actors.core.turn.quotations import LINE_MAX_CHARS, QUOTE_MAX_CHARS, bounded
from actors.model.attachments import Quoted
from actors.model.change import OverheardRow
from actors.model.dates import DAY_MS
from actors.model.inputs import Input, Outcome
from actors.model.overheard import PIECES_MAX, Overheard
from actors.model.text import cut_middle

KEPT_MS = 7 * DAY_MS
PIECE_MAX_CHARS = 50_000


def as_rest_of_message(draft: Draft, input: Input, since_input_ms: float) -> Input | None:
    """An overheard input as an ordinary one, if it is the rest of a message that is being answered."""
    last = gathering.previous(input, draft.inputs)
    if last is None or last.piece is None:
        return None
    ordinary = replace(input, kind="user", overheard=None)
    piece = gathering.placed(ordinary, draft.waiting, draft.now, since_input_ms)
    is_forward = any(quote.kind == "forward" for quote in input.quoted)
    follows = piece.piece_of and (last.piece.cut or is_forward)
    return piece if follows or gathering.in_one_album(last, input) else None


def keep(draft: Draft, input: Input, how: Overheard) -> None:
    assert input.route is not None
    # No event is published, since nobody is waiting for it and a client would show it as an empty reply.
    draft.ended.append((input, Outcome(input.run_id, input.key, "answered", ended_at=draft.now)))
    if how.reason:
        draft.tell(input, how.reason, "reason")
    if how.edit and _edit_waiting(draft, input):
        return
    is_piece = input.piece is not None and bool(input.piece.album or input.piece.cut)
    if not (how.keep or how.edit or is_piece):
        return
    limit = PIECE_MAX_CHARS if is_piece else QUOTE_MAX_CHARS if how.edit else LINE_MAX_CHARS
    kept = replace(
        input,
        text=cut_middle(input.text, limit),
        images=(),
        attachments=tuple(replace(one, data=b"") for one in input.attachments),
        quoted=bounded([one for one in input.quoted if one.kind == "forward"], 2 * limit),
    )
    row_id = f"{input.sender} {input.message_id or input.run_id}"
    count = max(how.keep, PIECES_MAX) if is_piece or how.edit else how.keep
    draft.overheard = OverheardRow(input.key, lane_of(input.route), row_id, count, draft.now - KEPT_MS, kept)


def _edit_waiting(draft: Draft, edit: Input) -> bool:
    """A message that the model has yet to see simply gets its new text. The new text is never run as a command."""
    for input in draft.waiting:
        is_same = edit.message_id and input.message_id == edit.message_id
        if is_same and gathering.from_one_sender(input, edit) and input.kind == "user" and not input.skill:
            edited = replace(input, text=edit.text)
            draft.inputs[draft.inputs.index(input)] = edited
            draft.accepted.append(edited)
            return True
    return False


def with_context(draft: Draft, input: Input, overheard: Sequence[Input]) -> list[Input]:
    """The input's pieces that were overheard, and then the input. The first of them quotes all else that was."""
    earlier = _earlier_pieces(input, overheard)
    if not earlier:
        return [with_history(draft, input, overheard)]
    # The runs under which they were overheard have ended, and a run ends once.
    first, *rest = [
        replace(
            input,
            run_id=f"{piece.run_id}+",
            text=piece.text,
            at=piece.at,
            images=(),
            attachments=piece.attachments,
            quoted=piece.quoted,
            message_id=piece.message_id,
            piece=piece.piece,
        )
        for piece in earlier
    ]
    first = with_history(draft, first, [other for other in overheard if other not in earlier])
    return [first, *(replace(piece, piece_of=first.run_id) for piece in [*rest, input])]


def _earlier_pieces(input: Input, overheard: Sequence[Input]) -> list[Input]:
    pieces = [input]
    for other in reversed(overheard):
        if not gathering.from_one_sender(other, input):
            continue
        piece = other.piece
        is_cut = piece and piece.cut and pieces[-1].at - other.at <= piece.wait_ms + gathering.SLACK_MS
        if not (is_cut or gathering.in_one_album(other, input)) or len(pieces) >= PIECES_MAX:
            break
        pieces.append(other)
    return pieces[:0:-1]


def with_history(draft: Draft, input: Input, overheard: Sequence[Input]) -> Input:
    if not overheard and not input.quoted:
        return input
    lines: list[Quoted] = []
    said = 0
    for other in reversed(overheard):
        how = other.overheard or Overheard()
        if other.at >= draft.now - KEPT_MS and (how.edit or (said := said + 1) <= how.keep):
            said_as = (_described(other), other.sender or other.person_name, other.at, other.message_id)
            lines.append(Quoted("edit" if how.edit else "history", *said_as))
    # A character for each token of the window is about a quarter of it. No compaction can shorten the newest message.
    window = draft.rules.spec.backend_for(draft.maybe_row.model if draft.maybe_row else None).context_window
    return replace(input, quoted=bounded([*input.quoted, *reversed(lines)], window))


def _described(input: Input) -> str:
    files = [f"({one.kind}, not shown)" for one in input.attachments]
    forwards = [f"(forwarded from {one.sender or 'someone'}) {one.text}" for one in input.quoted]
    return "\n".join(filter(None, [input.text, *files, *forwards]))
