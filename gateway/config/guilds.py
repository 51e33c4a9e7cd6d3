"""Which entry of Discord's `guilds` holds for a chat. Pure."""

import re
from collections.abc import Iterator

import actors
from gateway.config.channels import Account, Guild, GuildChannel
from gateway.config.section import overlaid


def guild_entry(account: Account, route: actors.Route) -> Guild:
    """The chat's settings: its channel's over its guild's. A thread's are over its channel's."""
    guild = _guild(account, route) or Guild()
    channels = guild.channels or {}
    for key in reversed(_keys_of(guild, route)):
        guild = overlaid(guild, channels[key])
    return guild


def unlisted(account: Account, route: actors.Route) -> str:
    """How to allow a chat that the lists leave out. Empty if they have it."""
    guild = _guild(account, route)
    if guild is None:
        is_open = account.keys.group_policy == "open"
        return "" if is_open else f'To allow the guild, add "{route.guild}" to {account.path}.guilds.'
    if guild.channels and not _keys_of(guild, route):
        key = route.guild if route.guild in account.guilds else "*"
        return f'To allow the channel, add "{route.to}" to {account.path}.guilds.{key}.channels.'
    return ""


def entries(account: Account) -> Iterator[tuple[str, actors.Route, GuildChannel]]:
    """Each entry of a guild or a channel, with its path and a chat that it holds for."""
    for guild_id, guild in account.guilds.items():
        path = f"{account.path}.guilds.{guild_id}"
        yield path, actors.Route("discord", "*", account.id, kind="channel", guild=guild_id), guild
        for key, channel in (guild.channels or {}).items():
            route = actors.Route("discord", key, account.id, kind="channel", guild=guild_id)
            yield f"{path}.channels.{key}", route, channel


def _guild(account: Account, route: actors.Route) -> Guild | None:
    """A guild's name is not matched, since anyone can make a guild of that name and invite the bot."""
    return account.guilds.get(route.guild, account.guilds.get("*"))


def _keys_of(guild: Guild, route: actors.Route) -> list[str]:
    """The thread's key in the guild's `channels`, and its channel's. A name never passes for an id."""
    channels, name = guild.channels or {}, _slug(route.name)
    named = [key for key in channels if name and not key.isdecimal() and _slug(key) == name]
    of_channel = [key for key in (route.to, *named, "*") if key in channels][:1]
    return [route.thread, *of_channel] if route.thread in channels else of_channel


def _slug(name: str) -> str:
    return re.sub(r"[\W_]+", "-", name.lower()).strip("-")
