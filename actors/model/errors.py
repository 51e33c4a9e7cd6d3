"""The errors that callers see. Each message names the cause and the cure, and holds no conversation text."""


class TrioclawError(Exception):
    """The base of every error that trioclaw raises on purpose."""


class Refused(TrioclawError):
    """The request is wrong, and repeating it will not help. Nothing was changed."""


class NotFound(Refused):
    """The agent, session or run does not exist."""


class Conflict(Refused):
    """The idempotency key already names another input, or a job has changed since it was read."""


class Unavailable(TrioclawError):
    """The request cannot be served now. Repeat it later under the same idempotency key."""


class StateError(TrioclawError):
    """The state folder cannot be used until its operator acts."""


class StoreAway(StateError, Unavailable):
    """A store cannot be opened now. That stops a start; later on, it is waited out."""


class StoreDamaged(StoreAway):
    """A store's file is corrupt or was emptied. Only its own agent is lost, until it is restored."""
