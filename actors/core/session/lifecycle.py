"""A session's creation, generations and settings."""

from collections.abc import Sequence

from msgspec import UNSET
from msgspec.structs import replace

from actors.core.maintenance.retention import can_pin
from actors.core.routing.keys import is_incognito, key_facts
from actors.core.session import freshness, turns
from actors.core.session.draft import Draft
from actors.model.commands import Patch
from actors.model.errors import NotFound, Refused
from actors.model.inputs import Delegation, Input
from actors.model.session import SessionRow
from actors.model.text import one_line, safe_text
from actors.model.thinking import reasoning_level, thinking_level
from actors.model.transcript import Entry, Generation
from actors.model.value import new_id

INCOGNITO_GONE = "That incognito thread has ended, or never was. Create a new one."
LABEL_MAX_CHARS = 512
WRITTEN_LABEL_MAX_CHARS = 8 * LABEL_MAX_CHARS
"""The limit on a label as it was typed, before its runs of spaces are folded."""


def create(
    draft: Draft,
    parent_key: str | None = None,
    delegation: Delegation | None = None,
    expires_at: int | None = None,
) -> None:
    key, now = draft.address.key, draft.now
    expires_at = delegation.expires_at if delegation else expires_at
    if is_incognito(key) and expires_at is None:
        raise NotFound(INCOGNITO_GONE)
    if parent_key is not None and is_incognito(parent_key):
        raise Refused("An incognito thread cannot be another session's parent. Leave the parent out.")
    draft.maybe_row = SessionRow(
        key, new_id(), now, now, started_at=now, parent_key=parent_key, expires_at=expires_at
    )
    draft.generations.append(Generation(draft.row.session_id, key, now))
    draft.reason = "create"
    if delegation is not None and delegation.lineage:
        draft.set(lineage=delegation.lineage, parent_key=delegation.parent.key, title=delegation.label or "")
        draft.set(bound=delegation.route if delegation.bound else None)
        set_model(draft, delegation.model)
    quiet = key == draft.rules.main_key or key_facts(key).synthetic or expires_at is not None
    if draft.rules.policy.notify_on_create and not quiet:
        draft.notify_main(f"new {key}", f"A new session began: {key}")


def roll_over_if_stale(draft: Draft, first: Input) -> None:
    """Only a person's input is judged: a rollover by a heartbeat would make the session fresh again."""
    policy = draft.rules.policy
    resets = policy.reset or policy.reset_by_type or policy.reset_by_channel
    if first.kind != "user" or not resets or draft.row.expires_at is not None:
        return
    if freshness.stale_reason(freshness.rule_for_input(policy, first), draft.row, first.at):
        _reset(draft, still_to_carry=draft.row.carry_from)


def start_again(draft: Draft) -> None:
    if draft.maybe_row is None:
        create(draft)
        return
    turns.stop(draft, "The session was reset.")
    if draft.row.expires_at is None:
        _reset(draft)
    else:  # An incognito session is removed: an earlier generation would keep what the reset should erase.
        remove(draft)


def _reset(draft: Draft, still_to_carry: str | None = None) -> None:
    """The next turn writes the summary, so that a reset never waits for a model."""
    ended = draft.row
    replace_generation(draft, Generation(new_id(), draft.address.key, draft.now))
    if draft.rules.spec.compaction.carry_over:
        draft.set(carry_from=still_to_carry or (ended.session_id if ended.last_seq else None))


def remove(draft: Draft) -> None:
    for post in [input for input in draft.inputs if input.kind == "post"]:
        draft.end(post, "cancelled", error="The session was deleted.")
    draft.maybe_row, draft.reason = None, "delete"


def return_to(draft: Draft, earlier: Generation, tail: Sequence[Entry]) -> None:
    turns.stop(draft, "The session returned to an earlier conversation.")
    replace_generation(draft, earlier)
    take_up(draft, tail)
    if earlier.context_tokens:  # An imported generation, or one of format 1, has only its tail to tell.
        draft.set(context_tokens=earlier.context_tokens)


def take_up(draft: Draft, tail: Sequence[Entry]) -> None:
    """Set the preview and the context's size from a transcript's entries since its last reply."""
    for entry in tail:
        if entry.role in ("user", "assistant") and entry.text:
            draft.set(preview=one_line(entry.text, 120))
        if entry.role == "assistant" and entry.usage is not None:
            draft.set(context_tokens=entry.usage.input + entry.usage.output)
        elif entry.role == "summary":
            draft.set(context_tokens=0)


