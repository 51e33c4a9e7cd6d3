"""What is known of channels and roles. A resumed session is not told of them again, so they are also asked for."""

from collections.abc import Iterable
from typing import TypeVar

import actors
from gateway.channels.discord.api import Api
from gateway.channels.discord.payloads import THREAD_TYPES, Channel, Guild, Role

CHANNELS_MAX = 20_000

T = TypeVar("T")


class Directory:
    def __init__(self, api: Api, account: str) -> None:
        self._api, self._account = api, account
        self._channels: dict[str, Channel] = {}
        self._roles: dict[str, tuple[Role, ...]] = {}

    def note_guild(self, guild: Guild, channels: Iterable[Channel]) -> None:
        self._roles[guild.id] = tuple(role for role in guild.roles if role.tags)
        for channel in channels:
            self.note_channel(channel)

    def note_channel(self, channel: Channel) -> None:
        self._channels[channel.id] = channel
        if len(self._channels) > CHANNELS_MAX:
            del self._channels[next(iter(self._channels))]

    async def route(self, channel_id: str, guild: str | None) -> actors.Route:
        """A thread's route has its parent's id and name, since the parent's settings hold in it."""
        if not guild:
            return actors.Route("discord", channel_id, self._account)
        channel, thread = await self._channel(channel_id), ""
        if channel.type in THREAD_TYPES and channel.parent_id:
            channel, thread = await self._channel(channel.parent_id), channel_id
        return actors.Route(
            "discord", channel.id, self._account, thread, "channel", guild, channel.name or ""
        )

    async def own_roles(self, guild: str, bot: str) -> list[str]:
        if guild not in self._roles:
            roles = await unless_hidden(self._api, f"/guilds/{guild}/roles", tuple[Role, ...])
            self._roles[guild] = tuple(role for role in roles or () if role.tags)
        return [role.id for role in self._roles[guild] if role.tags and role.tags.bot_id == bot]

    async def _channel(self, channel_id: str) -> Channel:
        if channel_id not in self._channels:
            found = await unless_hidden(self._api, f"/channels/{channel_id}", Channel)
            self.note_channel(found or Channel(channel_id))
        return self._channels.get(channel_id) or Channel(channel_id)


async def unless_hidden(api: Api, path: str, kind: type[T]) -> T | None:
    """None if it is gone, or the bot may not see it."""
    try:
        return await api.get(path, kind)
    except actors.DeliveryError as error:
        if error.kind == "permanent":
            return None
        raise
