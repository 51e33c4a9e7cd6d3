"""The count of new sessions. Discord resets the token of a bot that identifies 1,000 times in a day.

The count is stored before each identify, so it also holds for a gateway that crashes in a loop.
"""

import time
from collections.abc import Sequence
from contextlib import suppress

import msgspec
import trio

import actors
from gateway.channels.discord.payloads import StartLimit
from gateway.files import StateFiles

DAY_S = 86_400
GAP_S = 5
QUICK_A_DAY = 100
SLOW_GAP_S = 180
"""The gap after the quick ones. So a day has 580 at most, and the bot is never locked out for long."""
RESERVE = 10
"""So many of Discord's own count are left to other programs that have the token."""


def wait_s(times: Sequence[float], now: float) -> float:
    """How long the next identify must wait, after those of the last day."""
    gap_s = GAP_S if len(times) < QUICK_A_DAY else SLOW_GAP_S
    return max(0.0, times[-1] + gap_s - now) if times else 0.0


class Identifies:
    def __init__(self, files: StateFiles, name: str) -> None:
        self._files, self._name = files, name

    async def wait(self, limit: StartLimit | None) -> None:
        """Return when one is allowed. If that is far off, raise, so that the channel's health says why."""
        if limit is not None and limit.remaining <= RESERVE:
            raise actors.DeliveryError(
                "Discord allows the bot few more new sessions today, and would then reset its token. "
                "Check whether another program uses the token.",
                "not-sent",
                min(limit.reset_after / 1000, DAY_S),
            )
        stored = await self._files.read(self._name)
        if any(at > time.time() for at in _times(stored)):  # The clock was set back.
            stored = await self._files.change(self._name, lambda old: msgspec.json.encode(_recent(old)))
        seconds = wait_s(_recent(stored), time.time())
        if seconds > GAP_S:
            raise actors.DeliveryError(
                f"The bot has begun {QUICK_A_DAY} sessions or more in a day, so it now waits {SLOW_GAP_S} s between "
                "them. Look in the log for why they end.",
                "not-sent",
                seconds,
            )
        await trio.sleep(seconds)

    async def count(self) -> None:
        await self._files.change(self._name, lambda old: msgspec.json.encode([*_recent(old), time.time()]))


def _times(stored: bytes) -> list[float]:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(stored, type=list[float])
    return []


def _recent(stored: bytes) -> list[float]:
    now = time.time()
    return [min(at, now) for at in _times(stored) if at > now - DAY_S]
