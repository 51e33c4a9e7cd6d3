"""What Slack's events leave out: people's names, and what kind a chat is. A message does without either."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Literal, TypeVar

import trio

import actors
from gateway.channels.slack.api import SlackError, WebApi
from gateway.protocol.shapes import Json

ASK_WITHIN_S = 2
"""Slack sends an event again if it is not acknowledged in three seconds."""
PAUSE_AFTER_FAILURE_S = 60
KEPT = 10_000

Kind = Literal["direct", "group", "channel"]
T = TypeVar("T")

_KINDS: dict[str, Kind] = {"im": "direct", "mpim": "group"}


class Directory:
    def __init__(self, api: WebApi) -> None:
        self._api = api
        self.names: dict[str, str] = {}
        self._kinds: dict[str, Kind] = {}
        self._no_names_before = 0.0

    async def learn_names(self, users: Iterable[str]) -> None:
        """Add what can be had of them to `names`."""
        wanted = [user for user in dict.fromkeys(users) if user not in self.names]
        if not wanted or trio.current_time() < self._no_names_before:
            return
        with trio.move_on_after(ASK_WITHIN_S), suppress(actors.DeliveryError):
            for user in wanted:
                _keep(self.names, user, await self._name_of(user))
            return
        self._no_names_before = trio.current_time() + PAUSE_AFTER_FAILURE_S

    async def _name_of(self, user: str) -> str:
        try:
            found = (await self._api.get("users.info", user=user)).get("user") or {}
        except SlackError as error:
            if error.code in ("user_not_found", "user_not_visible"):
                return ""
            raise
        return name_in(found.get("profile") or {}) or name_in(found)

    def note_kind(self, chat: str, channel_type: str) -> None:
        _keep(self._kinds, chat, _KINDS.get(channel_type, "channel"))

    async def kind_of(self, chat: str) -> Kind:
        """Only a `message` event says that it is from a group DM, and its `app_mention` may come first."""
        if chat.startswith("D") and chat not in self._kinds:
            return "direct"
        if chat not in self._kinds:
            try:
                found = (await self._api.get("conversations.info", channel=chat)).get("channel") or {}
            except SlackError:  # The next event asks again.
                return "channel"
            self.note_kind(chat, "mpim" if found.get("is_mpim") else "channel")
        return self._kinds[chat]

    async def is_outsider(self, chat: str) -> bool:
        """Whether the bot is no part of a direct chat. A slash command can be given in anyone's."""
        if chat not in self._kinds:
            try:
                await self._api.get("conversations.info", channel=chat)
            except SlackError as error:
                return error.code == "channel_not_found"
        return False


def name_in(profile: Json) -> str:
    return str(profile.get("display_name") or profile.get("real_name") or profile.get("name") or "")


def _keep(cache: dict[str, T], key: str, value: T) -> None:
    if key not in cache and len(cache) >= KEPT:
        del cache[next(iter(cache))]
    cache[key] = value
