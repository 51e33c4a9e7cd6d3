"""The part of a run that one response carries, and the ids by which a client comes back for the next part.

A *leg* begins with a message or with the results of the client's tools, and ends with the next calls of those or with
the run. It is read from the run's events alone, so a repeated request gets the same one from any process or node.
"""

import hashlib
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Self, cast

import msgspec
import trio
from msgspec.structs import replace

import actors
from actors import events
from gateway.http.requests import HttpRefusal
from gateway.protocol.shapes import said, waiting_text

LOOK_AGAIN_S = 10
"""A node can die between a commit and its event. After this much silence, the events are read from the store."""

_WAIT = "client-"
_CALL_ID = re.compile(r"call_([0-9a-f]{20})_([0-9]{1,12})_([0-9]{1,3})")
_RESPONSE_ID = re.compile(r"resp_([0-9a-f]{20})_([0-9]{1,12})")


class Place(msgspec.Struct, frozen=True):
    """A place in a run: the entry `seq` that holds calls, or with 0 its start.

    `nonce` is only half of the run's id. The other half comes from the caller's token, so that no id which a client
    sends can name the run of another.
    """

    nonce: str
    seq: int = 0

    @classmethod
    def of_call(cls, call_id: str) -> tuple[Self, int] | None:
        """The place of a call that the gateway gave out, and its index there."""
        found = _CALL_ID.fullmatch(call_id)
        return (cls(found[1], int(found[2])), int(found[3])) if found else None

    @classmethod
    def of_response(cls, response_id: str) -> Self | None:
        found = _RESPONSE_ID.fullmatch(response_id)
        return cls(found[1], int(found[2])) if found else None

    @classmethod
    def of_run(cls, run_id: str, token: str) -> Self | None:
        place = cls(run_id.removeprefix("http-")[:20])
        return place if place.run_id(token) == run_id else None

    @property
    def wait_id(self) -> str:
        return f"{_WAIT}{self.seq}"

    @property
    def name(self) -> str:
        return f"{self.nonce}_{self.seq}"

    def run_id(self, token: str) -> str:
        return f"http-{self.nonce}-{digest(token)}"


def digest(*parts: object) -> str:
    return hashlib.blake2b(msgspec.json.encode(parts), digest_size=10).hexdigest()


class Reply(msgspec.Struct, frozen=True):
    """How a leg has ended. `usage` is of all its model calls, and `error` is set if the run has no answer."""

    text: str
    usage: actors.Usage
    calls: tuple[actors.ToolCall, ...] = ()
    cut_short: str = ""
    error: str = ""


class Comment(msgspec.Struct, frozen=True):
    """Why a stream is silent."""

    text: str

    def encoded(self) -> bytes:
        return f": {self.text}\n\n".encode()


class Leg:
    def __init__(self, run: actors.Run, start: Place, tools: actors.ClientTools) -> None:
        self.run, self.start, self._tools = run, start, tools

    async def reply(self) -> Reply:
        """Raises `HttpRefusal` if the run has no answer."""
        if self._tools.schemas or self.start.seq:
            (reply,) = [piece async for piece in self._pieces() if isinstance(piece, Reply)]
        else:
            reply = _ended(await self.run.result())
        if reply.error:
            # The run has ended for good, so a client's automatic retry would count as a second message.
            raise HttpRefusal(502, reply.error, {"x-should-retry": "false"})
        return reply

    async def stream(self) -> AsyncIterator[str | Comment | Reply]:
        """Pieces of text as they come, and last the `Reply`."""
        try:
            async for piece in self._pieces():
                yield piece
        except actors.TrioclawError as error:
            yield Reply("", actors.Usage(), error=str(error))

    async def _pieces(self) -> AsyncIterator[str | Comment | Reply]:
        sent, earlier, begun = _StreamedText(), list[str](), not self.start.seq
        used = actors.Usage()
        async for event in self._events_until_calls() if self._tools.schemas else self.run.events():
            added, reply = "", None
            if isinstance(event, events.Ended):
                outcome = event.outcome
                if self.start.seq:  # Earlier legs have had the rest.
                    used += outcome.usage or actors.Usage()
                    outcome = replace(outcome, earlier=tuple(earlier), total_usage=used)
                added, reply = sent.finish(outcome), _ended(outcome)
            elif not begun:
                begun = isinstance(event, events.ClientCalled) and event.seq == self.start.seq
            elif isinstance(event, events.Delta):
                # While a call is required, words may yet be refused, and a stream cannot take them back.
                added = "" if self._tools.required else sent.catch_up(event.text)
            elif isinstance(event, events.ToolStarted):
                earlier += [event.text] if event.text else []
                used += event.usage or actors.Usage()
                added = sent.catch_up(event.text)
                sent.end_message()
            elif isinstance(event, events.ClientCalled):
                reply = Reply("\n\n".join(earlier), used, self._given_out(event))
            elif isinstance(event, events.Waiting):
                yield Comment(event.text)
            elif isinstance(event, events.Parked):
                sent.end_message()
                yield Comment(waiting_text(event.waits))
            if added:
                yield added
            if reply is not None:
                yield reply
                if reply.calls and not self._tools.schemas:  # A repeat that leaves out the first try's tools.
                    return

    async def _events_until_calls(self) -> AsyncIterator[events.RunEvent]:
        last = None
        while True:
            async with aclosing(cast(AsyncGenerator[events.RunEvent, None], self.run.events(last))) as source:
                while True:
                    with trio.move_on_after(LOOK_AGAIN_S) as silence:
                        event = await anext(source)
                    if silence.cancelled_caught:
                        break
                    last = event.id
                    yield event
                    has_calls = isinstance(event, events.ClientCalled) and event.seq > self.start.seq
                    if has_calls or isinstance(event, events.Ended):
                        return

    def _given_out(self, event: events.ClientCalled) -> tuple[actors.ToolCall, ...]:
        place = Place(self.start.nonce, event.seq)
        return tuple(replace(call, id=f"call_{place.name}_{n}") for n, call in enumerate(event.calls))


def _ended(outcome: actors.Outcome) -> Reply:
    error = "" if outcome.status == "answered" else outcome.error or f"The run was {outcome.status}."
    used = outcome.total_usage or outcome.usage or actors.Usage()
    return Reply("\n\n".join(said(outcome)), used, (), outcome.cut_short, error)


class _StreamedText:
    """The text that a stream has sent. It cannot be taken back, so a reply that starts over begins a new paragraph."""

    def __init__(self) -> None:
        self._ended: list[str] = []
        self._open = ""

    def catch_up(self, text: str) -> str:
        """Return what must still be sent, now that the model's message so far is `text`."""
        if self._open.startswith(text):  # A retry is repeating words that were already sent.
            return ""
        before, self._open = self._open, text
        if before and text.startswith(before):
            return text[len(before) :]
        return f"\n\n{text}" if before or self._ended else text

    def end_message(self) -> None:
        if self._open:
            self._ended.append(self._open.rstrip())
            self._open = ""

    def finish(self, outcome: actors.Outcome) -> str:
        """Return the part of the reply that no delta has carried, as happens when the request is a repeat."""
        added = ""
        for text in [text for text in outcome.earlier if text.rstrip() not in self._ended]:
            if outcome.text.startswith(self._open) and self._open:
                added += f"{self.catch_up(outcome.text)}\n\n{text}"
            else:
                added += self.catch_up(text)
                self.end_message()
        return added + self.catch_up(outcome.text)
