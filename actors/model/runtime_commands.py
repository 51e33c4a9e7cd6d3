"""What the runtime tells a session: that something it waited for has happened, or that the host is closing."""

from actors.model.commands import Command
from actors.model.timers import Timer


class Wake(Command[None], frozen=True):
    """The session has just been loaded, or its quiet period may be over."""


class SlotGranted(Command[None], frozen=True):
    """The turn slot that the session asked for is ready."""


class TimerFired(Command[None], frozen=True):
    timer: Timer


class ProbeAllowed(Command[None], frozen=True):
    """Of the turns that wait for one model, it is this one's turn to find out whether the model is back."""


class ProbeFailed(Command[None], frozen=True):
    """Another turn has found the model still unavailable, after this turn's wait for it had run out."""


class Pause(Command[None], frozen=True):
    """The host is closing. Leave the running turn for the next start, and do not count that as a crash."""


class Remove(Command[None], frozen=True):
    """The second half of `Delete`: the archive files are written, so the session may go."""
