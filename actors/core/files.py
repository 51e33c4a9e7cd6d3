"""The names, kinds and paths of files, and the words in which a model is told of them."""

import hashlib
import mimetypes
import re
from collections.abc import Sequence

from msgspec.structs import replace

from actors.model.attachments import Attachment
from actors.model.text import safe_text
from actors.model.transcript import Entry

FOLDER = "/attachments"
"""Where tools find a session's files. It is on no disk."""
ID_CHARS = 12
NAME_MAX_BYTES = 150
MAX_BYTES = 100 << 20
"""No channel's limit counts beyond this, since a file is held in memory and committed whole."""
RECEIVED = "file"
"""The `stop` of the notice that says what became of one file of a message."""

_PATH = re.compile(rf"{FOLDER}/([0-9a-f]{{{ID_CHARS}}})/[^/]+")
_MEDIA_TYPE = re.compile(r"[a-z0-9][a-z0-9.+-]{0,40}/[a-z0-9][a-z0-9.+_-]{0,100}")
# Python's own table differs between versions and machines, and lacks some of what chats carry most.
_TYPES = {
    ".ogg": "audio/ogg",
    ".oga": "audio/ogg",
    ".opus": "audio/ogg",
    ".mp3": "audio/mpeg",
    ".m4a": "audio/mp4",
    ".wav": "audio/wav",
    ".flac": "audio/flac",
    ".jpg": "image/jpeg",
    ".webp": "image/webp",
    ".md": "text/markdown",
}
_UNKNOWN = "application/octet-stream"


def tidied(file: Attachment) -> Attachment:
    """With a name and a type that are safe in a path, a shell command, a header and a prompt."""
    media_type = file.media_type[:200].partition(";")[0].strip().lower()
    name = re.split(r"[/\\]", safe_text(file.name[-1000:]))[-1]
    name = re.sub(r"[^\w.+-]+", "_", name).lstrip("._-").rstrip("._")
    stem, dot, ending = name.rpartition(".")
    stem, ending = (stem, dot + ending) if dot and len(ending) <= 10 else (name, "")
    if not _MEDIA_TYPE.fullmatch(media_type) or media_type == _UNKNOWN:
        guessed = _TYPES.get(ending.lower()) or mimetypes.types_map.get(ending.lower())
        media_type = guessed or _UNKNOWN
    if not stem:
        stem, ending = file.kind, _ending_of(media_type)
    stem = stem.encode()[:NAME_MAX_BYTES].decode(errors="ignore")
    return replace(file, name=stem + ending, media_type=media_type, size=len(file.data) or max(file.size, 0))


def _ending_of(media_type: str) -> str:
    tables = (_TYPES, {} if media_type == _UNKNOWN else mimetypes.types_map)
    return next((ending for table in tables for ending, known in table.items() if known == media_type), "")


def as_blob(file: Attachment) -> Attachment:
    """As it is stored, with the digest of its data for a `ref`. It takes a while for a large file."""
    return replace(tidied(file), ref=hashlib.sha256(file.data).hexdigest(), size=len(file.data))


def described(files: Sequence[Attachment]) -> tuple[Attachment, ...]:
    """As a transcript holds them."""
    return tuple(replace(file, data=b"", ref="") for file in files)


def without_data(blobs: Sequence[Attachment]) -> tuple[Attachment, ...]:
    """As an outbox row holds them, and a reply that keeps them."""
    return tuple(replace(blob, data=b"") for blob in blobs)


def is_audio(file: Attachment) -> bool:
    return file.kind in ("voice", "audio") or file.media_type.startswith("audio/")


def path_of(blob: Attachment) -> str:
    return f"{FOLDER}/{blob.ref[:ID_CHARS]}/{blob.name}"


def id_in(path: str) -> str | None:
    """The start of the digest, if this is the path of a received file."""
    match = _PATH.fullmatch(path)
    return match[1] if match else None


def id_in_notice(notice: Entry) -> str | None:
    """The start of the digest of the file that a `RECEIVED` notice tells of. None if it could not be received."""
    match = None if notice.error else _PATH.search(notice.text)
    return match[1] if match else None


def in_words(size: int) -> str:
    if size < 10_000:
        return f"{size:,} bytes"
    return f"{size / 1024:.0f} KiB" if size < 1 << 20 else f"{size / (1 << 20):.3g} MiB"


def too_large(limit: int) -> str:
    return f"It is over the limit of {in_words(limit)}."


def with_received(entries: list[Entry], notices: Sequence[Entry]) -> list[Entry]:
    """Join to each message what became of its files. That is known only after the message has been entered."""
    if not any(entry.attachments for entry in entries):
        return entries
    received = [notice for notice in notices if notice.stop == RECEIVED]
    joined, until = [], dict[str, int]()  # A run's id may be used again, once its record has expired.
    for entry in reversed(entries):
        if entry.attachments and entry.role != "assistant":
            end, until[entry.run_id] = until.get(entry.run_id, 1 << 62), entry.seq
            own = [one for one in received if one.run_id == entry.run_id and entry.seq < one.seq < end]
            missing = [
                f"[The file {file.name} was attached, and has not been received]"
                for file in entry.attachments[len(own) :]
            ]
            text = "\n".join(filter(None, [entry.text, *(one.text for one in own), *missing]))
            images = entry.images + tuple(image for one in own for image in one.images)
            entry = replace(entry, text=text, images=images, attachments=())
        joined.append(entry)
    return joined[::-1]
