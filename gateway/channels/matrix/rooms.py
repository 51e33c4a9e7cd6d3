"""The room that a target stands for."""

import trio

import actors
from gateway.channels.matrix.api import Api
from gateway.protocol.shapes import Json


class Rooms:
    """Nothing is kept in memory: a room that was private at the last send may have gained a member."""

    def __init__(self, api: Api) -> None:
        self._api, self._choosing = api, trio.Lock()

    async def resolve(self, to: str) -> str:
        if to.startswith("@"):
            async with self._choosing:
                return await self._direct_room(to)
        if not to.startswith("#"):
            return to
        if room := (await self._api.look_up(["directory", "room", to])).get("room_id"):
            return str(room)
        raise actors.DeliveryError(f"No Matrix room has the alias {to}. Check the target.", "permanent")

    async def _direct_room(self, user: str) -> str:
        """A room of the bot and `user` alone, which is made if there is none.

        The choice is stored in the account's `m.direct` before anything is sent, because a transaction id
        prevents a repeat only within one room.
        """
        path = ["user", await self._api.me(), "account_data", "m.direct"]
        direct = await self._api.look_up(path)
        listed = direct[user] if isinstance(direct.get(user), list) else []
        joined = (await self._api.call("GET", ["joined_rooms"]))["joined_rooms"]
        for room in listed:
            if room in joined and await self._is_alone_with(user, room):
                return str(room)
        room = await self._find(user, joined) or await self._create(user)
        await self._api.call("PUT", path, direct | {user: [room, *listed]})
        return room

    async def _find(self, user: str, joined: list[str]) -> str | None:
        for room in joined:
            if await self._is_alone_with(user, room):
                is_encrypted = await self._api.look_up(["rooms", room, "state", "m.room.encryption", ""])
                if not is_encrypted:
                    return room
        return None

    async def _create(self, user: str) -> str:
        body: Json = {"preset": "trusted_private_chat", "is_direct": True, "invite": [user]}
        return str((await self._api.call("POST", ["createRoom"], body))["room_id"])

    async def _is_alone_with(self, user: str, room: str) -> bool:
        """Whoever is invited counts, since they can read the room once they join."""
        page = await self._api.look_up(["rooms", room, "members"], {"not_membership": "leave"})
        present = {
            event["state_key"]
            for event in page.get("chunk", ())
            if event["content"].get("membership") in ("join", "invite")
        }
        return present == {user, await self._api.me()}
