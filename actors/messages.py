"""The values that every part shares. Times are Unix milliseconds.

Many of these are stored as JSON, so a field's name and its default are part of the store's format.
"""

import uuid
from typing import Any, Literal, Self

import msgspec

QueueMode = Literal["steer", "followup", "collect", "interrupt"]
DropPolicy = Literal["summarize", "old", "new"]
RunStatus = Literal["queued", "running", "answered", "failed", "cancelled", "dropped"]
InputKind = Literal["user", "agent", "system", "heartbeat", "report", "compact", "event"]
"""A person; another session's tool; a schedule or webhook; a heartbeat; a delegated run's result; `/compact`; or a
system event, which is answered at once and waits for the session's next turn.
"""


IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def new_id() -> str:
    return str(uuid.uuid4())


class Value(msgspec.Struct, frozen=True, omit_defaults=True):
    """An immutable value whose JSON leaves defaults out."""


class Address(Value, frozen=True):
    """A session. The key alone is not enough: every agent may have one called `global`."""

    agent: str
    key: str


class Peer(Value, frozen=True):
    """The other end of a chat. `kind` is `direct`, `group` or `channel`."""

    kind: str
    id: str | int


class Route(Value, frozen=True):
    """Where a reply goes, with every id exactly as the channel gave it."""

    channel: str
    to: str
    account: str = ""
    thread: str = ""
    kind: str = "direct"


class Origin(Value, frozen=True, rename="camel"):
    """Where on a channel a message came from: all that routing may look at."""

    channel: str
    peer: Peer | None = None
    account_id: str | None = None
    parent_peer: Peer | None = None
    guild_id: str | None = None
    team_id: str | None = None
    member_role_ids: tuple[str, ...] = ()
    thread_id: str | int | None = None


class Authority(Value, frozen=True):
    """What a sender may do. Inputs with different authority never share a turn.

    In a session that others share, a `guest` may only chat and look, an `operator` may also stop it and
    change its settings, and an `owner` may also reset it. `deny_tools` holds glob patterns.
    """

    role: Literal["guest", "operator", "owner"] = "guest"
    deny_tools: tuple[str, ...] = ()


class Image(Value, frozen=True):
    """A picture: its media type, such as `image/png`, and its bytes."""

    media_type: str
    data: bytes


class Delegation(Value, frozen=True):
    """How an input that one session sent to another is tied to its sender."""

    parent: Address
    hops: int
    route: Route | None = None
    lineage: tuple[Address, ...] = ()
    """Set when the input creates a subagent: its ancestors, the root first."""
    label: str | None = None
    model: str | None = None
    expires_at: int | None = None
    """Set when that subagent is an incognito thread's."""
    bound: bool = False
    """The subagent answers in the thread of `route`, which is attached to it, and reports to nobody."""


class Inbound(Value, frozen=True, kw_only=True):
    """A message on its way in. Build one with `direct`, `group` or `to`.

    `id` is its idempotency key: sending the same id again gives the first run, not a second one.
    """

    text: str
    id: str
    origin: Origin | None = None
    session: str | None = None
    agent: str | None = None
    route: Route | None = None
    sender: str = ""
    sender_name: str = ""
    authority: Authority = Authority()
    images: tuple[Image, ...] = ()
    kind: InputKind = "user"
    queue_mode: QueueMode | None = None
    timeout_s: float | None = None
    delegation: Delegation | None = None
    new_thread: str = ""
    """Where the channel has threads: the id of the one that would open under this message."""
    notify: str = ""
    """The key of a session of the same agent, which is told of the result at its next turn."""

    @classmethod
    def direct(cls, channel: str, peer: str, text: str, *, id: str | None = None, **more: Any) -> Self:
        """A private message from `peer` on `channel`."""
        origin = Origin(channel, Peer("direct", peer))
        return cls(text=text, id=new_id() if id is None else id, origin=origin, sender=peer, **more)

    @classmethod
    def group(
        cls, channel: str, group: str, sender: str, text: str, *, id: str | None = None, **more: Any
    ) -> Self:
        """A message that `sender` wrote in `group`."""
        origin = Origin(channel, Peer("group", group))
        return cls(text=text, id=new_id() if id is None else id, origin=origin, sender=sender, **more)

    @classmethod
    def to(cls, session: str, text: str, *, id: str | None = None, **more: Any) -> Self:
        """A message from the host's owner to a session named by its key."""
        more.setdefault("authority", Authority("owner"))
        return cls(text=text, id=new_id() if id is None else id, session=session, **more)


class Usage(Value, frozen=True):
    """Tokens of one model call. `input` counts the cached ones too."""

    input: int = 0
    output: int = 0
    cached: int = 0


class ToolCall(Value, frozen=True):
    """A model's request to run a tool. `arguments` is JSON text, as the model wrote it."""

    id: str
    name: str
    arguments: str = "{}"


