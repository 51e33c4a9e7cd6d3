"""A session's stored row, and the values inside it."""

from typing import Literal

from actors.model.addresses import Address, Route
from actors.model.backend import Thinking
from actors.model.inputs import Author, QueueMode, Scheduled
from actors.model.spending import UsageFooter
from actors.model.thinking import ReasoningLevel
from actors.model.transcript import Usage
from actors.model.value import Value

DropPolicy = Literal["summarize", "old", "new"]


class OpenCall(Value, frozen=True):
    id: str
    name: str
    parent: str = ""


class Outage(Value, frozen=True):
    """A turn's wait for a model that is unavailable. It is cleared when the model answers."""

    tries: int
    reason: str
    withdraws: tuple[str, ...] = ()
    crashes: int = 0
    """How many tries in a row there were during which the process died."""
    overdue: bool = False
    """The wait's time has run out, so the next try that fails ends the wait."""
    over: bool = False
    """The wait is used up, and the turn gets no other."""


class OpenTurn(Value, frozen=True):
    """A turn that has begun and not ended, with its recovery budget."""

    run_ids: tuple[str, ...]
    started_at: int
    live: bool = True
    """An attempt is under way. Finding this set when the row is loaded means that the attempt crashed."""
    failed_starts: int = 0
    attempted_at: int = 0
    crashes: int = 0
    tool_crashes: int = 0
    open_calls: tuple[OpenCall, ...] = ()
    rounds: int = 0
    deadline: int | None = None
    """When the sender's own timeout ends the turn."""
    outage: Outage | None = None
    told: tuple[Route | None, ...] = ()
    """The chats that know of an outage. None stands for the transcript."""

    parked: bool = False
    """Whether its last attempt ended because its calls wait. The next attempt is then not charged to its budget."""
    told_queued: tuple[Route, ...] = ()
    """The chats that know that their messages wait behind this turn while it is parked."""
    has_steps: bool = False
    handoff: str | None = None
    """The agent that gets the conversation once the open calls have their results."""
    usage: Usage | None = None
    model: str | None = None
    """The name of the backend to try before the session's own."""
    delivered: tuple[str, ...] = ()
    """A fingerprint of each message that its tools have sent to a chat."""
    preview: str = ""
    """The id of the outbox row of its open preview. `previews` counts those that it has begun."""
    previews: int = 0
    has_replied: bool = False
    """Whether one of its messages has been sent as a reply to the person's."""
    received: tuple[str, ...] = ()
    """For each file that it has fetched or given up on, the run that the file came with."""

    @property
    def waiting(self) -> bool:
        """Whether the turn is still waiting for an unavailable model."""
        return self.outage is not None and not self.outage.over

    @property
    def id(self) -> str:
        return self.run_ids[0]


class QueueSetting(Value, frozen=True):
    """A session's own `/queue` choices; None leaves the host's policy in force."""

    mode: QueueMode | None = None
    quiet_ms: int | None = None
    cap: int | None = None
    drop: DropPolicy | None = None


class Child(Value, frozen=True):
    """A run that a session delegated and has not heard back from."""

    address: Address
    run_id: str


class SessionRow(Value, frozen=True):
    """All that is stored about a session, apart from its transcripts and inputs."""

    key: str
    session_id: str
    created_at: int
    updated_at: int
    started_at: int | None = None
    interacted_at: int | None = None
    status: Literal["", "running", "done", "failed", "killed"] = ""
    error: str = ""
    last_seq: int = 0
    context_from: int = 0
    """The compaction boundary: the first entry that requests still hold."""
    unsigned_before: int = 0
    open_inputs: int = 0
    turn: OpenTurn | None = None
    exhausted: str = ""
    label: str | None = None
    title: str = ""
    preview: str = ""
    replied_at: int = 0
    read_at: int = 0
    model: str | None = None
    model_locked: bool = False
    backend_session: tuple[str, str] | None = None
    """A CLI backend's name and its own id for this conversation."""
    queue: QueueSetting = QueueSetting()
    dropped: tuple[str, ...] = ()
    """The openings of inputs that the queue dropped, until the next turn is told of them."""
    pinned_at: int | None = None
    archived_at: int | None = None
    archive_reason: str | None = None
    parent_key: str | None = None
    lineage: tuple[Address, ...] = ()
    children: tuple[Child, ...] = ()
    route: Route | None = None
    bound: Route | None = None
    """The channel thread that is attached to this subagent."""
    senders: tuple[str, ...] = ()
    """The first two people whose direct messages came here."""
    took_group_input: bool = False
    context_tokens: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    day: int = 0
    day_tokens: int = 0
    compactions: int = 0
    flushed: bool = False
    expires_at: int | None = None
    """When the session ends. Only an incognito session has this set."""
    live_waits: int = 0
    """How many stored waits the session still needs, open or not."""
    handed_to: str | None = None
    """The agent whose instructions, tools and model run its turns since a handoff."""
    forked_from: tuple[Address, ...] = ()
    """For a fork: the ancestors of the session that it was copied from, and then that session."""
    thinking: Thinking | None = None
    reasoning: ReasoningLevel | None = None
    """For this and `thinking`, None leaves the agent's level in force."""
    day_cost: float = 0
    """What is known to have been spent on `day`, in US dollars."""
    usage_footer: UsageFooter | None = None
    carry_from: str | None = None
    """The id of the generation that a reset ended, until a turn has tried to summarise it."""
    scheduled: Scheduled | None = None
    author: Author | None = None
    """This and `scheduled` are set on the fresh session of a job's run, which outlives the job."""
    owners_chat: bool = False
    """For a person's own direct chat: whether they were more than a guest when they last wrote."""
    person_name: str = ""
    """For a person's own direct chat: the name under which they last wrote."""


class Notice(Value, frozen=True):
    """A system event that waits for a session's next turn. Those with one topic are coalesced."""

    key: str
    topic: str
    text: str
    at: int
    count: int = 1
