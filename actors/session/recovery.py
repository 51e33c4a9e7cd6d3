"""The recovery budget of an interrupted turn. Pure.

Two counts bound it. `failed_starts` rises as each attempt is committed, and returns to zero when a backend
really starts. That alone would let a tool that kills the process loop, since the model starts every time. So
`crashes` counts deaths since a tool last finished. Past its limit the turn is a suspect, and suspects run one
at a time: if the process then keeps dying inside this one's tools, it is to blame and not its neighbours.
"""

from msgspec.structs import replace

from actors.messages import OpenTurn

BACKOFF_S = (0, 10, 25)
"""Before each attempt. Together they outlast a provider that is away for half a minute."""
SUSPECT_AFTER_CRASHES = 5
TOOL_CRASHES_MAX = 3


def after_crash(turn: OpenTurn) -> OpenTurn:
    in_tool = bool(turn.open_calls)
    return replace(
        turn,
        live=False,
        crashes=turn.crashes + 1,
        tool_crashes=turn.tool_crashes + (in_tool and is_suspect(turn)),
        failed_starts=0 if in_tool else turn.failed_starts,  # It died before the backend was asked.
    )


def is_suspect(turn: OpenTurn) -> bool:
    return turn.crashes >= SUSPECT_AFTER_CRASHES


def exhausted_reason(turn: OpenTurn) -> str | None:
    if turn.failed_starts >= len(BACKOFF_S):
        return f"the model did not start in {len(BACKOFF_S)} attempts"
    if turn.tool_crashes >= TOOL_CRASHES_MAX:
        return "the gateway kept dying inside its tools"
    return None


def delay_s(turn: OpenTurn, now: int) -> float:
    """Time spent down counts towards the back-off; a clock that was set back cannot lengthen it."""
    backoff = BACKOFF_S[min(turn.failed_starts, len(BACKOFF_S) - 1)]
    return min(backoff, max(0, backoff - (now - turn.attempted_at) / 1000))
