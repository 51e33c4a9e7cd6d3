"""The adapter itself, and all that it sends."""

import hashlib
import re
from collections.abc import Callable

import trio

import actors
from gateway import VERSION
from gateway.channels import markup
from gateway.channels.adapter import Adapter, Heard, Take
from gateway.channels.discord import files, reading
from gateway.channels.discord.api import UNKNOWN_CHANNEL, UNKNOWN_MESSAGE, Api, Refusal, decoded
from gateway.channels.discord.connection import Connector
from gateway.channels.discord.directory import Directory, unless_hidden
from gateway.channels.discord.identifies import Identifies
from gateway.channels.discord.listener import PAGE, Listener, open_direct_chat
from gateway.channels.discord.payloads import Identified, Message, snowflake_at
from gateway.channels.discord.position import Keeper
from gateway.channels.menu import MENU, TAKES_ARGUMENTS
from gateway.config.channels import Account, DiscordKeys, Intents
from gateway.config.guilds import entries
from gateway.config.settings import Settings
from gateway.logs import log
from gateway.protocol.shapes import Json
from gateway.tasks import background

API_ROOT = "https://discord.com/api/v10"
GUILDS, GUILD_MESSAGES, DIRECT_MESSAGES, MESSAGE_CONTENT = 1 << 0, 1 << 9, 1 << 12, 1 << 15
SUPPRESS_EMBEDS, SUPPRESS_NOTIFICATIONS = 1 << 2, 1 << 12
LINES_MAX = 17
NONCE_CHARS = 25
BUTTONS_A_ROW = 5
DIRECT_CHATS_KEPT = 1000
SAVE_AT_END_S = 2

_CANNOT_REPLY = (UNKNOWN_MESSAGE, 50035, 160002)
_THREAD_EXISTS = 160004
_CODE_BLOCK = re.compile(r"```.*?```", re.DOTALL)


