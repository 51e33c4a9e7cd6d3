"""What a host's author decides: the agents, and the policy that their sessions follow."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from actors.model.addresses import Route
from actors.model.backend import Backend, Thinking
from actors.model.hooks import Hooks, TurnContext
from actors.model.inputs import Authority, QueueMode
from actors.model.jobs import FailureAlert
from actors.model.media import MediaPolicy
from actors.model.retention import Retention
from actors.model.session import DropPolicy, SessionRow
from actors.model.skills import SkillSet
from actors.model.spending import Price, UsageFooter
from actors.model.thinking import ReasoningLevel
from actors.model.tool import ToolLike
from actors.model.value import Value

Visibility = Literal["self", "tree", "agent", "all"]


class Limits(Value, frozen=True, kw_only=True):
    """What ends a runaway. Days are UTC days; None is no limit."""

    turn_s: float = 48 * 3600
    outage_wait_s: float = 900
    """How long a turn waits for a model that is unavailable. With 0 it fails after the quick retries."""
    tool_s: float = 900
    tool_rounds: int = 100
    session_tokens_per_day: int | None = None
    agent_tokens_per_day: int | None = None
    session_cost_per_day: float | None = None
    """In US dollars, as is the next. A call whose price is unknown counts toward neither."""
    agent_cost_per_day: float | None = None
    subagent_turns: int = 8
    """How many turns of this agent's subagents may run at once."""
    subagent_depth: int = 5
    jobs_per_author: int = 50
    job_interval_s: float = 60
    """The least time between two slots of a job that has an author."""


class Compaction(Value, frozen=True, kw_only=True):
    """How a long history is shortened.

    Without `ahead`, it is summarised only on an overflow error or on request. With `memory_flush`, lasting
    facts are first saved to the workspace; None means yes, unless direct messages are isolated, because
    all private sessions read those notes. With `prune_after_s`, old tool results are trimmed in requests
    once the provider's prompt cache has had that long to expire. With `carry_over`, the first turn after a
    reset is given a summary of the conversation that ended.
    """

    ahead: bool = True
    keep_recent_tokens: int = 20_000
    memory_flush: bool | None = None
    prune_after_s: float | None = None
    backend: Backend | None = None
    carry_over: bool = False


class PromptPolicy(Value, frozen=True, kw_only=True):
    """Gives an agent an assistant's context: when and where each message was sent, and more of its workspace.

    The limits are for each of the workspace's files, and for all together. `for_group` gives the instructions that
    hold in a group's chat, if any.
    """

    file_max_chars: int = 20_000
    total_max_chars: int = 60_000
    for_group: Callable[[Route], str] | None = None


class Heartbeat(Value, frozen=True, kw_only=True):
    """A turn of the main session every `every_s`, unless it is busy. It is given the workspace's `HEARTBEAT.md`.

    What it has to say goes to `target`; `"last"` is where the main session last heard from a person.
    `active_hours` is a start and an end, such as `("08:00", "22:00")`. `backend` is tried before the session's.
    """

    every_s: float | None = 1800
    prompt: str = "This is a heartbeat. If nothing needs the user's attention, reply with only HEARTBEAT_OK."
    target: Route | Literal["last"] | None = None
    needs_checklist: bool = False
    active_hours: tuple[str, str] | None = None
    timezone: str | None = None
    backend: Backend | None = None


