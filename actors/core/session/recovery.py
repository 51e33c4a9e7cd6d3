"""The recovery budget of an interrupted turn. Pure.

Two counts bound it. `failed_starts` rises as each attempt is committed, and returns to zero when a backend
really starts. That alone would let a tool that kills the process loop, since the model starts every time. So
`crashes` counts deaths since a tool last finished. Past its limit the turn is a suspect, and suspects run one
at a time: if the process then keeps dying inside this one's tools, it is to blame and not its neighbours.
"""

import math

from msgspec.structs import replace

from actors.model.session import OpenTurn

BACKOFF_S = (0, 10, 25)
"""Before each attempt. Together they outlast a provider that is away for half a minute."""
QUARANTINE_AFTER_CRASHES = 5
TOOL_CRASHES_MAX = 3


def after_crash(turn: OpenTurn) -> OpenTurn:
    if turn.outage is not None and turn.waiting:
        # A restart during a wait is free, unless the tries themselves seem to kill the process.
        crashes = turn.outage.crashes + 1
        outage = replace(turn.outage, crashes=crashes, over=crashes >= QUARANTINE_AFTER_CRASHES)
        return replace(turn, live=False, outage=outage)
    in_tool = bool(turn.open_calls)
    return replace(
        turn,
        live=False,
        crashes=turn.crashes + 1,
        tool_crashes=turn.tool_crashes + (in_tool and is_quarantined(turn)),
        failed_starts=0 if in_tool else turn.failed_starts,  # It died before the backend was asked.
    )


def is_quarantined(turn: OpenTurn) -> bool:
    return turn.crashes >= QUARANTINE_AFTER_CRASHES


def exhausted_reason(turn: OpenTurn) -> str | None:
    if turn.failed_starts >= len(BACKOFF_S) and not turn.waiting:
        return f"the model did not start in {len(BACKOFF_S)} attempts"
    if turn.tool_crashes >= TOOL_CRASHES_MAX:
        return "the gateway kept dying inside its tools"
    return None


def delay_s(turn: OpenTurn, now: int) -> float:
    """Time spent down counts towards the back-off; a clock that was set back cannot lengthen it."""
    backoff_s: float = BACKOFF_S[min(turn.failed_starts, len(BACKOFF_S) - 1)]
    since = turn.attempted_at
    if turn.outage is not None and turn.waiting:
        backoff_s, since = turn.outage.delay_ms / 1000, turn.outage.tried_at
    return min(backoff_s, max(0, backoff_s - (now - since) / 1000))


def time_left_s(turn: OpenTurn, timeout_s: float | None, now: int) -> float:
    """Of the sender's own timeout. A turn from before deadlines were stored has all of it."""
    if not timeout_s:
        return math.inf
    return timeout_s if turn.deadline is None else min(timeout_s, (turn.deadline - now) / 1000)
