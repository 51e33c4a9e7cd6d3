"""The adapter for Matrix.

The sync token is stored only after every message of its batch is committed. A send's transaction id is its
idempotency key.
"""

import secrets
from collections.abc import Callable
from functools import partial

import actors
from gateway.channels.adapter import Adapter, Heard, Take, files_of_answered
from gateway.channels.matrix import contents, events
from gateway.channels.matrix.api import Api, Refusal
from gateway.channels.matrix.events import Message
from gateway.channels.matrix.rooms import Rooms
from gateway.channels.matrix.sync import Members, Sync
from gateway.config.channels import Account
from gateway.config.settings import Settings
from gateway.protocol.shapes import Json

POLL_MS = 30_000
ALBUM_GAP_MS = 5000
"""Matrix has no albums. A client sends the files that were picked together one by one, as each is uploaded."""
LATER_IN_THREAD = 20
"""How many messages may have come in a thread after the one that is being answered."""


class Matrix(Adapter):
    idempotent = True
    typing_every_s = 20
    history_limit = 0
    edit_gap_s = 2
    edits_share_limit = True
    """Synapse by default allows a burst of ten events, then one in five seconds. The gap grows past that in time."""

    def __init__(self, account: Account, settings: Settings) -> None:
        super().__init__(account, settings)
        token = self.secret("accessToken", account.keys.access_token, "MATRIX_ACCESS_TOKEN")
        homeserver = account.keys.homeserver or settings.environ.get("MATRIX_HOMESERVER", "")
        self._api = Api(self.client("homeserver", homeserver, token), homeserver)
        self._rooms = Rooms(self._api)
        self._sync: Sync | None = None
        self._last_files: dict[str, tuple[Message, str]] = {}
        """Each room's last file, and its album."""

    async def check_token(self) -> None:
        await self._api.me()

    async def listen(self, take: Take, connected: Callable[[], None]) -> None:
        me = await self._api.me()
        self._sync = Sync(self._api, self.config, me, partial(self._hear, take))
        stored = await self.recall()
        since = stored.get("since") if stored.get("user") == me else None
        wait_ms = 0
        while True:
            token, had_news = await self._sync.take_batch(since, wait_ms)
            if had_news or not since:
                await self.remember({"user": me, "since": token})
            since, wait_ms = token, POLL_MS
            connected()

    async def earlier(self, heard: Heard, limit: int) -> tuple[actors.Quoted, ...]:
        room, thread = heard.route.to, heard.route.thread
        root = await self._message(room, thread)
        before: list[Message] = []
        if limit and events.is_event_id(thread):
            query = {"dir": "b", "limit": limit + LATER_IN_THREAD}
            page = await self._api.look_up(["rooms", room, "relations", thread, "m.thread"], query, "v1")
            for message in filter(None, map(events.read_as_edited, page.get("chunk", [])[::-1])):
                if message.id == heard.id or message.at > heard.sent_at:
                    break
                before.append(message)
        names = await self._sync.members(room) if self._sync else {}
        start = [root.quoted("thread_start", names.get(root.sender) or root.sender)] if root else []
        return (
            *start,
            *(one.quoted("history", names.get(one.sender) or one.sender) for one in before[-limit:]),
        )

    def fits(self, part: str) -> bool:
        return super().fits(part) and contents.size(contents.of_text(part)) <= contents.TEXT_MAX_BYTES

    async def post(self, message: actors.Outgoing) -> str:
        route = self.normalised(message.route)
        room = await self._rooms.resolve(route.to)
        if file := message.file:
            address = await self._api.upload(contents.name_of(file), contents.media_type_of(file), file.data)
            content = contents.of_file(file, address)
        else:
            content = contents.of_text(message.text, verbatim=message.verbatim, silent=message.silent)
        return await self._send(room, contents.placed(content, route.thread, message.reply_to), message.key)

    async def edit(self, message_id: str, message: actors.Outgoing) -> None:
        room = await self._rooms.resolve(self.normalised(message.route).to)
        # The server takes an edit of a deleted message, which then nobody sees.
        if not (await self._api.look_up(["rooms", room, "event", message_id])).get("content"):
            raise actors.DeliveryError("The message to edit has been deleted.", "permanent")
        new = contents.of_text(message.text, verbatim=message.verbatim, silent=message.silent)
        # A repeat does no harm, but a transaction id used before would have the server drop the edit.
        await self._send(room, contents.of_edit(message_id, new), secrets.token_hex(16))

    async def delete(self, route: actors.Route, message_id: str) -> None:
        room = await self._rooms.resolve(self.normalised(route).to)
        if (await self._api.look_up(["rooms", room, "event", message_id])).get("content"):
            await self._api.call("PUT", ["rooms", room, "redact", message_id, secrets.token_hex(16)], {})

    async def fetch(self, attachment: actors.Attachment) -> bytes:
        return await self._api.download(attachment.ref, self.media_max_bytes)

    async def typing(self, route: actors.Route, on: bool) -> None:
        room = self.normalised(route).to
        if room.startswith("!"):  # An indicator is no reason to look for a room, or to open one.
            path = ["rooms", room, "typing", await self._api.me()]
            await self._api.call("PUT", path, {"typing": on, "timeout": 30_000})

    async def _send(self, room: str, content: Json, transaction: str) -> str:
        try:
            sent = await self._api.call(
                "PUT", ["rooms", room, "send", "m.room.message", transaction], content
            )
        except Refusal as refusal:
            if refusal.status != 403:
                raise
            cure = f"Invite the bot to {room}, and let it write there."
            raise actors.DeliveryError(f"{refusal} {cure}", "permanent") from None
        return str(sent.get("event_id", ""))

    async def _hear(self, take: Take, room: str, members: Members, event: Json) -> None:
        if not (message := events.read(event)):
            return
        first = message
        if message.replaces:
            # The server lets anyone send an edit of any message. Only its author's counts.
            original = await self._message(room, message.replaces)
            if original is None or original.sender != message.sender:
                return
            first = original
        me, answered = await self._api.me(), await self._message(room, message.answers)
        quote = message.fallback if message.answers else None
        files = [message.file] if message.file and not message.replaces else []
        if answered:
            quote = answered.quoted("reply", members.get(answered.sender) or answered.sender)
            if answered.file and answered.sender != me:
                is_own = answered.sender == message.sender
                files += files_of_answered(self.config, [answered.file], is_own=is_own)
        answers_us = answered.sender == me if answered else quote is not None and quote.sender == me
        mentioned = answers_us or me in message.mentions or events.names(message.text, me)
        kind = "direct" if len(members) == 2 else "channel"
        peer = actors.Peer(kind, message.sender if kind == "direct" else room)
        text = events.without_mention(message.text, me, members.get(me) or me) if mentioned else message.text
        heard = Heard(
            id=first.id,
            text=text,
            origin=actors.Origin(self.name, peer, self.account, thread_id=first.thread or None),
            route=actors.Route(self.name, room, self.account, first.thread, kind),
            sender=message.sender,
            sender_name=members.get(message.sender, ""),
            mentioned=mentioned,
            new_thread=first.id,
            message_id=first.id,
            sent_at=message.at,
            attachments=tuple(files),
            quoted=(quote,) if quote else (),
            album=self._album(room, message),
            edited=bool(message.replaces),
            from_bot=message.from_bot,
            mentions_others=bool(message.mentions - {me}),
        )
        await take(heard)

    async def _message(self, room: str, event_id: str) -> Message | None:
        """An earlier message. The id is a sender's word, so one that makes the server fail must not stop the sync."""
        if not events.is_event_id(event_id):
            return None
        try:
            return events.read_as_edited(await self._api.look_up(["rooms", room, "event", event_id]))
        except Refusal as refusal:
            if refusal.status != 500:
                raise
            return None

    def _album(self, room: str, message: Message) -> str:
        if not message.file or message.file.kind == "voice" or message.replaces:
            return ""
        last, album = self._last_files.get(room, (message, message.id))
        goes_on = (last.sender, last.thread) == (message.sender, message.thread)
        if not (goes_on and 0 <= message.at - last.at <= ALBUM_GAP_MS):
            album = message.id
        self._last_files[room] = message, album
        return album
