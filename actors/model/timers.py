"""Durable timers."""

from typing import Literal

from actors.model.value import Value

TimerName = Literal["retry", "deadline", "outage", "wait", "jobs", "alerts"]
"""A turn's next try; its sender's timeout; the end of its wait for a model; the soonest deadline of a session's
waits; the agent's next cron slot; a look at the runs of its jobs that have an alert.
"""

AGENT_KEY = ""
"""The key of a timer that belongs to the agent, and to none of its sessions."""


class Timer(Value, frozen=True):
    """A row that wakes the session `key`. A session has at most one timer of each name.

    With `length_ms` it measures a duration: a jump of the date does not move it, and `due_at` is used only to find
    what is left after a restart. Without, it is due when the date reaches `due_at`.
    """

    key: str
    name: TimerName
    due_at: int
    length_ms: int | None = None
