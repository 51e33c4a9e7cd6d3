"""Backends that learn what their model takes from what it refuses.

Which thinking levels and parameters a model takes differs within one API, and changes with every release. So a
request asks for what is wanted. If the server refuses something optional, the request goes again without it. A
refusal is remembered only once a request without it has worked: an error's words can mislead or quote a conversation,
and what is remembered holds for every session that uses the model.

Each refused thing is a short phrase, which the log shows. All of this is in memory: after a restart it costs a refused
request or two to learn it again.
"""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from actors.backends.failures import BrokenCall
from actors.backends.http import HttpClient
from actors.backends.provider import HttpBackend
from actors.backends.structured import Refusals, may_be_refusal
from actors.model.backend import Completion, ModelError, Request, Stream, report_reasoning

FORMAT = "structured output"
"""Stands among the refused things for the request's schema. It is remembered for that schema alone."""
BROKEN_CALL_TRIES = 3

_ANY_LEVEL = "any thinking level"
"""A guess, for a server that does not say what it refuses. It is never remembered."""
_ABOUT_HISTORY = re.compile(r"signature|messages[.\[]\d|passed back", re.IGNORECASE)

log = logging.getLogger("trioclaw")


class Reply(ABC):
    """An answer as it streams in."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.begun = self.has_text = False
        self._text: list[str] = []

    @abstractmethod
    def add(self, data: bytes) -> None:
        """Take an event, or the whole body if the server did not stream."""

    @abstractmethod
    def completion(self) -> Completion | None:
        """None if the stream ended before the answer did."""

    def _begin(self) -> None:
        if not self.begun:
            self.begun = True
            self._stream.started()

    def _say(self, text: str) -> None:
        if text:
            self.has_text = True
            self._text.append(text)
            self._stream.text(text)

    def _think(self, text: str) -> None:
        if text:
            report_reasoning(self._stream, text)


class NegotiatingBackend(HttpBackend):
    def __init__(self, client: HttpClient) -> None:
        super().__init__(client)
        self._refused: set[str] = set()
        self._refused_schemas = Refusals()

    @abstractmethod
    def _body(self, request: Request, refused: Collection[str]) -> dict[str, Any]: ...

    @abstractmethod
    def _reply(self, request: Request, stream: Stream) -> Reply: ...

    @abstractmethod
    def _culprits(self, complaint: str, body: dict[str, Any]) -> Iterable[str]:
        """The optional things in `body` that the server's complaint names. The complaint is in lower case."""

    async def _negotiate(self, path: str, request: Request, stream: Stream) -> Completion:
        refused, schema = set(self._refused), request.output
        if schema is None or schema in self._refused_schemas:
            refused.add(FORMAT)
        learned, broken_calls = set[str](), 0
        body = self._body(request, refused)
        while True:
            reply = self._reply(request, stream)
            try:
                await self._post(path, body, reply)
                completion = reply.completion()
                break
            except BrokenCall:
                broken_calls += 1
                if reply.has_text or broken_calls >= BROKEN_CALL_TRIES:
                    raise
            except ModelError as error:
                # An overflow may name a parameter, as vLLM's names max_completion_tokens.
                if reply.begun or error.kind == "overflow":
                    raise
                for suspects in self._suspects(error, request, body):
                    if suspects and (lesser := self._body_without(request, refused | suspects)) != body:
                        break
                else:
                    raise
                learned |= suspects - refused
                body, refused = lesser, refused | suspects
        if completion is None:
            raise self._cut_off()
        if learned:
            self._remember(learned, schema)
        return completion

    def _suspects(self, error: ModelError, request: Request, body: dict[str, Any]) -> Iterator[set[str]]:
        """What the request could do without, the likeliest first."""
        if error.kind == "rejected":
            yield set(self._culprits(self._complaint(error).lower(), body))
        if may_be_refusal(error):
            yield {FORMAT}
        # Signed blocks are the likelier cause, and the turn tries without those.
        if error.kind == "rejected" and not any(entry.signed for entry in request.messages):
            yield {_ANY_LEVEL}

    def _body_without(self, request: Request, refused: Collection[str]) -> dict[str, Any]:
        return self._body(replace(request, thinking=None) if _ANY_LEVEL in refused else request, refused)

    def _remember(self, learned: set[str], schema: object) -> None:
        if FORMAT in learned and _ANY_LEVEL not in learned:
            self._refused_schemas.add(schema)
        if news := learned - self._refused - {FORMAT, _ANY_LEVEL}:
            self._refused |= news
            log.info("%s refused a request, so later ones allow for: %s", self.name, ", ".join(sorted(news)))

    def _complaint(self, error: ModelError) -> str:
        """The server's words and code, without the model's name, which may hold any word."""
        return f"{str(error).removeprefix(self.name)} {error.code}"


def is_about_history(complaint: str) -> bool:
    """Such a complaint may speak of thinking, but it shows nothing about the levels that the model takes."""
    return _ABOUT_HISTORY.search(complaint) is not None


def nearest(wanted: str, scale: Sequence[str], refused: Collection[str]) -> str | None:
    """The level of `scale` that is closest to `wanted` and not refused. A tie goes to the higher."""
    at = scale.index(wanted)
    left = [index for index, level in enumerate(scale) if level_token(level) not in refused]
    return scale[min(left, key=lambda index: (abs(index - at), -index))] if left else None


def level_token(level: object) -> str:
    """What stands for a thinking level among the refused things."""
    return f"thinking level {level}"


def section(params: Mapping[str, Any], name: str) -> dict[str, Any]:
    """A copy of an object within the user's `params`, to add to."""
    found = params.get(name)
    return dict(found) if isinstance(found, Mapping) else {}