class Discord(Adapter):
    idempotent = True
    check_token_every_s = 30
    has_buttons = True
    max_chars = 2000
    cuts_text_at = 1900
    media_max_bytes = 100 << 20
    history_limit = 20
    typing_every_s = 8
    edit_gap_s = 1.2

    def __init__(self, account: Account, settings: Settings) -> None:
        super().__init__(account, settings)
        keys = account.keys
        assert isinstance(keys, DiscordKeys)
        token = self.secret("token", keys.token or keys.bot_token, "DISCORD_BOT_TOKEN")
        self._root = keys.api_root or API_ROOT
        headers = {"authorization": f"Bot {token}", "user-agent": f"DiscordBot (trioclaw, {VERSION})"}
        self._api = Api(self.client("apiRoot", self._root, headers=headers))
        intents = GUILDS | GUILD_MESSAGES | DIRECT_MESSAGES
        if (keys.intents or Intents()).message_content:
            intents |= MESSAGE_CONTENT
        self._connector = Connector(self._api, token, intents)
        self._login = hashlib.sha256(f"{self._root} {token} {intents}".encode()).hexdigest()[:16]
        self._lines_max = keys.max_lines_per_message or LINES_MAX
        self._flags = 0 if keys.suppress_embeds is False else SUPPRESS_EMBEDS
        self._made_at = actors.system_clock()
        self._direct_chats: dict[str, str] = {}
        self._lacks_menu = settings.config.commands.native is not False
        self._needs_roles = any(binding.roles for binding in settings.routing.bindings) or any(
            entry.roles for _, _, entry in entries(account)
        )
        self.made_of.append(self._needs_roles)
        self._warn_of_keys_without_effect()

    def _warn_of_keys_without_effect(self) -> None:
        account, warn = self.config, self.settings.findings.warn
        for guild in account.guilds:
            if guild != "*" and not guild.isdecimal():
                warn(f"{account.path}.guilds.{guild}", "A guild's name is not matched. Use its id.")
        for key in ("groups", "channels", "rooms"):
            if getattr(account.keys, key) and not getattr(self.settings.config.channels.defaults, key):
                warn(
                    f"{account.path}.{key}",
                    "This has no effect on Discord. List channels under guilds.<id>.channels.",
                )

    async def check_token(self) -> None:
        await self._api.call("GET", "/users/@me")

    async def listen(self, take: Take, connected: Callable[[], None]) -> None:
        # It is read each time, since another node of a cluster may have listened meanwhile.
        keeper = Keeper(await self.recall(), self.remember)
        if keeper.position.login != self._login:
            keeper.position.login, keeper.position.session = self._login, ""
        if not keeper.position.floor:  # What was said before the bot's first start is not answered.
            keeper.position.floor = snowflake_at(self._made_at)
            await keeper.save()
        identifies = Identifies(self.files, f"channels/discord-{self.account.encode().hex()}-identifies.json")
        is_in = trio.Event()

        def entered() -> None:
            is_in.set()
            connected()

        directory = Directory(self._api, self.account)
        listener = Listener(
            self._api, self.config, directory, keeper, take, entered, needs_roles=self._needs_roles
        )
        try:
            async with background() as nursery:
                nursery.start_soon(keeper.keep_saving)
                nursery.start_soon(self._offer_menu, is_in, keeper)
                await self._connector.run(keeper, identifies, listener.handle)
        finally:
            with trio.move_on_after(SAVE_AT_END_S, shield=True):
                await keeper.save_changes()

    async def _offer_menu(self, is_in: trio.Event, keeper: Keeper) -> None:
        await is_in.wait()
        if not self._lacks_menu:
            return
        arguments = [{"type": 3, "name": "arguments", "description": "What follows the command"}]
        commands = [
            {
                "type": 1,
                "name": name,
                "description": text[:100],
                "options": arguments if name in TAKES_ARGUMENTS else [],
            }
            for name, text in MENU.items()
        ]
        try:
            await self._api.call("PUT", f"/applications/{keeper.position.application}/commands", commands)
            self._lacks_menu = False
        except actors.DeliveryError as error:
            self._lacks_menu = error.kind != "permanent"
            log.info("The commands are not in the menu of %s: %s", self.config.path, error)

    def fits(self, part: str) -> bool:
        """A code block counts as one line, since it is worse to cut one than to send a tall message."""
        written = markup.discord.render(part)
        lines = _CODE_BLOCK.sub("", written).count("\n") + 1
        return markup.length(written) <= self.max_chars and lines <= self._lines_max

    def fits_verbatim(self, part: str) -> bool:
        return markup.length(markup.discord.escape(part)) <= self.max_chars

    async def post(self, message: actors.Outgoing) -> str:
        route = self.normalised(message.route)
        channel = await self._channel_of(route)
        body: Json = self._body(message) | {"nonce": message.key[:NONCE_CHARS], "enforce_nonce": True}
        if message.silent:
            body["flags"] |= SUPPRESS_NOTIFICATIONS
        if message.reply_to.isdecimal():
            body["message_reference"] = {"message_id": message.reply_to, "fail_if_not_exists": False}
        try:
            return await self._create(channel, body, message.file)
        except Refusal as refusal:
            if refusal.code == UNKNOWN_CHANNEL and channel == route.thread:
                await self._start_thread(route, message.text)
            elif refusal.code not in _CANNOT_REPLY or "message_reference" not in body:
                raise
        body.pop("message_reference", None)
        return await self._create(channel, body, message.file)

    async def _create(self, channel: str, body: Json, file: actors.Attachment | None) -> str:
        return decoded(
            await self._api.call("POST", f"/channels/{channel}/messages", body, file), Identified
        ).id

    async def _start_thread(self, route: actors.Route, text: str) -> None:
        """A subagent's thread is named by the message that it is to start under."""
        name = actors.one_line(markup.plain(text), 50).strip() or "Thread"
        try:
            await self._api.call(
                "POST", f"/channels/{route.to}/messages/{route.thread}/threads", {"name": name}
            )
        except Refusal as refusal:
            if refusal.code != _THREAD_EXISTS:
                raise

    async def edit(self, message_id: str, message: actors.Outgoing) -> None:
        channel = await self._channel_of(self.normalised(message.route))
        body: Json = {"components": []} | self._body(message)
        await self._api.call("PATCH", f"/channels/{channel}/messages/{message_id}", body)

    async def delete(self, route: actors.Route, message_id: str) -> None:
        channel = await self._channel_of(self.normalised(route))
        try:
            await self._api.call("DELETE", f"/channels/{channel}/messages/{message_id}")
        except Refusal as refusal:
            if refusal.status != 404:
                raise

    async def typing(self, route: actors.Route, on: bool) -> None:
        """The indicator ends by itself, with the next message or after ten seconds."""
        if on:
            await self._api.call("POST", f"/channels/{await self._channel_of(self.normalised(route))}/typing")

    async def fetch(self, attachment: actors.Attachment) -> bytes:
        return await files.fetch(self._api, self._root, attachment.ref, self.media_max_bytes)

    async def earlier(self, heard: Heard, limit: int) -> tuple[actors.Quoted, ...]:
        thread = heard.route.thread
        if not thread or thread == heard.id:
            return ()
        start: Message | None = None
        for channel in (heard.route.to, thread):  # A forum's post has its first message inside the thread.
            start = start or await unless_hidden(self._api, f"/channels/{channel}/messages/{thread}", Message)
        before: list[Message] = []
        if limit > 0:
            path = f"/channels/{thread}/messages?before={heard.id}&limit={min(limit, PAGE)}"
            before = await unless_hidden(self._api, path, list[Message]) or []
        history = [one for one in reversed(before) if reading.is_written(one) and one.id != thread]
        first = [reading.quote("thread_start", start)] if start else []
        return (*first, *(reading.quote("history", one) for one in history))

    def _body(self, message: actors.Outgoing) -> Json:
        write = markup.discord.escape if message.verbatim else markup.discord.render
        body: Json = {"content": write(message.text), "allowed_mentions": {"parse": []}, "flags": self._flags}
        buttons = [
            {"type": 2, "style": 2, "label": one.label[:80], "custom_id": one.command}
            for one in message.buttons
        ]
        if buttons:
            starts = range(0, len(buttons), BUTTONS_A_ROW)
            body["components"] = [
                {"type": 1, "components": buttons[at : at + BUTTONS_A_ROW]} for at in starts
            ]
        return body

    async def _channel_of(self, route: actors.Route) -> str:
        """A bare id that `allowFrom` lists is a person's, as in OpenClaw."""
        person = route.to.removeprefix("user:")
        if person == route.to and person not in self.config.allow_from:
            return route.thread or route.to
        if (chat := self._direct_chats.get(person)) is None:
            chat = (await open_direct_chat(self._api, person)).id
            if len(self._direct_chats) < DIRECT_CHATS_KEPT:
                self._direct_chats[person] = chat
        return chat
