"""From the whole conversation, which an OpenAI client sends each time, to the one message that a session lacks."""

import base64
import binascii
import re
from collections.abc import Sequence

import msgspec

import actors
from gateway.http.requests import HttpRefusal

INSTRUCTING = ("system", "developer")
TEXT_MAX_CHARS = 1 << 20
RESULT_MAX_CHARS = 100_000
IMAGES_MAX = 100
IMAGES_MAX_BYTES = 16 << 20
"""A message's limits, within which the newest of the earlier messages and their images are kept."""

_DATA_URL = re.compile(r"data:([\w/+.-]{1,100});base64,")
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class Message(msgspec.Struct, frozen=True):
    """A message of either API. `images` are URLs, and `call_id` names the call that a `tool` message answers."""

    role: str
    texts: Sequence[str] = ()
    images: Sequence[str] = ()
    calls: Sequence[actors.ToolCall] = ()
    call_id: str = ""

    @property
    def text(self) -> str:
        return "\n".join(filter(None, self.texts))


class Prompt(msgspec.Struct, frozen=True):
    text: str
    images: tuple[actors.Image, ...]


class Conversation:
    """`new` are the user's messages and the tools' results that follow the model's last message."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self._instructions = "\n\n".join(one.text for one in messages if one.role in INSTRUCTING)
        spoken = [one for one in messages if one.role not in INSTRUCTING]
        start = max((n + 1 for n, one in enumerate(spoken) if one.role not in ("user", "tool")), default=0)
        self.earlier, self.new = spoken[:start], spoken[start:]
        self.calls = {call.id: call for one in spoken for call in one.calls}
        if not self.new:
            raise HttpRefusal(400, "The last message must be the user's, or the result of a tool.")

    def prompts(self, stored: actors.History) -> list[Prompt]:
        """What the request can become.

        The first holds only what the session does not have yet. The others are what an earlier try of the same
        request may have sent.
        """
        heads = [""]
        if self._instructions:
            block = f"[Instructions]\n{self._instructions}\n[End of instructions]"
            heads = ["", block] if any(one.text.startswith(block) for one in stored.entries) else [block, ""]
        said = [text for one in self.new for text in ([self._line(one)] if one.role == "tool" else one.texts)]
        images = tuple(image(url) for one in self.new for url in one.images)
        recaps = [Prompt("", ())]
        if self.earlier:
            room = TEXT_MAX_CHARS - sum(len(text) + 2 for text in [*heads, *said])
            recaps.insert(1 if stored.entries else 0, self._recap(room, images))
        return [
            Prompt("\n\n".join(filter(None, [head, recap.text, *said])), recap.images + images)
            for head in heads
            for recap in recaps
        ]

    def _recap(self, room: int, new_images: Sequence[actors.Image]) -> Prompt:
        kept = self._earlier_images(new_images)
        numbers = {place: number for number, place in enumerate(kept, 1)}
        lines, room = [], room - 300
        for index, message in reversed(list(enumerate(self.earlier))):
            places = [(index, n) for n in range(len(message.images))]
            marks = [
                f"[image {numbers[at]}]" if at in kept else "[an image that is left out]" for at in places
            ]
            line = " ".join([self._line(message), *marks])
            room -= len(line) + 1
            if room < 0:
                lines.append("[Earlier messages are left out]")
                break
            lines.append(line)
        note = f"\n[The first {len(kept)} attached image(s) are those numbered above]" if kept else ""
        earlier = "\n".join(reversed(lines))
        text = f"[The conversation so far]\n{earlier}{note}\n[End of the conversation so far]"
        return Prompt(text, tuple(kept.values()))

    def _earlier_images(self, new: Sequence[actors.Image]) -> dict[tuple[int, int], actors.Image]:
        """By message and place in it. One that is unusable is left out, or it would fail the chat for good."""
        room, kept = (
            IMAGES_MAX_BYTES - sum(len(one.data) for one in new),
            list[tuple[tuple[int, int], actors.Image]](),
        )
        urls = [
            ((index, n), url) for index, one in enumerate(self.earlier) for n, url in enumerate(one.images)
        ]
        for place, url in reversed(urls):
            if len(kept) + len(new) >= IMAGES_MAX:
                break
            found = _decoded(url)
            if found and found.media_type in _IMAGE_TYPES and 0 < len(found.data) <= room:
                kept.append((place, found))
                room -= len(found.data)
        return dict(reversed(kept))

    def _line(self, message: Message) -> str:
        if message.role != "tool":
            calls = "".join(f" [calls {_spelled(call)}]" for call in message.calls)
            return f"{message.role}: {message.text}{calls}"
        call = self.calls.get(message.call_id)
        what = f"the call {_spelled(call)}" if call else "your call of a tool"
        return f"[Result of {what}, not from the user]\n{_cut(message.text)}\n[End of the result]"


def image(url: str) -> actors.Image:
    if (found := _decoded(url)) is None:
        raise HttpRefusal(400, "The gateway fetches no URL. Send the image as a base64 data: URL.")
    return found


def _decoded(url: str) -> actors.Image | None:
    try:
        head = _DATA_URL.match(url)
        return actors.Image(head[1].lower(), base64.b64decode(url[head.end() :])) if head else None
    except (binascii.Error, ValueError):
        return None


def _spelled(call: actors.ToolCall) -> str:
    return f"{call.name} {_cut(call.arguments)}"


def _cut(text: str) -> str:
    return text if len(text) <= RESULT_MAX_CHARS else f"{text[:RESULT_MAX_CHARS]} [The rest is left out]"
