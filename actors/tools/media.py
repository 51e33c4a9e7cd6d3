"""Images and PDFs, for `read` and for the pictures of a message.

A small file can cost its parser any amount of time and memory. So each is parsed by media_worker.py, in a process of
its own that can be killed. The functions here wait for it, so call them in a thread.
"""

import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import trio

from actors.model.attachments import Attachment
from actors.model.text import safe_text
from actors.model.tool import ToolError
from actors.model.transcript import IMAGE_TYPES, Image, ToolResult
from actors.tools.paging import Page

IMAGE_MAX_BYTES = 2 << 20
"""Providers take 5 MB after base64, but each later request of the conversation carries the image again."""
SIDE_MAX_PIXELS = 2000
"""Anthropic refuses a longer side once a request has over 20 images."""
WORK_MAX_S = 30
WORKER_MAX_BYTES = 1 << 30
POLL_S = 0.1
INSTALL = "Ask the operator to run: pip install 'trioclaw[media]'"

_WORKERS = threading.Semaphore(2)
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "image/bmp": rb"BM....\0\0\0\0",
    "image/tiff": rb"II\*\0|MM\0\*",
    "image/avif": rb"....ftypavi[fs]",
}


def image_type(head: bytes) -> str | None:
    return next((kind for kind, start in _SIGNATURES.items() if re.match(start, head, re.DOTALL)), None)


def is_pdf(head: bytes, name: str) -> bool:
    """Readers allow other bytes before the signature, but a text may also just mention it."""
    return head.startswith(b"%PDF-") or (name.lower().endswith(".pdf") and b"%PDF-" in head[:1024])


def has_memory_files() -> bool:
    return hasattr(os, "memfd_create")


def memory_file(data: bytes) -> BinaryIO:
    """A file with no name that a worker can read. Unless the system `has_memory_files`, it is on the disk."""
    file = open(os.memfd_create("attachment"), "w+b") if has_memory_files() else tempfile.TemporaryFile()  # noqa: SIM115
    try:
        file.write(data)
        file.seek(0)
    except OSError:
        file.close()
        raise
    return file


def scaled(picture: Attachment, max_px: int) -> Image:
    """Raises `ToolError`."""
    try:
        with memory_file(picture.data) as file:
            return read_image(file, picture.media_type, picture.name, min(max_px, SIDE_MAX_PIXELS)).images[0]
    except OSError as error:
        raise ToolError(f"Cannot read {picture.name}: {error.strerror}.") from None


def read_image(file: BinaryIO, media_type: str, path: str, max_px: int = SIDE_MAX_PIXELS) -> ToolResult:
    if importlib.util.find_spec("PIL") is not None:
        answer, data = _ask_worker(
            file, path, {"kind": "image", "max_bytes": IMAGE_MAX_BYTES, "max_px": max_px}
        )
        return ToolResult(f"The image {path}, {answer['text']}.", (Image(answer["type"], data),))
    data = file.read(IMAGE_MAX_BYTES + 1)
    if len(data) > IMAGE_MAX_BYTES or media_type not in IMAGE_TYPES:
        raise ToolError(f"The image {path} must be scaled or converted, which needs Pillow. {INSTALL}")
    return ToolResult(f"The image {path}.", (Image(media_type, data),))


def read_pdf(file: BinaryIO, path: str, page: Page) -> str:
    if importlib.util.find_spec("pypdf") is None:
        raise ToolError(f"{path} is a PDF, and reading one needs pypdf. {INSTALL}")
    answer, _ = _ask_worker(file, path, {"kind": "pdf", **page._asdict()})
    return safe_text(answer["text"])


def _ask_worker(file: BinaryIO, path: str, job: dict[str, Any]) -> tuple[dict[str, str], bytes]:
    deadline = time.monotonic() + WORK_MAX_S
    while not _WORKERS.acquire(timeout=POLL_S):
        _stop_if_cancelled()
        if time.monotonic() > deadline:
            raise ToolError(f"Cannot read {path} now, since others are being read. Try again.")
    try:
        output = _run_worker(file, job | {"max_s": WORK_MAX_S, "memory_bytes": WORKER_MAX_BYTES})
    finally:
        _WORKERS.release()
    if output is None:
        cure = "Try other pages, with offset and limit." if job["kind"] == "pdf" else "Use a smaller copy."
        raise ToolError(f"Cannot read {path}: it takes too much time or memory. {cure}")
    line, _, data = output.partition(b"\n")
    answer: dict[str, str] = json.loads(line)
    if "error" in answer:
        raise ToolError(f"Cannot read {path}: {answer['error']}")
    return answer, data


def _run_worker(file: BinaryIO, job: dict[str, Any]) -> bytes | None:
    """Returns None if it did not finish."""
    # It parses what strangers may have written, so it gets none of our secrets.
    env = {
        name: value for name, value in os.environ.items() if name.startswith(("PYTHONHOME", "LD_", "DYLD_"))
    }
    env["PYTHONPATH"] = os.pathsep.join(filter(os.path.isabs, sys.path))
    command = [sys.executable, "-P", str(Path(__file__).with_name("media_worker.py")), json.dumps(job)]
    deadline = time.monotonic() + WORK_MAX_S
    try:
        worker = subprocess.Popen(
            command,
            stdin=file,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=env,
            start_new_session=True,
        )
    except OSError as error:
        raise ToolError(f"Cannot start the reader of images and PDFs: {error.strerror}. Try again.") from None
    with worker:
        try:
            while time.monotonic() < deadline:
                _stop_if_cancelled()
                with suppress(subprocess.TimeoutExpired):
                    output, _ = worker.communicate(timeout=POLL_S)
                    return output if worker.returncode == 0 else None
        finally:
            worker.kill()
    return None


def _stop_if_cancelled() -> None:
    with suppress(RuntimeError):  # A program may call `read` itself, outside any thread of Trio's.
        trio.from_thread.check_cancelled()
