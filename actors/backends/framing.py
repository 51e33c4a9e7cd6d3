"""Where the body of an HTTP/1.1 response ends, and which of its bytes are content.

h11 reads the headers. It would also read the body, but as one event for each chunk, and a model's reply is hundreds of
chunks. Here a whole read is decoded at once.
"""

import math
import re
from typing import Literal

import h11

LINE_MAX_BYTES = 16 << 10

_CHUNK_SIZE = re.compile(rb"([0-9a-fA-F]{1,16})[ \t]*(?:;.*)?")
_PLAIN_CHUNK_SIZE = re.compile(rb"([1-9a-fA-F][0-9a-fA-F]{0,7})\r\n")


class PeerError(Exception):
    """A server or a proxy has broken the protocol, refused a tunnel, or hung up too early."""


class SizedBody:
    """A body of a known length. With infinity, it ends when the server hangs up."""

    def __init__(self, length: float) -> None:
        self._left = length
        self.done = length == 0
        self.overrun = False
        """Whether bytes came after its end, so that the connection cannot be used again."""

    def feed(self, data: bytes) -> bytes:
        if len(data) > self._left:
            data, self.overrun = data[: int(self._left)], True
        self._left -= len(data)
        self.done = self._left == 0
        return data

    def hang_up(self) -> None:
        if self._left != math.inf:
            raise PeerError("the server hung up before the end of its response")
        self.done = self.overrun = True


class ChunkedBody:
    """It has the same attributes as a `SizedBody`."""

    def __init__(self) -> None:
        self.done = self.overrun = False
        self._left = 0
        """The bytes of the present chunk that have yet to come."""
        self._next_line: Literal["size", "end of chunk", "trailer"] = "size"
        self._unfinished_line = b""

    def feed(self, data: bytes) -> bytes:
        data, self._unfinished_line = self._unfinished_line + data, b""
        content, at = [], 0
        # Nearly every read is a few whole chunks, which need no state.
        while self._next_line == "size" and (head := _PLAIN_CHUNK_SIZE.match(data, at)):
            start = head.end()
            end = start + int(head[1], 16)
            if not data.startswith(b"\r\n", end):
                break
            content.append(data[start:end])
            at = end + 2
            if at == len(data):
                return b"".join(content)
        while not self.done:
            if self._left:
                piece = data[at : at + self._left]
                content.append(piece)
                at += len(piece)
                self._left -= len(piece)
            end = data.find(b"\r\n", at)
            if end < 0:
                self._unfinished_line, at = data[at:], len(data)
                break
            self._take_line(data[at:end])
            at = end + 2
        if len(self._unfinished_line) > LINE_MAX_BYTES:
            raise PeerError("the server sent an endless chunk header")
        self.overrun = at < len(data)
        return b"".join(content)

    def hang_up(self) -> None:
        raise PeerError("the server hung up before the end of its response")

    def _take_line(self, line: bytes) -> None:
        if self._next_line == "end of chunk" and not line:
            self._next_line = "size"
        elif self._next_line == "trailer":
            self.done = not line
        elif self._next_line == "size" and (size := _CHUNK_SIZE.fullmatch(line)):
            self._left = int(size[1], 16)
            self._next_line = "end of chunk" if self._left else "trailer"
        else:
            raise PeerError("the server sent a malformed chunk")


Body = SizedBody | ChunkedBody


def body_of(method: bytes, response: h11.Response) -> Body:
    """h11 has checked that the headers which decide this are well formed."""
    headers = dict(response.headers)
    if method == b"HEAD" or response.status_code in (204, 304):
        return SizedBody(0)
    if b"transfer-encoding" in headers:
        return ChunkedBody()
    return SizedBody(int(headers[b"content-length"]) if b"content-length" in headers else math.inf)
