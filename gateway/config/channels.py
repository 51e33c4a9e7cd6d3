"""The `channels` section. An account under `accounts` takes whatever it does not set from its service."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec

import actors
from gateway.config.section import Count, Name, Positive, Secret, Section, Whole, overlaid

SERVICES = ("telegram", "slack", "matrix", "discord", "bridge")

DmPolicy = Literal["pairing", "allowlist", "open", "disabled"]
Senders = list[str | int]
ReplyToMode = Literal["off", "first", "all", "batched"]
PreviewMode = Literal["off", "partial", "block", "quiet", "progress"]
BridgeFeature = Literal["markdown", "replies", "files", "buttons", "edits", "history", "menu"]
AllowBots = bool | Literal["mentions"]


class Streaming(Section, frozen=True):
    mode: PreviewMode | None = None


class GroupTools(Section, frozen=True):
    deny: list[str] = []


class LoopProtection(Section, frozen=True):
    enabled: bool | None = None
    max_events_per_window: Count | None = None
    window_seconds: Positive | None = None
    cooldown_seconds: Positive | None = None


class Group(Section, frozen=True):
    lenient = ("allowBots", "ignoreOtherMentions", "replyToMode", "skills", "botLoopProtection")
    enabled: bool | None = None
    allow: bool | None = None
    require_mention: bool | None = None
    group_policy: Literal["allowlist", "open", "disabled"] | None = None
    allow_from: Senders | None = None
    users: Senders | None = None
    tools: GroupTools | None = None
    system_prompt: Any = None
    allow_bots: AllowBots | None = None
    ignore_other_mentions: bool | None = None
    skills: list[str] | None = None
    bot_loop_protection: LoopProtection | None = None
    reply_to_mode: ReplyToMode | None = None


class GroupWithTopics(Group, frozen=True):
    topics: dict[str, Group] | None = None


class GuildChannel(GroupWithTopics, frozen=True):
    roles: Senders | None = None


class Guild(GuildChannel, frozen=True):
    unused = ("slug",)
    channels: dict[str, GuildChannel] | None = None


class Intents(Section, frozen=True):
    message_content: bool = True


class Dm(Section, frozen=True):
    enabled: bool = True
    policy: DmPolicy | None = None
    allow_from: Senders | None = None


class Keys(Section, frozen=True):
    lenient = (
        "tokenFile",
        "mediaMaxMb",
        "streaming",
        "replyToMode",
        "historyLimit",
        "allowBots",
        "accepts",
        "botLoopProtection",
    )
    enabled: bool | None = None
    dm_policy: DmPolicy | None = None
    allow_from: Senders | None = None
    dm: Dm | None = None
    group_policy: Literal["allowlist", "open", "disabled"] | None = None
    group_allow_from: Senders | None = None
    groups: dict[str, GroupWithTopics] | None = None
    channels: dict[str, GroupWithTopics] | None = None
    rooms: dict[str, GroupWithTopics] | None = None
    require_mention: bool | None = None
    text_chunk_limit: Count | None = None
    media_max_mb: Positive | None = None
    streaming: Streaming | PreviewMode | bool | None = None
    reply_to_mode: ReplyToMode | None = None
    history_limit: Whole | None = None
    context_visibility: Any = None
    """Any unknown value counts as `allowlist`, since leaving a misspelt one out would show more."""
    bot_loop_protection: LoopProtection | None = None
    allow_bots: AllowBots | None = None
    # Telegram and Slack
    bot_token: Secret | None = None
    app_token: Secret | None = None
    api_root: Name | None = None
    mode: str | None = None
    # Telegram
    token_file: Name | None = None
    # Matrix
    homeserver: Name | None = None
    access_token: Secret | None = None
    auto_join: Literal["always", "allowlist", "off"] | None = None
    auto_join_allowlist: list[str] | None = None
    # The bridge
    secret: Secret | None = None
    callback_url: Name | None = None
    accepts: list[BridgeFeature] | None = None


class Service(Keys, frozen=True):
    accounts: dict[str, Keys] = {}


class DiscordKeys(Keys, frozen=True):
    """A mistake in one of these turns Discord off. To leave out `guilds` alone could let more people in."""

    token: Secret | None = None
    guilds: dict[str, Guild] | None = None
    intents: Intents | None = None
    max_lines_per_message: Count | None = None
    suppress_embeds: bool | None = None


class DiscordService(DiscordKeys, frozen=True):
    accounts: dict[str, DiscordKeys] = {}


class Channels(Section, frozen=True):
    lenient = ("discord",)
    defaults: Keys = Keys()
    telegram: Service | None = None
    slack: Service | None = None
    matrix: Service | None = None
    discord: DiscordService | None = None
    bridge: Service | None = None


class Account(msgspec.Struct, frozen=True):
    service: str
    id: str
    path: str
    keys: Keys

    def senders(self, written: Senders | None) -> list[str]:
        """Ids as the service gives them, without a prefix such as `telegram:`."""
        prefixes = (self.service, "user", "tg" if self.service == "telegram" else "user")
        ids = []
        for sender in written or ():
            text = str(sender).strip()
            if self.service == "discord" and text.startswith("<@"):
                text = text.strip("<@!>")
            prefix, _, rest = text.partition(":")
            ids.append(rest if rest and prefix.lower() in prefixes else text)
        return ids

    @property
    def guilds(self) -> dict[str, Guild]:
        return (self.keys.guilds or {}) if isinstance(self.keys, DiscordKeys) else {}

    @property
    def channel_and_account(self) -> tuple[str, str]:
        """Each bridge account counts as a channel, with its own sessions: it is another service, with other users."""
        if self.service == "bridge" and self.id != "default":
            return f"bridge-{self.id}", "default"
        return self.service, self.id

    @property
    def preview(self) -> Literal["off", "partial", "block", "progress"] | None:
        """Older configs give `streaming` as the mode itself, or as true or false."""
        written = self.keys.streaming
        mode = written.mode if isinstance(written, Streaming) else written
        if isinstance(mode, bool):
            return "partial" if mode else "off"
        return "partial" if mode == "quiet" else mode

    @property
    def allow_from(self) -> list[str]:
        return self.senders((self.keys.dm or Dm()).allow_from or self.keys.allow_from)

    @property
    def pairs(self) -> bool:
        dm = self.keys.dm or Dm()
        return dm.enabled and (dm.policy or self.keys.dm_policy) == "pairing"

    @property
    def dm_senders(self) -> list[str]:
        """Who may send direct messages. Those who are paired come on top of these."""
        dm = self.keys.dm or Dm()
        policy = dm.policy or self.keys.dm_policy
        if not dm.enabled or policy == "disabled":
            return []
        return self.allow_from or (["*"] if policy == "open" else [])


def accounts(channels: Channels) -> Iterator[Account]:
    """Yield every enabled account of every enabled service."""
    for name in SERVICES:
        service: Service | DiscordService | None = getattr(channels, name)
        if service is None or service.enabled is False:
            continue
        kind = DiscordKeys if name == "discord" else Keys
        own = kind(**{key: getattr(service, key) for key in kind.__struct_fields__})
        shared = overlaid(overlaid(kind(), channels.defaults), own)
        token = shared.token if isinstance(shared, DiscordKeys) else shared.bot_token
        ids = {actors.slug(account) or account: account for account in service.accounts}
        if not ids or (
            "default" not in ids and (token or shared.token_file or shared.access_token or shared.secret)
        ):
            yield Account(name, "default", f"channels.{name}", shared)
        for account, written in ids.items():
            keys = overlaid(shared, service.accounts[written])
            if (
                own := service.accounts[written]
            ).bot_token:  # An inherited file would beat it, and be another bot's.
                keys = msgspec.structs.replace(keys, token_file=own.token_file)
            if keys.enabled is not False:
                yield Account(name, account, f"channels.{name}.accounts.{written}", keys)
