"""The fields that a decision may set by name, so that the type checker catches a typo or a wrong value."""

from typing import Literal, TypedDict

from actors.model.addresses import Address, Route
from actors.model.backend import Thinking
from actors.model.inputs import Author, Scheduled
from actors.model.session import Child, OpenCall, OpenTurn, Outage, QueueSetting
from actors.model.spending import UsageFooter
from actors.model.thinking import ReasoningLevel
from actors.model.transcript import Usage


class RowFields(TypedDict, total=False):
    """The settable fields of a `SessionRow`."""

    session_id: str
    started_at: int
    interacted_at: int | None
    status: Literal["", "running", "done", "failed", "killed"]
    error: str
    last_seq: int
    context_from: int
    unsigned_before: int
    turn: OpenTurn | None
    exhausted: str
    label: str | None
    title: str
    preview: str
    replied_at: int
    read_at: int
    model: str | None
    model_locked: bool
    thinking: Thinking | None
    reasoning: ReasoningLevel | None
    backend_session: tuple[str, str] | None
    queue: QueueSetting
    dropped: tuple[str, ...]
    pinned_at: int | None
    archived_at: int | None
    archive_reason: str | None
    parent_key: str | None
    lineage: tuple[Address, ...]
    children: tuple[Child, ...]
    route: Route | None
    bound: Route | None
    senders: tuple[str, ...]
    took_group_input: bool
    scheduled: Scheduled | None
    author: Author | None
    context_tokens: int
    input_tokens: int
    output_tokens: int
    day: int
    day_tokens: int
    day_cost: float
    usage_footer: UsageFooter | None
    compactions: int
    flushed: bool
    handed_to: str | None
    forked_from: tuple[Address, ...]
    carry_from: str | None
    owners_chat: bool
    person_name: str


class TurnFields(TypedDict, total=False):
    """The settable fields of an `OpenTurn`."""

    run_ids: tuple[str, ...]
    live: bool
    failed_starts: int
    attempted_at: int
    crashes: int
    tool_crashes: int
    open_calls: tuple[OpenCall, ...]
    rounds: int
    deadline: int | None
    outage: Outage | None
    told: tuple[Route | None, ...]
    parked: bool
    told_queued: tuple[Route, ...]
    has_steps: bool
    delivered: tuple[str, ...]
    preview: str
    previews: int
    has_replied: bool
    received: tuple[str, ...]
    handoff: str | None
    usage: Usage


class OutcomeFields(TypedDict, total=False):
    """The settable fields of an `Outcome`."""

    text: str
    error: str
    seq: int
    usage: Usage | None
    stopped: tuple[str, ...]
    earlier: tuple[str, ...]
    earlier_seq: int
    cut_short: str
    total_usage: Usage | None
