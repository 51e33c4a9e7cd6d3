"""A chat as OpenClaw's syntax names it, such as `channel:C1` or `-100:topic:5`. Pure."""

import re
from collections.abc import Callable

import msgspec

import actors
from gateway.config.problems import Findings


class Target(msgspec.Struct, frozen=True):
    """The fields of a `Route` that a target gives. Parsing its `to` and `thread` again changes nothing."""

    to: str
    """On Telegram a chat's id or `@name`. On Slack an id or a name. On Discord a channel's id or `user:<id>`.
    On Matrix `!room`, `@user:server` or `#alias:server`. Anywhere else, what was written."""
    thread: str = ""
    kind: str = ""
    """`direct`, `group` or `channel`. Empty on a bridge, whose ids do not show it."""


def parse(channel: str, to: str, thread: str = "") -> Target:
    """Read a target, which may begin with `<channel>:`, or raise `Refused`. `thread` beats a topic named in `to`."""
    if channel not in _SYNTAX:
        return Target(to, thread)
    read, cure = _SYNTAX[channel]
    target = read(_without(to.strip(), channel), thread.strip())
    if target is None:
        raise actors.Refused(f"On {channel}, {cure}.")
    return target


def route(channel: str, to: str, account: str = "", thread: str = "") -> actors.Route:
    """The route to a target, or `Refused`. A chat whose id does not show its kind counts as direct."""
    target = parse(channel.strip().lower(), to, thread)
    return actors.Route(channel, target.to, account, target.thread, target.kind or "direct")


def configured_route(written: actors.Route, path: str, findings: Findings) -> actors.Route:
    """A wrong target in the config is only a warning. It is kept, so that what is sent to it leaves a dead letter."""
    try:
        return route(written.channel, written.to, written.account, written.thread)
    except actors.Refused as refusal:
        findings.warn(path, str(refusal))
        return written


def _without(to: str, *prefixes: str) -> str:
    prefix, colon, rest = to.partition(":")
    return rest.strip() if colon and prefix.lower() in prefixes else to


def _telegram(to: str, thread: str) -> Target | None:
    to = _without(_without(to, "tg"), "user", "group", "channel")
    to = re.sub(r"^(?:https?://)?t\.me/", "@", to)
    found = re.fullmatch(r"(-?\d{1,20}|@\w{1,64})(?::(?:topic:)?(\d{1,20}))?", to, re.ASCII)
    if found is None:
        return None
    if not re.fullmatch(r"[0-9]{0,20}", thread):
        raise actors.Refused("On telegram, a thread is the number of a forum's topic.")
    chat = found[1]
    return Target(chat, thread or found[2] or "", "group" if chat.startswith(("-", "@")) else "direct")


def _slack(to: str, thread: str) -> Target | None:
    to = re.sub(r"^team:\w+:", "", to)
    bare = _without(to, "channel", "group", "user")
    if mention := re.fullmatch(r"<[@#](\w+)(?:\|[^<>]*)?>", bare):
        bare = mention[1]
    elif bare != to and re.fullmatch(r"[cgduw][0-9][a-z0-9]*", bare):
        bare = bare.upper()  # As it stands in a session's key.
    if re.fullmatch(r"[\w-]{1,80}", bare) and bare == bare.lower() == _without(to, "channel", "group"):
        return Target(bare, thread, "channel")  # Slack takes a channel's name without its # too.
    if not re.fullmatch(r"@?[UW][A-Z0-9]+|[CGD][A-Z0-9]+|#[\w.-]{1,80}", bare):
        return None
    bare = bare.removeprefix("@")
    return Target(bare, thread, "direct" if bare.startswith(("U", "W", "D")) else "channel")


def _discord(to: str, thread: str) -> Target | None:
    if not re.fullmatch(r"[0-9]{0,20}", thread):
        raise actors.Refused("On discord, a thread is named by its id, which is a number.")
    if user := re.fullmatch(r"(?:user|dm):([0-9]{1,20})|<@!?([0-9]{1,20})>", to, re.IGNORECASE):
        return Target(f"user:{user[1] or user[2]}", thread, "direct")
    if channel := re.fullmatch(r"([0-9]{1,20})|<#([0-9]{1,20})>", _without(to, "channel")):
        return Target(channel[1] or channel[2], thread, "channel")
    return None


def _matrix(to: str, thread: str) -> Target | None:
    to = _without(to, "room", "channel", "user")
    # From room version 12 on, a room's id names no server.
    if not re.fullmatch(r"!\S+|[@#][^\s:]+:\S+", to):
        return None
    return Target(to, thread, "direct" if to.startswith("@") else "channel")


_SYNTAX: dict[str, tuple[Callable[[str, str], Target | None], str]] = {
    "telegram": (_telegram, "name a chat by its number or @name, or a topic as <chat>:topic:<id>"),
    "slack": (_slack, "name a chat by its id, as channel:C123 or user:U123"),
    "discord": (_discord, "name a chat by its id, as channel:123 or user:123"),
    "matrix": (_matrix, "name a chat as !room:example.org, #alias:example.org or @user:example.org"),
}
