"""Deals with the gateway's events, and fetches the messages that came while the bot had no session.

That fetch is part of dealing with `READY` and `GUILD_CREATE`. So it comes before a chat's later messages, and after a
kill it is done again, from each chat's cursor.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

import msgspec
import trio

import actors
from gateway.channels.adapter import Take, one_event
from gateway.channels.discord import reading
from gateway.channels.discord.api import Api, decoded
from gateway.channels.discord.directory import Directory, unless_hidden
from gateway.channels.discord.payloads import (
    Channel,
    Guild,
    Interaction,
    Member,
    Message,
    Ready,
    milliseconds,
    number,
    parsed,
    snowflake_at,
)
from gateway.channels.discord.position import Keeper, Position
from gateway.config.channels import Account
from gateway.config.guilds import unlisted
from gateway.logs import log

PAGE = 100
PAGES_MAX = 50
NEW_CHAT_BACK_MS = 86_400_000
"""How far back a chat is read in which nothing was heard before: it may be old, and only newly shown to the bot."""
ARCHIVED_THREADS_MAX = 25
LISTED_PEOPLE_MAX = 25
RETRY_S = (1, 2, 4, 8)
ACKNOWLEDGE_WITHIN_S = 3

_NO_MESSAGES = (4, 15, 16)
"""Categories, forums and media channels."""
_WITH_MESSAGE, _NO_CHANGE, _ONLY_FOR_THEM = 4, 6, 1 << 6

T = TypeVar("T")


class Listener:
    def __init__(
        self,
        api: Api,
        account: Account,
        directory: Directory,
        keeper: Keeper,
        take: Take,
        connected: Callable[[], None],
        *,
        needs_roles: bool,
    ) -> None:
        self._api, self._account, self._directory, self._keeper = api, account, directory, keeper
        self._take, self._connected, self._needs_roles = take, connected, needs_roles

    @property
    def _position(self) -> Position:
        return self._keeper.position

    async def handle(self, name: str, data: bytes) -> None:
        """An event is tried again in place for a while, since a new connection may cost an identify."""
        for wait_s in (*RETRY_S, None):
            try:
                with one_event(self._account):
                    await self._handle(name, data)
                return
            except actors.DeliveryError as error:
                if wait_s is None or (error.retry_after_s or 0) > RETRY_S[-1]:
                    raise
                await trio.sleep(error.retry_after_s or wait_s)

    async def _handle(self, name: str, data: bytes) -> None:
        match name:
            case "READY":
                await self._begin(parsed(data, Ready))
                self._connected()
            case "RESUMED":
                self._connected()
            case "GUILD_CREATE":
                await self._enter(parsed(data, Guild))
            case "CHANNEL_CREATE" | "CHANNEL_UPDATE" | "THREAD_CREATE" | "THREAD_UPDATE":
                self._directory.note_channel(parsed(data, Channel))
            case "MESSAGE_CREATE":
                await self._hear(parsed(data, Message))
            case "MESSAGE_UPDATE":
                message = parsed(data, Message)
                if message.edited_timestamp:  # A link's preview and a pin are updates too.
                    await self._pass_on(message, edited=True)
            case "INTERACTION_CREATE":
                await self._interact(parsed(data, Interaction))

    async def _hear(self, message: Message) -> None:
        position, channel, guild = self._position, message.channel_id, message.guild_id or ""
        if not guild and channel not in position.cursors:
            # Discord does not list a bot's direct chats, so a new one is stored before anything can be missed in it.
            position.heard(channel, guild, number(message.id) - 1)
            self._keeper.note_change()
            await self._keeper.save_changes()
        await self._pass_on(message, edited=False)
        position.heard(channel, guild, number(message.id))
        self._keeper.note_change()

    async def _pass_on(self, message: Message, *, edited: bool) -> None:
        bot = self._position.bot
        if not reading.is_written(message) or (message.author and message.author.id == bot):
            return
        route = await self._directory.route(message.channel_id, message.guild_id)
        own_roles = (
            await self._directory.own_roles(route.guild, bot) if route.guild and message.mention_roles else ()
        )
        heard = reading.heard_message(message, route, bot, own_roles, self._account)
        if heard.text or heard.attachments or heard.quoted:
            await self._take(msgspec.structs.replace(heard, edited=edited))

    async def _interact(self, interaction: Interaction) -> None:
        route = await self._directory.route(interaction.channel_id, interaction.guild_id)
        if (heard := reading.heard_interaction(interaction, route)) is None:
            return
        await self._take(heard)
        answer: dict[str, object] = {"type": _NO_CHANGE}
        if interaction.type == reading.COMMAND:
            # Discord demands a message. The real answer comes by the outbox.
            receipt = {"content": f"`{heard.text.split()[0]}`", "flags": _ONLY_FOR_THEM}
            answer = {"type": _WITH_MESSAGE, "data": receipt | {"allowed_mentions": {"parse": []}}}
        # One that comes again after a restart is too old to be acknowledged.
        with trio.move_on_after(ACKNOWLEDGE_WITHIN_S), suppress(actors.DeliveryError):
            await self._api.call(
                "POST", f"/interactions/{interaction.id}/{interaction.token}/callback", answer
            )

    async def _begin(self, ready: Ready) -> None:
        position = self._position
        if position.bot not in ("", ready.user.id):  # What another bot was told is not answered.
            position.cursors, position.floor = {}, snowflake_at(actors.system_clock())
        position.bot = ready.user.id
        await self._catch_up_outside({guild.id for guild in ready.guilds})
        position.application = (ready.application or ready.user).id
        position.session, position.resume_url, position.seq = ready.session_id, ready.resume_gateway_url, 1
        self._keeper.note_change()
        await self._keeper.save_changes()

    async def _catch_up_outside(self, guilds: set[str]) -> None:
        """Read the chats that no `GUILD_CREATE` will name, and those of listed people who have not written before."""
        chats = {
            channel: one.guild for channel, one in self._position.cursors.items() if one.guild not in guilds
        }
        for channel, guild in chats.items():
            if not await self._catch_up(Channel(channel), guild):
                self._position.forget(channel)
        for person in [one for one in self._account.dm_senders if one.isdecimal()][:LISTED_PEOPLE_MAX]:
            try:
                chat = await open_direct_chat(self._api, person)
            except actors.DeliveryError as error:
                # Discord limits this call, and it must not keep the bot away.
                log.info("A listed person's direct chat on Discord cannot be looked at: %s", error)
            else:
                if chat.id not in chats:
                    await self._catch_up(chat, "")

    async def _enter(self, guild: Guild) -> None:
        if guild.unavailable:
            return
        listed = {one.id: one for one in self._readable((*guild.channels, *guild.threads), Channel)}
        self._directory.note_guild(guild, listed.values())
        known = [one for one, cursor in self._position.cursors.items() if cursor.guild == guild.id]
        archived = [Channel(one) for one in known if one not in listed][-ARCHIVED_THREADS_MAX:]
        joined = snowflake_at(milliseconds(guild.joined_at))
        for channel in (*listed.values(), *archived):
            if channel.type not in _NO_MESSAGES:
                await self._catch_up(channel, guild.id, joined)

    async def _catch_up(self, channel: Channel, guild: str, joined: int = 0) -> bool:
        """Hear what the chat got after its cursor. Returns false if the bot may not read it."""
        position, last = self._position, channel.last_message_id
        cursor = position.cursors.get(channel.id)
        after = (
            cursor.after
            if cursor
            else max(position.floor, snowflake_at(actors.system_clock() - NEW_CHAT_BACK_MS))
        )
        after = max(after, joined)
        if last is None or (last and number(last) <= after):
            return True
        if guild and unlisted(self._account, await self._directory.route(channel.id, guild)):
            return True
        members: dict[str, Member | None] = {}
        for _ in range(PAGES_MAX):
            path = f"/channels/{channel.id}/messages?after={after}&limit={PAGE}"
            page = await unless_hidden(self._api, path, list[msgspec.Raw])
            if page is None:
                return False
            for message in sorted(self._readable(page, Message), key=lambda one: number(one.id)):
                message.channel_id, message.guild_id = channel.id, guild or None
                message.member = await self._member(message, members)
                with one_event(self._account):
                    await self._hear(message)
                after = number(message.id)
            if len(page) < PAGE:
                return True
        log.warning(
            "Over %d messages were missed in Discord's channel %s. The rest are left out.",
            PAGE * PAGES_MAX,
            channel.id,
        )
        position.heard(channel.id, guild, max(number(last), after))
        return True

    def _readable(self, items: Iterable[msgspec.Raw], kind: type[T]) -> list[T]:
        found = []
        for raw in items:
            with one_event(self._account):
                found.append(parsed(bytes(raw), kind))
        return found

    async def _member(self, message: Message, members: dict[str, Member | None]) -> Member | None:
        """A fetched message does not have its sender's roles, as one from the gateway does."""
        author = message.author
        if not (self._needs_roles and message.guild_id and author) or message.webhook_id:
            return message.member
        if author.id not in members:
            path = f"/guilds/{message.guild_id}/members/{author.id}"
            members[author.id] = await unless_hidden(self._api, path, Member)
        return members[author.id]


async def open_direct_chat(api: Api, person: str) -> Channel:
    """Discord gives the same chat each time."""
    return decoded(await api.call("POST", "/users/@me/channels", {"recipient_id": person}), Channel)
