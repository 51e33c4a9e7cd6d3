"""Matrix, in rooms that are not encrypted.

The sync token is stored only after every message of its batch is committed. A send's transaction id is its
idempotency key.
"""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, urlencode

import msgspec

import actors
from gateway.channels.adapter import Adapter, Heard, Take, call_api, failure, not_passed_on
from gateway.config.channels import Account
from gateway.config.settings import Settings
from gateway.logs import log
from gateway.protocol.shapes import Json

POLL_MS = 30_000
_NONE = {"not_types": ["*"]}
_EVENTS = {"types": ["m.room.message", "m.room.member", "m.room.encrypted"], "limit": 100}
_FILTER = {
    "presence": _NONE,
    "account_data": _NONE,
    "room": {
        "timeline": _EVENTS,
        "state": {"types": ["m.room.member"], "lazy_load_members": True},
        "ephemeral": _NONE,
    },
}
_MEDIA = {
    "m.image": "picture",
    "m.file": "file",
    "m.audio": "recording",
    "m.video": "video",
    "m.location": "location",
}


class Matrix(Adapter):
    idempotent = True
    typing_every_s = 20

    def __init__(self, account: Account, settings: Settings) -> None:
        super().__init__(account, settings)
        token = self.secret("accessToken", account.keys.access_token, "MATRIX_ACCESS_TOKEN")
        self._api = self.client(
            "homeserver", account.keys.homeserver or settings.environ.get("MATRIX_HOMESERVER"), token
        )
        self._me = ""
        self._member_counts: dict[str, int] = {}
        self._encrypted: set[str] = set()

    async def listen(self, take: Take, connected: Callable[[], None]) -> None:
        self._me = (await self._call("GET", ["account", "whoami"]))["user_id"]
        self._member_counts.clear()  # The counts may be stale if another node held this connection.
        stored = await self.recall()
        since = stored.get("since") if stored.get("user") == self._me else None
        wait_ms = 0
        while True:
            query: Json = {"filter": msgspec.json.encode(_FILTER), "timeout": wait_ms}
            if since:
                query["since"] = since
            batch = await self._call("GET", ["sync"], query=query)
            rooms = batch.get("rooms", {})
            for room, invite in rooms.get("invite", {}).items():
                await self._consider_invite(room, invite.get("invite_state", {}).get("events", []))
            if since:  # The very first sync returns old messages, which are not answered.
                for room, news in rooms.get("join", {}).items():
                    await self._take_room(room, news.get("timeline", {}), since, take)
            if rooms or not since:
                await self.remember({"user": self._me, "since": batch["next_batch"]})
            since, wait_ms = batch["next_batch"], POLL_MS
            connected()

    async def post(self, message: actors.Outgoing) -> str:
        await self.send(message.route, message.text, message.key)
        return ""

    async def send(self, route: actors.Route, text: str, key: str) -> None:
        """Ping nobody: `m.mentions` is empty, and `@room` is split up for older clients, which read the body."""
        content: Json = {"msgtype": "m.text", "body": text.replace("@room", "@\u2060room"), "m.mentions": {}}
        if route.thread:
            fallback = {"is_falling_back": True, "m.in_reply_to": {"event_id": route.thread}}
            content["m.relates_to"] = {"rel_type": "m.thread", "event_id": route.thread, **fallback}
        await self._call("PUT", ["rooms", route.to, "send", "m.room.message", key], content)

    async def typing(self, route: actors.Route, on: bool) -> None:
        self._me = self._me or (await self._call("GET", ["account", "whoami"]))["user_id"]
        await self._call("PUT", ["rooms", route.to, "typing", self._me], {"typing": on, "timeout": 30_000})

    async def _call(
        self, method: str, path: list[str], body: Json | None = None, query: dict[str, Any] | None = None
    ) -> Json:
        target = "/_matrix/client/v3/" + "/".join(quote(part, safe="") for part in path)
        target += f"?{urlencode(query)}" if query else ""
        status, answer, wait_s = await call_api(
            self._api, method, target, b"" if body is None else msgspec.json.encode(body)
        )
        if status != 200:
            raise failure(
                "Matrix", status, answer.get("errcode"), wait_s or answer.get("retry_after_ms", 0) / 1000
            )
        return answer

    async def _call_for_room(
        self, method: str, path: list[str], body: Json | None = None, query: Json | None = None
    ) -> Json:
        """Make a call about one room. A permanent refusal is only logged, so that other rooms are still served."""
        try:
            return await self._call(method, path, body, query)
        except actors.DeliveryError as error:
            if error.kind != "permanent":
                raise
            log.warning("The Matrix room %s is not open to us: %s", path[1], error)
            return {}

    async def _consider_invite(self, room: str, state: list[Json]) -> None:
        keys = self.config.keys
        inviter = next((event.get("sender") for event in state if event.get("state_key") == self._me), "")
        wanted = {
            None: bool({inviter, "*"} & set(self.config.allow_from))
            or room in (keys.groups or keys.rooms or {}),
            "allowlist": bool({room, "*"} & set(keys.auto_join_allowlist or ())),
            "always": True,
            "off": False,
        }[keys.auto_join]
        if wanted:
            await self._call_for_room("POST", ["join", room], {})
        else:
            log.warning(
                "Did not join %s, invited by %s. See allowFrom and autoJoin in %s.",
                room,
                inviter,
                self.config.path,
            )

    async def _take_room(self, room: str, timeline: Json, since: str, take: Take) -> None:
        found: list[Json] = timeline.get("events", [])
        start = timeline.get("prev_batch") if timeline.get("limited") else None
        while start and not any(map(self._is_our_invite, found)):  # More came than one sync holds.
            query = {
                "dir": "b",
                "from": start,
                "to": since,
                "limit": 100,
                "filter": msgspec.json.encode(_EVENTS),
            }
            page = await self._call_for_room("GET", ["rooms", room, "messages"], query=query)
            found = page.get("chunk", [])[::-1] + found
            start = page.get("end") if page.get("chunk") else None
        if timeline.get("limited") or any(event.get("type") == "m.room.member" for event in found):
            self._member_counts.pop(room, None)
        # Joining brings a room's history along. What was said before we were asked in is not for us.
        first = max((index for index, event in enumerate(found) if self._is_our_invite(event)), default=0)
        for event in found[first:]:
            if event.get("type") == "m.room.encrypted" and room not in self._encrypted:
                self._encrypted.add(room)
                log.warning("The Matrix room %s is encrypted, and cannot be read. Use one that is not.", room)
            elif event.get("type") == "m.room.message" and event.get("sender") != self._me:
                if room not in self._member_counts:
                    members = await self._call_for_room("GET", ["rooms", room, "joined_members"])
                    self._member_counts[room] = len(members.get("joined", ()))
                if heard := self._heard(room, event):
                    await take(heard)

    def _is_our_invite(self, event: Json) -> bool:
        """Whether `event` is the bot's invite to the room, or its join if no invite came before."""
        before = event.get("unsigned", {}).get("prev_content", {}).get("membership")
        ours = event.get("type") == "m.room.member" and event.get("state_key") == self._me
        return ours and before not in ("invite", "join")

    def _heard(self, room: str, event: Json) -> Heard | None:
        """An event's content is whatever its sender wrote, so it is checked before it is used."""
        try:
            content = msgspec.convert(event.get("content"), _Content)
        except msgspec.ValidationError:
            return None
        if content.relates_to.rel_type == "m.replace" or content.msgtype not in (
            "m.text",
            "m.emote",
            *_MEDIA,
        ):
            return None
        mentioned = self._me in content.mentions.user_ids or self._me in content.body
        text = content.body
        if content.msgtype in _MEDIA:
            text = not_passed_on(_MEDIA[content.msgtype])
        elif mentioned:
            # A client writes a mention as the display name and a colon, which would hide a command behind it.
            text = re.sub(rf"^(?:{re.escape(self._me)}:?|[^\s:/][^:\n]{{0,60}}:(?= /))\s*", "", text) or text
        kind = "direct" if self._member_counts[room] == 2 else "channel"
        sender = event["sender"]
        thread = content.relates_to.event_id if content.relates_to.rel_type == "m.thread" else ""
        peer = actors.Peer(kind, sender if kind == "direct" else room)
        return Heard(
            id=event["event_id"],
            text=text,
            sender=sender,
            mentioned=mentioned,
            new_thread=event["event_id"],
            origin=actors.Origin(self.name, peer, self.account, thread_id=thread or None),
            route=actors.Route(self.name, room, self.account, thread, kind),
        )


class _Relation(msgspec.Struct, frozen=True):
    rel_type: str = ""
    event_id: str = ""


class _Mentions(msgspec.Struct, frozen=True):
    user_ids: tuple[str, ...] = ()


class _Content(msgspec.Struct, frozen=True):
    msgtype: str
    body: str
    relates_to: _Relation = msgspec.field(default=_Relation(), name="m.relates_to")
    mentions: _Mentions = msgspec.field(default=_Mentions(), name="m.mentions")
