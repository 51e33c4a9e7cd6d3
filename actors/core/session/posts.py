"""Posts: what a job's run has said elsewhere, entered into a conversation as the agent's words with no model call.

Nothing but a running attempt may add entries to its session. So a post stays in the queue until the open turn ends, or
is put aside to wait. It is no work, so a stop or a reset leaves it there.
"""

from actors.core.session.draft import Draft
from actors.model.transcript import Entry


def enter_waiting(draft: Draft) -> None:
    """Call it only while the session has no attempt."""
    turn = draft.row.turn
    if turn is not None and not (turn.parked or turn.waiting):
        return  # The turn is about to go on.
    for post in [input for input in draft.inputs if input.kind == "post"]:
        about, in_turn = post.scheduled.about if post.scheduled else "A job has run.", bool(draft.run_ids)
        if in_turn:  # The model must find nothing between a call and its result.
            entry = draft.append(Entry("notice", post.text, run_id=post.run_id))
        else:
            draft.append(Entry("system", about, run_id=post.run_id, stop="heard"))
            entry = draft.append(Entry("assistant", post.text, run_id=post.run_id))
        if in_turn or draft.row.backend_session:  # A CLI backend has its own history, which lacks this.
            draft.notify(post.key, post.run_id, f"{about}\nYou replied: {post.text}")
        draft.set(replied_at=draft.now)
        draft.end(post, "answered", text=post.text, seq=entry.seq)
        draft.reason = draft.reason or "end"
