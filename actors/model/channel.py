"""The one protocol that replies leave through."""

from abc import ABC, abstractmethod
from typing import Literal

from actors.model.addresses import Route
from actors.model.errors import TrioclawError
from actors.model.redaction import error_text
from actors.model.validation import seconds_or_none


class DeliveryError(TrioclawError):
    """A send failed. The message is stored and logged, so it must not quote the text or a secret.

    `not-sent` is tried again, after `retry_after_s` if that is set. `unknown` may have arrived. `permanent` makes
    the reply a dead letter at once.
    """

    def __init__(
        self,
        message: str,
        kind: Literal["not-sent", "unknown", "permanent"],
        retry_after_s: float | None = None,
    ) -> None:
        super().__init__(error_text(message))
        self.kind = kind if kind in ("not-sent", "permanent") else "unknown"
        self.retry_after_s = seconds_or_none(retry_after_s)


class Channel(ABC):
    """One account on one service. Replies to routes with this `name` and `account` are delivered through it."""

    name: str
    account: str = "default"
    idempotent: bool = False
    """The service ignores a second send with one key. Otherwise a send of unknown outcome is repeated only once."""
    max_chars: int = 4000
    """The longest part of a reply, in UTF-16 code units, which is how most services count."""
    gap_s: float = 0
    """The pause between two sends to one chat."""

    @abstractmethod
    async def send(self, route: Route, text: str, key: str) -> None:
        """Send one part, or raise `DeliveryError`. `key` is the same each time that this part is tried."""
