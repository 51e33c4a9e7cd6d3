"""The errors that callers see. Each message names the cause and the cure, and holds no conversation text."""


class TrioclawError(Exception):
    """The base of every error that trioclaw raises on purpose."""


class Refused(TrioclawError):
    """The request is wrong, and repeating it will not help. Nothing was changed."""


class NotFound(Refused):
    """The agent, session or run does not exist."""


class Conflict(Refused):
    """The idempotency key already names another input."""


class Unavailable(TrioclawError):
    """The request cannot be served now. Repeat it later under the same idempotency key."""


class StateError(TrioclawError):
    """The state folder cannot be used until its operator acts."""
