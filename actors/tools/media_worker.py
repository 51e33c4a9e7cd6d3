"""The program that parses one image or PDF for media.py. It imports nothing of ours, so that it starts quickly.

Its argument is the job as JSON, and its standard input is the file. It prints a line of JSON, and then an image's
bytes. It exits with a failure if it runs out of memory.
"""

import io
import json
import math
import os
import resource
import signal
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    from PIL.Image import Image
    from pypdf import PdfReader

PIXELS_MAX = 64_000_000
PAGES_FOR_S = 10
"""No further page is begun after this long, so that a slow PDF comes in parts and is not killed."""
_ORIENTATION = 0x0112


class Unreadable(Exception):
    """Its message is for the model."""


def main() -> None:
    job = json.loads(sys.argv[1])
    signal.alarm(math.ceil(job["max_s"]) + 1)  # This ends it even if the gateway has been killed.
    with suppress(ValueError, OSError):  # macOS has no such limit, and a lower one may be in force.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A dump would put the file's content on the disk.
        resource.setrlimit(resource.RLIMIT_AS, (job["memory_bytes"], job["memory_bytes"]))
    file, data = sys.stdin.buffer, b""
    try:
        if job["kind"] == "pdf":
            answer = {"text": _pdf_text(file, job["offset"], job["limit"], job["cursor"], job["room"])}
        else:
            answer, data = _fitted_image(file, job["max_bytes"], job["max_px"])
    except MemoryError:
        sys.exit(1)
    except Unreadable as error:
        answer = {"error": str(error)}
    except ImportError as error:
        answer = {"error": f"{error.name} does not load. Ask the operator to install trioclaw[media] again."}
    except Exception as error:  # noqa: BLE001 - a parser may raise anything for a damaged file
        answer = {"error": f"it is damaged or of an unknown form ({type(error).__name__}). Get another copy."}
    sys.stdout.buffer.write(json.dumps(answer).encode() + b"\n" + data)


def _pdf_text(file: BinaryIO, offset: int, limit: int, cursor: int, room: int) -> str:
    from pypdf import PdfReader

    deadline = time.monotonic() + PAGES_FOR_S
    reader = PdfReader(file)
    if reader.is_encrypted and not reader.decrypt(""):
        raise Unreadable("it is locked with a password. Ask for a copy without one.")
    total, text = len(reader.pages), ""
    if offset > total:
        return f"[The offset {offset} is past the end: the last page is page {total}]"
    for number in range(offset, total + 1):
        more = f"[More follows. Read on with offset={number}]"
        if text and (number >= offset + limit or time.monotonic() > deadline):
            return text + more
        head, words = f"[Page {number} of {total}]\n", _page_text(reader, number)[0 if text else cursor :]
        if text and len(text) + len(head) + len(words) > room:
            return text + more
        if len(words) > room:
            more = f"[The page goes on. Read on with offset={number} and cursor={cursor + room}]"
            return f"{head}{words[:room]}\n{more}"
        text += f"{head}{words}\n"
    return text


def _page_text(reader: "PdfReader", number: int) -> str:
    try:
        text = reader.pages[number - 1].extract_text().strip()
    except MemoryError:
        raise
    except Exception:  # noqa: BLE001 - the other pages may be sound
        return "[This page is damaged or too large, and cannot be read]"
    return text or "[No text. If this page is a scan, ask for it as an image]"


def _fitted_image(file: BinaryIO, max_bytes: int, max_px: int) -> tuple[dict[str, str], bytes]:
    """The file as it is, if every provider takes that. Otherwise its first frame: upright, and small enough."""
    from PIL import Image, ImageOps

    Image.MAX_IMAGE_PIXELS = None  # Ours is checked after `draft`, which lets a large JPEG through.
    image = Image.open(file, formats=("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "AVIF"))
    size, longest = f"{image.width}x{image.height} pixels", max(image.size)
    image.draft(None, (max_px, max_px))
    if image.width * image.height > PIXELS_MAX:
        raise Unreadable(f"it has {size}, which is over {PIXELS_MAX:,} in all. Use a smaller copy.")
    animated = image.format != "MPO" and getattr(image, "is_animated", False)
    image.load()
    if (
        image.format in ("PNG", "JPEG", "GIF", "WEBP")
        and image.mode in ("RGB", "RGBA", "L", "LA", "P", "1")
        and longest <= max_px
        and os.fstat(file.fileno()).st_size <= max_bytes
        and image.getexif().get(_ORIENTATION, 1) == 1
        and not animated
    ):
        return {"text": size, "type": Image.MIME[image.format]}, os.pread(file.fileno(), max_bytes, 0)
    is_photo = image.format in ("JPEG", "MPO")
    ImageOps.exif_transpose(image, in_place=True)
    shown, media_type, data = _encoded(_in_plain_colours(image, max_px), is_photo, max_bytes)
    if max(shown.size) < longest:
        size += f", shown at {shown.width}x{shown.height}"
    if animated:
        size += ", of which this is the first frame"
    return {"text": size, "type": media_type}, data


def _in_plain_colours(image: "Image", max_px: int) -> "Image":
    """A copy in RGB, on white, that is within the longest side."""
    from PIL import Image

    if image.mode.startswith("I"):  # Converting 16 bits would clip them, and leave nearly everything white.
        image = image.convert("I").point(lambda value: value / 256).convert("L")
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.thumbnail((max_px, max_px))
    plain = Image.new("RGB", image.size, "white")
    plain.paste(image, mask=image if image.mode == "RGBA" else None)
    return plain


def _encoded(image: "Image", is_photo: bool, max_bytes: int) -> tuple["Image", str, bytes]:
    """PNG keeps a screenshot's letters sharp, so it is tried first."""
    kind = "jpeg" if is_photo else "png"
    while True:
        image.save(output := io.BytesIO(), kind, quality=85)
        if output.tell() <= max_bytes:
            return image, f"image/{kind}", output.getvalue()
        if kind == "jpeg":
            image = image.resize((math.ceil(image.width * 0.75), math.ceil(image.height * 0.75)))
        kind = "jpeg"


if __name__ == "__main__":
    main()
