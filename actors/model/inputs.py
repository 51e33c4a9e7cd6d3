"""A message in its three forms: on its way in, acknowledged, and ended."""

from fnmatch import fnmatch
from typing import Any, Literal, Self, TypedDict, Unpack

from actors.model.addresses import Address, Origin, Peer, Route
from actors.model.attachments import Attachment, Quoted
from actors.model.backend import Thinking
from actors.model.client_tools import ClientTools
from actors.model.overheard import Overheard, Piece
from actors.model.rich_channel import ReplyToMode
from actors.model.skills import SkillUse
from actors.model.transcript import Image, Usage
from actors.model.value import Value, new_id
from actors.model.waits import Wait

QueueMode = Literal["steer", "followup", "collect", "interrupt"]

RunStatus = Literal["queued", "running", "answered", "failed", "cancelled", "dropped"]

InputKind = Literal["user", "agent", "system", "heartbeat", "report", "compact", "event", "call", "post"]
"""Where an input comes from, in the order above: a person; another session's tool; a schedule or webhook; a
heartbeat; a delegated run's result; `/compact`; a system event, which is answered at once and waits
for the session's next turn; the session itself, to go on with a detached call; or a job's run, whose
reply is to be shown here.
"""


class Author(Value, frozen=True):
    """The person for whom work is done. `id` is `<channel>:<their id there>`, as in `Routing.identity_links`.

    The host fills in the `session` and the `chat` in which they wrote. `depth` counts the jobs through which the
    work has come since. `roles` are the ids of the roles that they had in that chat's guild.
    """

    id: str
    session: Address | None = None
    chat: Route | None = None
    depth: int = 0
    roles: tuple[str, ...] = ()


class Authority(Value, frozen=True):
    """What a sender may do. Inputs with different authority never share a turn.

    In a session that others share, a `guest` may only chat and look, an `operator` may also stop it and
    change its settings, and an `owner` may also reset it. `deny_tools` holds glob patterns.

    Name the `author` if tools keep things by person. Two people's messages then never share a turn.
    """

    role: Literal["guest", "operator", "owner"] = "guest"
    deny_tools: tuple[str, ...] = ()
    author: Author | None = None
    skills: tuple[str, ...] | None = None
    """The names of the only skills that are offered to them, or None for all."""

    def allows(self, tool: str) -> bool:
        """Whether `deny_tools` leaves this tool. Denying `write` denies `edit`, and `read` `memory_search`."""
        names = (tool.lower(), {"edit": "write", "memory_search": "read"}.get(tool, tool.lower()))
        return not any(fnmatch(name, glob.lower()) for name in names for glob in self.deny_tools)

    def within(self, other: "Authority") -> "Authority":
        """This author, with the lesser of the two roles, the denied tools of both, and the skills they share."""
        role = min(self.role, other.role, key=("guest", "operator", "owner").index)
        skills = other.skills if self.skills is None else tuple(filter(other.offers, self.skills))
        denied = tuple(dict.fromkeys([*self.deny_tools, *other.deny_tools]))
        return Authority(role, denied, self.author, skills)

    def offers(self, skill: str) -> bool:
        """Whether `skills` leaves the skill of this name."""
        return self.skills is None or skill in self.skills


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
    """When the new subagent expires. Set only if it belongs to an incognito thread."""
    bound: bool = False
    """The subagent answers in the thread of `route`, which is attached to it, and reports to nobody."""
    chat: tuple[str, Route] | None = None
    """With no `route`: the key and the route of the nearest session up the chain that has one, for approvals."""


class Scheduled(Value, frozen=True):
    """How a job's run is tied to its author's conversation."""

    about: str
    """What that conversation is told of the run."""
    show_in: str = ""
    """The key of the session that is to show the reply."""
    reminder: str = ""
    """What is sent if the run ends without a reply."""


