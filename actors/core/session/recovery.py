"""The recovery budget of an interrupted turn.

Two counts bound it. `failed_starts` rises as each attempt is committed, and returns to zero when a backend really
starts. That alone would let a tool that kills the process loop, since the model starts every time. So `crashes` counts
deaths since a tool or a step last finished. Past its limit the turn is quarantined, and quarantined turns run one at a
time: if the process then keeps dying inside this turn's tools, it is to blame and not its neighbours.
"""

import math

from msgspec.structs import replace

from actors.model.session import OpenTurn

BACKOFF_S = (0, 10, 25)
"""The pause before each attempt. Together they outlast a provider that is away for half a minute."""
OUTAGE_BACKOFF_S = (2, 4, 8, 15, 20)
"""The pause after each failed try while a model is unavailable. The last one repeats."""
QUARANTINE_AFTER_CRASHES = 5
TOOL_CRASHES_MAX = 3


def after_crash(turn: OpenTurn) -> OpenTurn:
    if turn.outage is not None and turn.waiting:
        # A restart during a wait is free, unless the tries themselves seem to kill the process.
        crashes = turn.outage.crashes + 1
        outage = replace(turn.outage, crashes=crashes, over=crashes >= QUARANTINE_AFTER_CRASHES)
        return replace(turn, live=False, outage=outage)
    if not turn.open_calls:
        return replace(turn, live=False, crashes=turn.crashes + 1)
    # The process died inside a tool, before the backend was asked again, so this was no failed start.
    tool_crashes = turn.tool_crashes + 1 if is_quarantined(turn) else turn.tool_crashes
    return replace(turn, live=False, crashes=turn.crashes + 1, tool_crashes=tool_crashes, failed_starts=0)


def is_quarantined(turn: OpenTurn) -> bool:
    return turn.crashes >= QUARANTINE_AFTER_CRASHES


def is_failing(turn: OpenTurn) -> bool:
    """Whether the turn has yet to show that it can go on, after a crash or in an outage."""
    return turn.failed_starts > 0 or turn.outage is not None or is_quarantined(turn)


def exhausted_reason(turn: OpenTurn) -> str | None:
    if turn.failed_starts >= len(BACKOFF_S) and not turn.waiting:
        return f"the model did not start in {len(BACKOFF_S)} attempts"
    if turn.tool_crashes >= TOOL_CRASHES_MAX:
        return "the gateway kept dying inside its tools"
    return None


def delay_s(turn: OpenTurn, now: int) -> float:
    """How long until the next attempt. Time spent down counts, and a clock that was set back adds nothing."""
    if turn.waiting:
        return 0
    backoff_s = BACKOFF_S[min(turn.failed_starts, len(BACKOFF_S) - 1)]
    return min(backoff_s, max(0, backoff_s - (now - turn.attempted_at) / 1000))


def outage_backoff_s(tries: int) -> float:
    return OUTAGE_BACKOFF_S[min(tries, len(OUTAGE_BACKOFF_S)) - 1]


def time_left_s(turn: OpenTurn, timeout_s: float | None, now: int) -> float:
    """What is left of the sender's own timeout. A turn that format 1 stored has no deadline, and gets all of it."""
    if not timeout_s:
        return math.inf
    return timeout_s if turn.deadline is None else min(timeout_s, (turn.deadline - now) / 1000)
