"""The stream of what happens in the bot's rooms: invitations, and each room's new events with none left out."""

from collections.abc import Awaitable, Callable

import msgspec
import trio

import actors
from gateway.channels.adapter import one_event
from gateway.channels.calls import TooLarge
from gateway.channels.matrix.api import Api
from gateway.channels.matrix.events import MESSAGES
from gateway.config.channels import Account
from gateway.logs import log
from gateway.protocol.shapes import Json

Members = dict[str, str]
"""Each member's display name, by user id."""
OnMessage = Callable[[str, Members, Json], Awaitable[None]]

JOIN_AFTER_S = (0, 1, 2)

_NONE = {"not_types": ["*"]}
_EVENTS = {"types": [*MESSAGES, "m.room.member", "m.room.encrypted"], "limit": 100}


class Sync:
    """One connection. What it knows of members holds only while it sees every event."""

    def __init__(self, api: Api, account: Account, me: str, on_message: OnMessage) -> None:
        self._api, self._account, self._me, self._on_message = api, account, me, on_message
        self._members: dict[str, Members] = {}
        self._encrypted: set[str] = set()

    async def take_batch(self, since: str | None, wait_ms: int) -> tuple[str, bool]:
        """Pass on what came after `since`. Returns the next token, and whether any room had news."""
        query: Json = {"timeout": wait_ms} | ({"since": since} if since else {})
        try:
            batch = await self._api.call("GET", ["sync"], query=query | _filter(_EVENTS))
        except TooLarge:  # It would be as large each time. What is left out now is fetched room by room.
            batch = await self._api.call("GET", ["sync"], query=query | _filter(_EVENTS | {"limit": 1}))
        rooms = batch.get("rooms", {})
        for room in rooms.get("leave", {}):
            self._members.pop(room, None)
        for room, invite in rooms.get("invite", {}).items():
            with one_event(self._account):
                await self._consider_invite(room, invite.get("invite_state", {}).get("events", []))
        if since:  # The very first sync returns old messages, which are not answered.
            for room, news in rooms.get("join", {}).items():
                await self._take_room(room, news.get("timeline", {}), since)
        return batch["next_batch"], bool(rooms)

    async def _call_for_room(
        self, method: str, path: list[str], body: Json | None = None, query: Json | None = None
    ) -> Json:
        """Make a call about one room. A permanent refusal is only logged, so that other rooms are still served."""
        try:
            return await self._api.call(method, path, body, query)
        except actors.DeliveryError as error:
            if error.kind != "permanent":
                raise
            log.warning("The Matrix room %s is not open to us: %s", path[1], error)
            return {}

    async def _consider_invite(self, room: str, state: list[Json]) -> None:
        account, keys = self._account, self._account.keys
        inviter = next((event.get("sender") for event in state if event.get("state_key") == self._me), "")
        wanted = {
            None: bool({inviter, "*"} & set(account.allow_from)) or room in (keys.groups or keys.rooms or {}),
            "allowlist": bool({room, "*"} & set(keys.auto_join_allowlist or ())),
            "always": True,
            "off": False,
        }[keys.auto_join]
        if wanted:
            await self._join(room)
        else:
            log.warning(
                "Did not join %s, invited by %s. See allowFrom and autoJoin in %s.",
                room,
                inviter,
                account.path,
            )

    async def _join(self, room: str) -> None:
        """The room's own server may be down for good, and the other rooms must not wait for it."""
        for wait_s in JOIN_AFTER_S:
            await trio.sleep(wait_s)
            try:
                await self._call_for_room("POST", ["join", room], {})
                return
            except actors.DeliveryError as error:
                if error.kind != "unknown":
                    raise
        log.warning("The homeserver failed to join the Matrix room %s. Invite the bot again.", room)

    async def _take_room(self, room: str, timeline: Json, since: str) -> None:
        found: list[Json] = timeline.get("events", [])
        start = timeline.get("prev_batch") if timeline.get("limited") else None
        while start and not any(map(self._is_our_invite, found)):  # More came than one sync holds.
            query = {"dir": "b", "from": start, "to": since, "limit": 100}
            query["filter"] = msgspec.json.encode(_EVENTS)
            page = await self._call_for_room("GET", ["rooms", room, "messages"], query=query)
            found = page.get("chunk", [])[::-1] + found
            # A page is also empty if the bot may see none of its events. Only a missing `end` means the last.
            start = page.get("end") if page.get("end") != start else None
        if timeline.get("limited") or any(event.get("type") == "m.room.member" for event in found):
            self._members.pop(room, None)
        # Joining brings a room's history along. What was said before we were asked in is not for us.
        first = max((index for index, event in enumerate(found) if self._is_our_invite(event)), default=0)
        for event in found[first:]:
            if event.get("type") == "m.room.encrypted" and room not in self._encrypted:
                self._encrypted.add(room)
                log.warning("The Matrix room %s is encrypted, and cannot be read. Use one that is not.", room)
            elif event.get("type") in MESSAGES and event.get("sender") != self._me:
                members = await self.members(room)
                with one_event(self._account):
                    await self._on_message(room, members, event)

    async def members(self, room: str) -> Members:
        if room not in self._members:
            answer = await self._call_for_room("GET", ["rooms", room, "joined_members"])
            joined = answer.get("joined", {})
            self._members[room] = {user: str(one.get("display_name") or "") for user, one in joined.items()}
        return self._members[room]

    def _is_our_invite(self, event: Json) -> bool:
        """Whether `event` is the bot's invite to the room, or its join if no invite came before."""
        match event:
            case {"unsigned": {"prev_content": {"membership": "invite" | "join"}}}:
                return False
        return event.get("type") == "m.room.member" and event.get("state_key") == self._me


def _filter(timeline: Json) -> Json:
    state = {"types": ["m.room.member"], "lazy_load_members": True}
    room = {"timeline": timeline, "state": state, "ephemeral": _NONE}
    return {"filter": msgspec.json.encode({"presence": _NONE, "account_data": _NONE, "room": room})}
