"""The `session` and `bindings` sections: which session a message goes to, and how long that lasts."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from gateway.config.section import Amount, Count, Name, Strict
from gateway.config.units import Duration, Size

DmScope = Literal["main", "per-peer", "per-channel-peer", "per-account-channel-peer"]
GroupScope = Literal["per-group", "main"]


class Reset(Strict, frozen=True):
    mode: Literal["none", "daily", "idle"] | None = None
    at_hour: Annotated[int, Meta(ge=0, le=23)] | None = None
    idle_minutes: Count | None = None
    timezone: str | None = None


class ResetByType(Strict, frozen=True):
    retired: ClassVar[dict[str, str]] = {"dm": "resetByType.direct"}
    direct: Reset | None = None
    group: Reset | None = None
    thread: Reset | None = None


class SendMatch(Strict, frozen=True):
    channel: str = ""
    chat_type: Literal["direct", "group", "channel", "dm"] | None = None
    key_prefix: str = ""
    raw_key_prefix: str = ""


class SendRule(Strict, frozen=True):
    action: Literal["allow", "deny"]
    match: SendMatch = SendMatch()


class SendPolicy(Strict, frozen=True):
    default: Literal["allow", "deny"] = "allow"
    rules: list[SendRule] = []


class ThreadBindings(Strict, frozen=True):
    unused = ("defaultSpawnContext",)
    enabled: bool = True
    spawn_sessions: bool = True
    idle_hours: Amount = 24
    max_age_hours: Amount = 0


class Maintenance(Strict, frozen=True):
    unused = ("coldStorage",)
    retired: ClassVar[dict[str, str]] = {"rotateBytes": "nothing", "pruneDays": "pruneAfter"}
    mode: Literal["enforce", "warn"] = "enforce"
    prune_after: Duration = "30d"
    archive_dashboard_after: Duration | Literal[False] = "7d"
    max_entries: Count = 5000
    preserve_recent: Duration | Literal[False] = False
    reset_archive_retention: Duration | Literal[False] = False
    max_disk_bytes: Size | Literal[False] = "10gb"
    high_water_bytes: Size = 0


class Session(Strict, frozen=True):
    unused = ("mainKey", "store", "sharing")
    retired: ClassVar[dict[str, str]] = {"idleMinutes": 'reset: {mode: "idle", idleMinutes: ...}'}
    scope: Literal["per-sender", "global"] = "per-sender"
    dm_scope: DmScope = "main"
    group_scope: GroupScope = "per-group"
    notify_on_create: bool = True
    identity_links: dict[str, list[str]] = {}
    reset_triggers: list[str] = []
    reset: Reset | None = None
    reset_by_type: ResetByType = ResetByType()
    reset_by_channel: dict[str, Reset] = {}
    send_policy: SendPolicy = SendPolicy()
    thread_bindings: ThreadBindings = ThreadBindings()
    maintenance: Maintenance = Maintenance()


class PeerMatch(Strict, frozen=True):
    kind: Literal["direct", "group", "channel", "dm"]
    id: Name


class BindingMatch(Strict, frozen=True):
    channel: Name
    account_id: str | None = None
    peer: PeerMatch | None = None
    guild_id: str | None = None
    team_id: str | None = None
    roles: list[str] = []


class BindingSession(Strict, frozen=True):
    dm_scope: DmScope | None = None
    group_scope: GroupScope | None = None


class Binding(Strict, frozen=True):
    unused = ("acp",)
    agent_id: Name
    match: BindingMatch
    type: Literal["route", "acp"] = "route"
    comment: str = ""
    session: BindingSession = BindingSession()
