"""Streams of lines, and server-sent events. The work is linear in the bytes, however they are cut up."""

from collections.abc import Callable

EVENT_MAX_BYTES = 16 << 20
CR = ord("\r")


class TooLarge(ValueError):
    """A line or an event has passed `EVENT_MAX_BYTES`."""


class Lines:
    """A line ends with LF, CRLF or CR."""

    def __init__(self) -> None:
        self._unfinished = bytearray()
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The lines that `chunk` completes, without their ends."""
        if not chunk:
            return []
        if self._after_cr or CR in chunk:
            chunk = chunk.removeprefix(b"\n") if self._after_cr else chunk
            self._after_cr = chunk.endswith(b"\r")
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines = chunk.split(b"\n")
        rest = lines.pop()
        if lines and self._unfinished:
            lines[0] = bytes(self._unfinished) + lines[0]
            self._unfinished.clear()
        if rest:
            self._unfinished += rest
            if len(self._unfinished) > EVENT_MAX_BYTES:
                raise TooLarge
        return lines


class EventParser:
    """`on_data` gets each event's data. Comments and other fields are passed over."""

    def __init__(self, on_data: Callable[[bytes], None]) -> None:
        self._on_data = on_data
        self._lines = Lines()
        self._data: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> None:
        for line in self._lines.feed(chunk):
            if line and line.startswith((b"data:", b"\xef\xbb\xbfdata:")):
                self._data.append(line.partition(b":")[2].strip())
                self._size += len(line)
                if self._size > EVENT_MAX_BYTES:
                    raise TooLarge
            elif self._data and not line.strip():
                data, self._data, self._size = b"\n".join(self._data), [], 0
                self._on_data(data)