class Entry(Value, frozen=True):
    """One line of a transcript.

    A `system` entry is an event that the model is told of. A `notice` is shown to people only. A `summary`
    stands in for everything before the session's compaction boundary.
    """

    role: Literal["user", "assistant", "tool", "system", "notice", "summary"]
    text: str = ""
    seq: int = 0
    at: int = 0
    run_id: str = ""
    sender: str = ""
    images: tuple[Image, ...] = ()
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    tool: str = ""
    parent_call: str = ""
    """Set on nested activity: calls made by a tool or inside a CLI backend, and their results."""
    error: bool = False
    model: str = ""
    usage: Usage | None = None
    stop: str = ""
    """How it came to be. `silent` is a reply in which the model chose to say nothing, and `heard` marks the system
    events that waited for a turn, which are no message of that turn's."""
    signed: tuple[dict[str, Any], ...] = ()
    """Blocks that only `model` can read and wants back unchanged, such as signed thinking."""
    withdraws: tuple[str, ...] = ()
    """Runs whose messages the model rejected. Later requests leave those out."""
    leaves_out: tuple[int, ...] = ()
    """The entries, by seq, that `model` refused to be sent. Later requests to it leave them out."""


class Input(Value, frozen=True):
    """An acknowledged message that has not ended."""

    run_id: str
    key: str
    digest: str
    text: str
    at: int = 0
    order: int = 0
    kind: InputKind = "user"
    mode: QueueMode | None = None
    during: str = ""
    """The turn that was open when it arrived."""
    route: Route | None = None
    sender: str = ""
    """The label that the model sees on a group message."""
    person: str = ""
    """Who wrote a direct message: their linked name, or channel and id."""
    authority: Authority = Authority()
    images: tuple[Image, ...] = ()
    timeout_s: float | None = None
    delegation: Delegation | None = None
    new_thread: str = ""
    notify: str = ""
    unreadable: bool = False
    """Its row was damaged, so it can only fail."""


class Outcome(Value, frozen=True):
    """How far a run has come. `text` is the reply; `error` says why there is none."""

    run_id: str
    key: str
    status: RunStatus
    text: str = ""
    error: str = ""
    ended_at: int = 0
    session_id: str = ""
    seq: int = 0
    """The reply's place in the transcript, or 0 if it is not there, as with a chat command's."""
    usage: Usage | None = None
    route: Route | None = None
    """Where the reply is to be delivered; None if it came from no channel or the send policy denies it."""
    stopped: tuple[str, ...] | None = None
    """For `/stop`: the runs that it cancelled."""
    earlier: tuple[str, ...] = ()
    """What the model said before its tool calls, and so before `text`. A channel has had it already."""
    earlier_seq: int = 0
    """Where in the transcript `earlier` begins."""
    cut_short: str = ""
    """`length` or `content_filter`, if that ended the reply. Its text then says so too."""

    @property
    def ended(self) -> bool:
        return self.status not in ("queued", "running")


class OpenCall(Value, frozen=True):
    id: str
    name: str
    parent: str = ""


class Outage(Value, frozen=True):
    """A turn's wait for a model that is unavailable. It is cleared when the model answers."""

    until: int
    tried_at: int
    delay_ms: int
    """From `tried_at` to the next try."""
    tries: int
    reason: str
    withdraws: tuple[str, ...] = ()
    crashes: int = 0
    """Tries in a row during which the process died."""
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
    """When the sender's own timeout ends it."""
    outage: Outage | None = None
    told: tuple[Route | None, ...] = ()
    """The chats that know of an outage. None stands for the transcript."""

    @property
    def waiting(self) -> bool:
        """Whether it is within its wait for a model."""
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
    """Set on an incognito session."""


class Generation(Value, frozen=True):
    """One session id under a key. The fields after `ended_at` are what `/resume` needs to return to it."""

    session_id: str
    key: str
    started_at: int
    ended_at: int | None = None
    last_seq: int = 0
    context_from: int = 0
    title: str = ""


class Notice(Value, frozen=True):
    """A system event that waits for a session's next turn. Those with one topic are coalesced."""

    key: str
    topic: str
    text: str
    at: int
    count: int = 1


class Send(Value, frozen=True, tag="send"):
    """An outbox row: admit this message. Its id makes a repeat harmless."""

    inbound: Inbound


class Cancel(Value, frozen=True, tag="cancel"):
    """An outbox row: stop a delegated run."""

    child: Child


class Deliver(Value, frozen=True, tag="deliver"):
    """An outbox row: the reply of the session `key`, of whose `parts` the first `sent` have arrived.

    `doubts` counts the sends of the next part whose outcome is unknown, and `error` says what last went wrong.
    """

    route: Route
    parts: tuple[str, ...]
    key: str
    since: int
    sent: int = 0
    doubts: int = 0
    error: str = ""


Effect = Send | Cancel | Deliver


class OutboxRow(Value, frozen=True):
    id: str
    lane: str
    """Rows of one lane are carried out in order."""
    effect: Effect
    dead: bool = False


class Change(Value, frozen=True):
    """One state change of one session, and so one transaction."""

    key: str
    row: SessionRow | None
    """The session's row from now on; None if it has none."""
    claim: str | None = None
    """A run id that must be new. If it is not, nothing is written."""
    accepted: tuple[Input, ...] = ()
    ended: tuple[tuple[Input, Outcome], ...] = ()
    entries: tuple[tuple[str, Entry], ...] = ()
    generations: tuple[Generation, ...] = ()
    copy_from: str | None = None
    notices: tuple[Notice, ...] = ()
    heard: tuple[Notice, ...] = ()
    forget_notices: bool = False
    outbox: tuple[OutboxRow, ...] = ()
    tokens: int = 0
    deleted: bool = False
    at: int = 0
    count_change: int = 0
    """What it does to the number of unarchived sessions."""
    reason: str = ""
