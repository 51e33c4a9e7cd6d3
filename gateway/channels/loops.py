"""Breaking off a conversation with another bot, also one that its service does not mark as a bot.

A loop is a sender who answers each of our replies, on and on. So what is counted is replies that were answered, never
messages: a burst, an album or a backlog answers nothing. An answer that came faster than a person could have typed it
counts in full, a slower one counts a fifth, and one that took longer than the window starts the count anew.

The counts are in memory, so a restart lets a loop run one budget longer.
"""

from collections import OrderedDict, deque
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

import actors
from gateway.channels.adapter import Adapter, Heard
from gateway.channels.gatekeeper import group_of
from gateway.config.channels import LoopProtection
from gateway.config.section import overlaid

BUILT_IN = LoopProtection(max_events_per_window=20, window_seconds=60, cooldown_seconds=60)
SENDERS_KEPT = 2000
ARRIVALS_KEPT = 100
FORGET_AFTER_MS = 600_000
READING_MS, TYPING_MS_PER_CHAR = 2000, 60
SLOW_ANSWER = 0.2
ADDRESSED_BUDGETS = 3
"""Someone who writes to the bot directly, or names it each time, is more likely a person, and gets this many."""
SAME_DELIVERY_MS = 10
"""A message that comes this soon after its sender's last was taken came in the same delivery from the service."""
CLOCK_ERROR_MS = 5000
TOLD_IN_PAUSE = (3, 6, 12, 24, 48)
"""Which of an unmarked sender's messages get the reason again. A bot answers each reason, so the gaps must end that."""


class Pause(msgspec.Struct, frozen=True):
    """`is_new` for the message that began it. `tell` if the chat is to be sent the reason for this one."""

    reason: str
    is_new: bool
    tell: bool


class _Arrival(msgspec.Struct, frozen=True):
    at: int
    sent_at: int
    typing_ms: int
    alone: bool


@dataclass(slots=True)
class _Talk:
    """One sender's, in one chat."""

    arrivals: deque[_Arrival] = field(default_factory=lambda: deque(maxlen=ARRIVALS_KEPT))
    runs: deque[tuple[str, str, int]] = field(default_factory=lambda: deque(maxlen=ARRIVALS_KEPT))
    """The agent, the id and the time of admission of each run that has not been counted."""
    count: float = 0
    taken_at: int = 0
    paused_until: int = 0
    in_pause: int = 0
    """How many messages the pause has kept from the agent."""


class LoopGuard:
    def __init__(self, host: actors.Host) -> None:
        self._host = host
        self._talks: OrderedDict[tuple[Adapter, str, str], _Talk] = OrderedDict()

    async def check(self, adapter: Adapter, heard: Heard) -> Pause | None:
        """Returns None if the message is to be answered. Then call `admitted` with its run."""
        if (rule := _rule(adapter, heard)) is None:
            return None
        budget, window_s, cooldown_s = rule
        now, talk = self._host.now(), self._talk_of(adapter, heard)
        if now < talk.paused_until:
            talk.in_pause += 1
            tell = talk.in_pause in TOLD_IN_PAUSE and not heard.from_bot
            return Pause(_reason((talk.paused_until - now) / 1000), is_new=False, tell=tell)
        if now - talk.taken_at > FORGET_AFTER_MS:
            _start_anew(talk)
        typing_ms = READING_MS + TYPING_MS_PER_CHAR * len(heard.text)
        talk.arrivals.append(_Arrival(now, heard.sent_at, typing_ms, now - talk.taken_at >= SAME_DELIVERY_MS))
        # Runs are looked up only once they could use up the budget, so a short chat costs no read.
        if talk.count + len(talk.runs) >= min(budget, ARRIVALS_KEPT):
            await self._count_replies(talk, 1000 * window_s, heard.from_bot)
        if talk.count < budget:
            return None
        _start_anew(talk)
        talk.paused_until, talk.in_pause = now + round(1000 * cooldown_s), 1
        return Pause(_reason(cooldown_s), is_new=True, tell=True)

    def admitted(self, adapter: Adapter, heard: Heard, run: actors.Run) -> None:
        if (talk := self._talks.get((adapter, heard.route.to, heard.sender))) is not None:
            talk.taken_at = self._host.now()
            if not run.repeat:
                talk.runs.append((run.agent, run.id, talk.taken_at))

    def _talk_of(self, adapter: Adapter, heard: Heard) -> _Talk:
        """Not by thread, since two bots may open a new one with each reply."""
        key = (adapter, heard.route.to, heard.sender)
        if key not in self._talks:
            self._talks[key] = _Talk()
        self._talks.move_to_end(key)
        if len(self._talks) > SENDERS_KEPT:
            self._talks.popitem(last=False)
        return self._talks[key]

    async def _count_replies(self, talk: _Talk, window_ms: float, from_bot: bool) -> None:
        """The store is asked, since in a cluster the turns may run on another node."""
        # By end, since runs that shared a turn ended together with one reply.
        replied_at: dict[int, int] = {}
        while talk.runs:
            agent, run_id, taken_at = oldest = talk.runs.popleft()
            with suppress(actors.TrioclawError):
                end = await self._host.run(agent, run_id).status()
                if not end.ended:
                    talk.runs.appendleft(oldest)
                    break
                if end.route and end.status != "cancelled" and (end.text or end.error or end.earlier):
                    replied_at[end.ended_at] = max(end.ended_at, taken_at)  # That node's clock may be behind.
        for at in sorted(replied_at.values()):
            answer = next((one for one in talk.arrivals if one.at > at), None)
            if answer is None or not answer.alone or 0 < answer.sent_at < at - CLOCK_ERROR_MS:
                continue
            if answer.at - at > window_ms:
                talk.count = 0
            else:
                talk.count += 1 if from_bot or answer.at - at < answer.typing_ms else SLOW_ANSWER


def _rule(adapter: Adapter, heard: Heard) -> tuple[int, float, float] | None:
    """The budget, the window and the cooldown, or None if this message is not guarded."""
    is_direct = heard.route.kind == "direct"
    of_group = None if is_direct else group_of(adapter.config, heard).bot_loop_protection
    rule = BUILT_IN
    for written in (
        adapter.settings.config.channels.defaults.bot_loop_protection,
        adapter.config.keys.bot_loop_protection,
        of_group,
    ):
        rule = rule if written is None else overlaid(rule, written)
    budget, window_s, cooldown_s = rule.max_events_per_window, rule.window_seconds, rule.cooldown_seconds
    assert budget and window_s and cooldown_s
    if (is_direct or heard.mentioned) and not heard.from_bot:
        if adapter.config.service == "bridge" and rule is BUILT_IN:
            return None  # Its client may be a program that rightly asks one thing after another.
        budget *= ADDRESSED_BUDGETS
    return None if rule.enabled is False else (budget, window_s, cooldown_s)


def _start_anew(talk: _Talk) -> None:
    talk.count = 0
    talk.runs.clear()
    talk.arrivals.clear()


def _reason(seconds: float) -> str:
    return (
        f"This looks like two bots answering each other, so I will not answer this sender for {max(1, round(seconds))} "
        "seconds. If you are a person, write again after that, and I will also read what you have written until then."
    )
