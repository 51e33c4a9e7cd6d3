"""Anthropic's limits on images. Pure.

An image stays in the history, so one that is refused would fail every later request. It is sent as a note instead.
"""

import struct
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from actors.model.transcript import Entry, Image

SIDE_MAX_PX = 8000
FEW_IMAGES = 20
SIDE_MAX_AMONG_MANY_PX = 2000
"""The limit in a request with more than `FEW_IMAGES`."""
IMAGES_MAX = 100
DROPPED_TOGETHER = 10
"""Old images go in batches, since each change to the history costs the prompt cache."""
JPEG_SEGMENTS_MAX = 1000

TOO_LARGE = "[An image was attached, which is too large for this model to see. Ask for a smaller one]"
TOO_MANY = "[An image was attached, which is left out now: this model can see only so many]"

_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def within_limits(messages: Sequence[Entry], max_bytes: int | None) -> Sequence[Entry]:
    """`max_bytes` is of an image in base64."""
    sides = {
        (index, number): _longest_side(image.data)
        for index, entry in enumerate(messages)
        for number, image in enumerate(entry.images)
    }
    if not sides:
        return messages
    notes = {
        (index, number): TOO_LARGE
        for (index, number), side in sides.items()
        if side > SIDE_MAX_PX or (max_bytes and _encoded_size(messages[index].images[number]) > max_bytes)
    }
    kept = [place for place in sides if place not in notes]
    while len(kept) > IMAGES_MAX or (
        len(kept) > FEW_IMAGES and any(sides[place] > SIDE_MAX_AMONG_MANY_PX for place in kept)
    ):
        notes |= dict.fromkeys(kept[:DROPPED_TOGETHER], TOO_MANY)
        del kept[:DROPPED_TOGETHER]
    fitted = list(messages)
    for index in {index for index, _ in notes}:
        entry = messages[index]
        told = dict.fromkeys(note for (at, _), note in notes.items() if at == index)
        images = tuple(image for number, image in enumerate(entry.images) if (index, number) not in notes)
        fitted[index] = replace(entry, text="\n".join([entry.text, *told]).lstrip(), images=images)
    return fitted


def _encoded_size(image: Image) -> int:
    return (len(image.data) + 2) // 3 * 4


def _longest_side(data: bytes) -> int:
    """In pixels, from the file's header. 0 if that cannot be read, which leaves it to the provider to judge."""
    with suppress(struct.error):
        if data.startswith(b"\x89PNG"):
            return int(max(struct.unpack_from(">II", data, 16)))
        if data.startswith(b"GIF8"):
            return int(max(struct.unpack_from("<HH", data, 6)))
        if data.startswith(b"\xff\xd8"):
            return _longest_side_of_jpeg(data)
        if data[8:16] == b"WEBPVP8 ":
            return int(max(side & 0x3FFF for side in struct.unpack_from("<HH", data, 26)))
        if data[8:16] == b"WEBPVP8L":
            bits = int.from_bytes(data[21:25], "little")
            return 1 + max(bits & 0x3FFF, bits >> 14 & 0x3FFF)
        if data[8:16] == b"WEBPVP8X":
            return 1 + max(int.from_bytes(data[at : at + 3], "little") for at in (24, 27))
    return 0


def _longest_side_of_jpeg(data: bytes) -> int:
    at = 2
    for _ in range(JPEG_SEGMENTS_MAX):
        marker, length = struct.unpack_from(">xBH", data, at)
        if marker in _JPEG_FRAMES:
            return int(max(struct.unpack_from(">HH", data, at + 5)))
        at += 1 if marker == 0xFF else 2 + length  # 0xFF is padding.
    return 0