class AgentSpec(Value, frozen=True):
    """One agent: its model, prompt and tools.

    `models` are the other backends that a session may switch to, by the names people type. `visibility` says
    which sessions the session tools reach, and `recall` whether private conversations draw on each other;
    None is `tree` and off when direct messages are isolated, else `all` and on. `reach` holds glob patterns
    for the other agents that its tools may see and write to, and `spawn_agents` for those it may spawn.
    """

    id: str
    backend: Backend
    instructions: str | Callable[[TurnContext], str | Awaitable[str]] = ""
    tools: (
        Sequence[ToolLike] | Callable[[TurnContext], Sequence[ToolLike] | Awaitable[Sequence[ToolLike]]]
    ) = ()
    fallbacks: Sequence[Backend] = ()
    models: Mapping[str, Backend] = {}
    workspace: Path | None = None
    workspace_prompt: bool = True
    limits: Limits = Limits()
    compaction: Compaction = Compaction()
    visibility: Visibility | None = None
    recall: bool | None = None
    reach: Sequence[str] = ("*",)
    spawn_agents: Sequence[str] = ()
    heartbeat: Heartbeat | None = None
    deps: Any = None
    """Live objects for its tools, such as a database pool. With None, they get the host's."""
    hooks: Sequence[Hooks] = ()
    """They run after the host's."""
    thinking: Thinking | None = None
    """How hard its models think, unless a session or a message says otherwise. None leaves it to the provider."""
    thinking_by_model: Mapping[str, Thinking | None] = {}
    """Exceptions to `thinking`, by a backend's name."""
    reasoning: ReasoningLevel = "off"
    """With `on` or `stream`, its sessions publish `Reasoning` events, unless they say otherwise."""
    prices: Mapping[str, Price] = {}
    """By a backend's name. They come before those of the price library."""
    authority_now: Callable[[Authority], Authority | None] | None = None
    """Given the authority of a person's job, what they may do today: its run gets no more, and with None is skipped.

    It is called in the store's thread, and must be quick.
    """
    readable_folders: Sequence[Path] | Callable[[], Sequence[Path]] = ()
    """Folders outside the workspace that `read` may also read. A function is called in a thread, at such a read."""
    untrusted_workspace: bool = False
    """Set it if commands run in the workspace. Only regular files inside it are then opened, and no link leads out."""
    prompt: PromptPolicy | None = None
    timezone: str | None = None
    """The IANA name of its user's time zone. None is the host's."""
    skills: Callable[[bool], SkillSet] | None = None
    """Called in a thread, before turns and commands. With False, the host is busy and a recent answer will do."""
    media: MediaPolicy = MediaPolicy()
    job_alert: FailureAlert | None = None
    """The alert of each of its jobs, as far as `Job.alert` does not say otherwise."""

    @property
    def fixed_tools(self) -> Sequence[ToolLike]:
        """Its tools, or none if a function chooses them for each turn, unless that is also a sequence of them."""
        return self.tools if isinstance(self.tools, Sequence) or not callable(self.tools) else ()

    @property
    def has_live_tools(self) -> bool:
        """Whether `tools` is both a function and a sequence. It is then called again after each round of calls."""
        return callable(self.tools) and isinstance(self.tools, Sequence)

    def backends(self) -> list[Backend]:
        return [self.backend, *self.fallbacks, *self.models.values()]

    def all_backends(self) -> list[Backend]:
        """Also those that no session can choose."""
        others = [self.compaction.backend, self.heartbeat.backend if self.heartbeat else None]
        return [*self.backends(), *filter(None, others)]

    def find_model(self, name: str) -> Backend | None:
        """The backend that a person means by `name`: `provider/model`, an alias, or a model's id alone."""
        known = {b.name: b for b in self.backends()} | dict(self.models)
        wanted = name[:1000].lower()
        exact = [b for alias, b in known.items() if alias.lower() == wanted]
        bare = [b for alias, b in known.items() if alias.lower().partition("/")[2] == wanted]
        return next(iter(exact + bare), None)

    def backend_for(self, model: str | None) -> Backend:
        """The backend of a session whose row names `model`. One no longer configured gives the default."""
        return (self.find_model(model) if model else None) or self.backend

    def backends_for(self, row: SessionRow) -> list[Backend]:
        """The session's backends, in the order to try them. A model that it chose or locked gets no fallbacks.

        The open turn's own model comes first, unless the session's is locked.
        """
        chain = [self.backend_for(row.model), *(() if row.model or row.model_locked else self.fallbacks)]
        if row.turn is not None and row.turn.model and not row.model_locked:
            chain = [one for one in self.all_backends() if one.name == row.turn.model][:1] + chain
        return list({id(backend): backend for backend in chain}.values())  # A backend need not be hashable.

    def thinking_for(self, backend: Backend) -> Thinking | None:
        """The level of a session that has none of its own."""
        return self.thinking_by_model.get(backend.name, self.thinking)

    def model_names(self) -> list[str]:
        return list(dict.fromkeys(b.name for b in self.backends()))


class QueuePolicy(Value, frozen=True, kw_only=True):
    """What input does while a turn runs."""

    mode: QueueMode = "steer"
    by_channel: Mapping[str, QueueMode] = {}
    quiet_ms: int = 500
    quiet_ms_by_channel: Mapping[str, int] = {}
    cap: int = 20
    drop: DropPolicy = "summarize"


class ResetRule(Value, frozen=True, kw_only=True, rename="camel"):
    """When a session starts afresh by itself. A rule with no `mode` is daily."""

    mode: Literal["none", "daily", "idle"] | None = None
    at_hour: int | None = None
    idle_minutes: float | None = None
    timezone: str | None = None


class SendRule(Value, frozen=True, kw_only=True):
    """Allows or denies delivery where all of the fields that are set fit."""

    allow: bool
    channel: str = ""
    chat_type: str = ""
    key_prefix: str = ""
    raw_key_prefix: str = ""


class SessionPolicy(Value, frozen=True, kw_only=True):
    """How all of a host's sessions queue, reset, deliver and expire.

    With `bind_threads`, a subagent may have a channel thread attached, until that is idle or old.
    """

    queue: QueuePolicy = QueuePolicy()
    reset: ResetRule | None = None
    reset_by_type: Mapping[str, ResetRule] = {}
    reset_by_channel: Mapping[str, ResetRule] = {}
    reset_triggers: Sequence[str] = ()
    chat_commands: bool = True
    notify_on_create: bool = True
    send_rules: Sequence[SendRule] = ()
    send_by_default: bool = True
    bind_threads: bool = True
    thread_idle_s: float | None = 24 * 3600
    thread_max_age_s: float | None = None
    retention: Retention = Retention()
    usage_footer: Mapping[str, UsageFooter] = {}
    """What replies to chats say of their usage until `/usage` chooses: by channel, and else under `default`."""