def recover(draft: Draft) -> None:
    """Start a successor with the history and the held input."""
    row = draft.row
    if not row.exhausted:
        raise Refused(f"{row.key} needs no recovery: only a session whose recovery is exhausted does.")
    successor = Generation(new_id(), row.key, draft.now, None, row.last_seq, row.context_from, row.title)
    replace_generation(draft, successor)
    draft.set(context_tokens=row.context_tokens, unsigned_before=row.unsigned_before, handed_to=row.handed_to)
    draft.copy_from, draft.forget_notices, draft.reason = row.session_id, False, "recover"


def replace_generation(draft: Draft, new: Generation) -> None:
    row = draft.row
    began = row.created_at if row.started_at is None else row.started_at
    ended = Generation(
        row.session_id,
        row.key,
        began,
        draft.now,
        row.last_seq,
        row.context_from,
        row.title,
        row.context_tokens,
    )
    draft.generations += [ended, Generation(new.session_id, row.key, draft.now)]
    draft.set(
        session_id=new.session_id,
        started_at=draft.now,
        interacted_at=None,
        last_seq=new.last_seq,
        context_from=new.context_from,
        title=new.title,
        preview="",
        status="",
        error="",
        exhausted="",
        unsigned_before=0,
        backend_session=None,
        context_tokens=0,
        input_tokens=0,
        output_tokens=0,
        compactions=0,
        flushed=False,
        handed_to=None,
        carry_from=None,
    )
    draft.forget_notices, draft.reason = True, "reset"


def known_model(draft: Draft, name: str | None) -> str | None:
    """The full name of one of the agent's models, or None for the default. Raises `Refused`."""
    spec = draft.rules.spec
    if not name or name.lower() == "default":
        return None
    if (backend := spec.find_model(name)) is None:
        raise Refused(f"That model is not configured. Choose one of: {', '.join(spec.model_names())}.")
    return backend.name


def set_model(draft: Draft, name: str | None) -> None:
    model = known_model(draft, name)
    if draft.row.model_locked and model != draft.row.model:
        raise Refused("This session's model is locked. Unlock it, or use another session.")
    draft.set(model=model)


def patch(draft: Draft, wanted: Patch) -> None:
    row, now = draft.row, draft.now
    if wanted.expected_session_id not in (None, row.session_id):
        raise Refused(f"{row.key} was reset since you last saw it. Load it again.")
    if wanted.label is not UNSET:
        written = wanted.label or ""
        label = one_line(safe_text(written[:WRITTEN_LABEL_MAX_CHARS]), WRITTEN_LABEL_MAX_CHARS)
        if len(written) > WRITTEN_LABEL_MAX_CHARS or len(label) > LABEL_MAX_CHARS:
            raise Refused(f"A label has at most {LABEL_MAX_CHARS} characters. Shorten it.")
        draft.set(label=label or None)
    if wanted.model_locked is False:
        draft.set(model_locked=False)
    if wanted.model is not UNSET:
        set_model(draft, wanted.model)
    if wanted.model_locked:
        draft.set(model_locked=True)
    if wanted.thinking is not UNSET:
        draft.set(thinking=thinking_level(wanted.thinking))
    if wanted.reasoning is not UNSET:
        draft.set(reasoning=reasoning_level(wanted.reasoning))
    if wanted.archived:
        turns.stop(draft, "The session was archived.")
        draft.set(archived_at=row.archived_at or now, archive_reason="manual", pinned_at=None)
    elif wanted.archived is False:
        draft.set(archived_at=None, archive_reason=None)
    if wanted.pinned and not can_pin(row):
        raise Refused("A child session cannot be pinned. Pin its parent.")
    if wanted.pinned and draft.row.archived_at is not None:
        raise Refused("An archived session cannot be pinned. Restore it first.")
    if wanted.pinned is not None:
        draft.set(pinned_at=(row.pinned_at or now) if wanted.pinned else None)
    if wanted.unread is not None:
        draft.set(read_at=0 if wanted.unread else max(now, row.replied_at))
        # Reading a session is no activity: it must neither reorder a list nor put off a cleanup.
        draft.keeps_age = replace(draft.row, read_at=row.read_at) == row
    draft.reason = "patch"
