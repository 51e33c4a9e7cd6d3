"""Whether a channel's message is for the agent, and what its sender may do. Pure."""

from collections.abc import Sequence
from typing import Literal

import msgspec

import actors
from gateway.channels.adapter import Heard
from gateway.config.channels import Account, GroupWithTopics, Guild
from gateway.config.guilds import guild_entry, unlisted
from gateway.config.section import overlaid
from gateway.config.tools import expanded


class Turned(msgspec.Struct, frozen=True):
    """A message was turned away. `cure` tells the operator how to allow it, and is empty if it was not for the bot."""

    cure: str = ""
    only_sender: bool = False
    """Whether others in this group may write to the bot."""
    reason: str = ""
    """What the sender is to know, if the message was for the bot and is not answered."""


def judge(
    account: Account,
    heard: Heard,
    owners: Sequence[str | int],
    *,
    listed_admits_members: bool,
    attached: bool,
) -> actors.Authority | Turned:
    """Return the sender's authority, or turn the message away.

    `attached` says that the message is in a subagent's thread, where every message is for the bot.
    """
    is_owner = heard.sender in account.senders(list(owners)) if owners else heard.sender in account.allow_from
    # A "*" in a list lets everyone in. It does not name an owner, not even a sender who is called that.
    role: Literal["owner", "guest"] = "owner" if is_owner and heard.sender != "*" else "guest"
    if heard.route.kind == "direct":
        if heard.from_bot and not account.keys.allow_bots:
            return Turned()
        if _allows(account.dm_senders, heard.sender):
            return actors.Authority(role)
        return Turned(f"To allow it, add {_quoted(heard.sender)} to {account.path}.allowFrom.")
    keys = account.keys
    groups, group = listed_groups(account), group_of(account, heard)
    needs_mention = next(
        flag for flag in (group.require_mention, keys.require_mention, True) if flag is not None
    )
    policy = group.group_policy or keys.group_policy
    if policy == "disabled" or False in (group.enabled, group.allow):
        return Turned()
    allow_bots = keys.allow_bots if group.allow_bots is None else group.allow_bots
    if heard.from_bot and not (heard.mentioned if allow_bots == "mentions" else allow_bots):
        return Turned()
    if needs_mention and not (heard.mentioned or attached or is_command(heard.text)):
        return Turned()
    if group.ignore_other_mentions and heard.mentions_others and not heard.mentioned:
        return Turned()
    if isinstance(group, Guild):
        if cure := unlisted(account, heard.route):
            return Turned(cure)
        if cure := _not_a_member(account, group, heard):
            return Turned(cure, only_sender=True)
        return _authority_in(group, role)
    if policy != "open" and groups and not {"*", heard.route.to} & set(groups):
        return Turned(f"To allow the group, add {_quoted(heard.route.to)} to {account.path}.groups.")
    account_members = None if policy == "open" else keys.group_allow_from
    members = account.senders(group.users or group.allow_from or account_members)
    if not members:
        members = ["*"] if policy == "open" or (listed_admits_members and groups) else account.allow_from
    if not _allows(members, heard.sender):
        return Turned(
            f"To allow it, add {_quoted(heard.sender)} to {account.path}.groupAllowFrom.", bool(members)
        )
    return _authority_in(group, role)


def _authority_in(group: GroupWithTopics, role: Literal["owner", "guest"]) -> actors.Authority:
    denied = tuple(expanded(group.tools.deny)) if group.tools else ()
    return actors.Authority(role, denied, skills=None if group.skills is None else tuple(group.skills))


def _not_a_member(account: Account, guild: Guild, heard: Heard) -> str:
    """How to allow a sender whom the guild's `users` and `roles` leave out. With neither, any member may write."""
    users, roles = account.senders(guild.users or guild.allow_from), {str(role) for role in guild.roles or ()}
    if not users and not roles and account.keys.group_policy != "open":
        users = account.senders(account.keys.group_allow_from)
    # Everyone has the role whose id is the guild's, and Discord does not list it.
    has_role = not roles.isdisjoint((heard.route.guild, *heard.origin.member_role_ids))
    if has_role or _allows(users, heard.sender) or not (users or roles):
        return ""
    return f"To allow it, add {_quoted(heard.sender)} to the users of its guild or channel in {account.path}.guilds."


def listed_groups(account: Account) -> dict[str, GroupWithTopics]:
    """The three keys mean the same. Of a group that is under several, each setting comes from the first that has it."""
    keys = account.keys
    groups, *others = [one for one in (keys.groups, keys.channels, keys.rooms) if one] or [{}]
    for other in others:
        groups = other | {chat: overlaid(other.get(chat, own), own) for chat, own in groups.items()}
    return groups


def group_of(account: Account, heard: Heard) -> GroupWithTopics:
    """The settings for a group's message: its topic's over its group's, over those for any group."""
    if account.service == "discord":
        return guild_entry(account, heard.route)
    groups = listed_groups(account)
    group = overlaid(groups.get("*", GroupWithTopics()), groups.get(heard.route.to, GroupWithTopics()))
    return overlaid(group, (group.topics or {}).get(heard.route.thread, GroupWithTopics()))


def is_command(text: str) -> bool:
    return text.startswith("/") and text.split(maxsplit=1)[0][1:].lower() in actors.COMMANDS


def _allows(senders: list[str], sender: str) -> bool:
    return "*" in senders or sender in senders


def _quoted(name: str) -> str:
    return msgspec.json.encode(actors.one_line(name, 200)).decode()