class _Options(TypedDict, total=False):
    """The fields of an `Inbound` that each of its builders takes by name."""

    agent: str | None
    route: Route | None
    sender_name: str
    authority: Authority
    images: tuple[Image, ...]
    attachments: tuple[Attachment, ...]
    quoted: tuple[Quoted, ...]
    message_id: str
    piece: Piece | None
    overheard: Overheard | None
    reply_to_mode: ReplyToMode | None
    kind: InputKind
    queue_mode: QueueMode | None
    timeout_s: float | None
    delegation: Delegation | None
    new_thread: str
    notify: str
    context: dict[str, Any] | None
    client_tools: ClientTools | None
    thinking: Thinking | None
    model: str | None


class _ChatOptions(_Options, total=False):
    session: str | None


class _SessionOptions(_Options, total=False):
    origin: Origin | None
    sender: str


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
    scheduled: Scheduled | None = None
    context: dict[str, Any] | None = None
    """JSON for tools and hooks, such as who the customer is. It is stored, and never shown to the model."""
    client_tools: ClientTools | None = None
    """Tools that the sender runs itself. A message that has this set shares its turn with no other."""
    thinking: Thinking | None = None
    """How hard the model thinks about this message, whatever the session's level."""
    model: str | None = None
    """One of the agent's models, to be tried for this message before the session's own."""
    attachments: tuple[Attachment, ...] = ()
    """Files. Those with only a `ref` are fetched from the channel of `route` once the message is stored."""
    quoted: tuple[Quoted, ...] = ()
    """Others' words that belong with it, such as the message that it answers."""
    message_id: str = ""
    """Its id on its channel, for a reply to refer to."""
    piece: Piece | None = None
    overheard: Overheard | None = None
    reply_to_mode: ReplyToMode | None = None
    """Its chat's own setting, in place of `RichChannel.reply_to_mode`."""

    @classmethod
    def direct(
        cls, channel: str, peer: str, text: str, *, id: str | None = None, **more: Unpack[_ChatOptions]
    ) -> Self:
        """A private message from `peer` on `channel`."""
        origin = Origin(channel, Peer("direct", peer))
        return cls(text=text, id=new_id() if id is None else id, origin=origin, sender=peer, **more)

    @classmethod
    def group(
        cls,
        channel: str,
        group: str,
        sender: str,
        text: str,
        *,
        id: str | None = None,
        **more: Unpack[_ChatOptions],
    ) -> Self:
        """A message that `sender` wrote in `group`."""
        origin = Origin(channel, Peer("group", group))
        return cls(text=text, id=new_id() if id is None else id, origin=origin, sender=sender, **more)

    @classmethod
    def to(cls, session: str, text: str, *, id: str | None = None, **more: Unpack[_SessionOptions]) -> Self:
        """A message from the host's owner to a session named by its key."""
        more.setdefault("authority", Authority("owner"))
        return cls(text=text, id=new_id() if id is None else id, session=session, **more)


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
    """The id of the turn that was open when this input arrived."""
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
    """Whether the input's row was damaged, in which case it can only fail."""
    context: dict[str, Any] | None = None
    output: dict[str, Any] | None = None
    """The JSON Schema that its answer must fit."""
    call_id: str = ""
    """For the kind `call`: the detached call to go on with."""
    scheduled: Scheduled | None = None
    client_tools: ClientTools | None = None
    thinking: Thinking | None = None
    model: str | None = None
    person_name: str = ""
    """What the `person` calls themselves."""
    skill: SkillUse | None = None
    """Set if the message is a skill's command."""
    attachments: tuple[Attachment, ...] = ()
    quoted: tuple[Quoted, ...] = ()
    message_id: str = ""
    piece: Piece | None = None
    piece_of: str = ""
    """For a later piece of a message: the run of the first."""
    overheard: Overheard | None = None
    reply_to_mode: ReplyToMode | None = None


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
    waits: tuple[Wait, ...] = ()
    """What it waits for. A run that has ended may still have detached waits."""
    total_usage: Usage | None = None
    """The tokens and cost of all of its turn's model calls. `usage` has only those of the last."""

    @property
    def ended(self) -> bool:
        return self.status not in ("queued", "running")
