"""Text made safe to store and send, and cut to size."""

import re
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

# An escaped backslash and a whole pair are matched too, so that only a lone half reaches the group.
_SURROGATE_ESCAPE = re.compile(
    r"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE
)


_OBJECT = msgspec.json.Decoder(dict[str, Any])


def safe_text(text: str) -> str:
    """Replace each NUL and lone surrogate with U+FFFD. SQLite, UTF-8 and providers all refuse them."""
    if not text.isascii():
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text.replace("\0", "\ufffd")


def decode_json(data: str | bytes, decoder: msgspec.json.Decoder[T]) -> T:
    """Decode JSON that may hold a lone surrogate escape, as JavaScript writes for half an emoji."""
    try:
        return decoder.decode(data)
    except msgspec.ValidationError:
        raise
    except (msgspec.DecodeError, UnicodeError):
        text = data if isinstance(data, str) else data.decode(errors="replace")
        return decoder.decode(_SURROGATE_ESCAPE.sub(lambda m: r"\ufffd" if m[1] else m[0], safe_text(text)))


def arguments_object(arguments: str) -> dict[str, Any]:
    """A call's arguments, or none if the model wrote bad JSON: a provider would refuse that in the history."""
    with suppress(msgspec.DecodeError, RecursionError):
        return _OBJECT.decode(arguments)
    return {}


def one_line(text: str, limit: int) -> str:
    """The start of `text` on one line of at most `limit` characters."""
    line = " ".join(text[: limit * 4].split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def as_label(name: str) -> str:
    """A name that others chose, on one line. It has no brackets, so it cannot close its label and fake another."""
    return one_line(safe_text(name), 160).replace("[", "(").replace("]", ")") if name else ""


def cut_middle(text: str, limit: int) -> str:
    """`text` with its middle left out, and marked so, if it is longer than `limit` characters."""
    if len(text) <= limit:
        return text
    half = max(limit // 2, 1)
    return f"{text[:half]}\n[… {len(text) - 2 * half} characters left out …]\n{text[-half:]}"


def estimate_tokens(text: str) -> int:
    """A tokenizer-free guess: four characters a token in ASCII, three bytes a token otherwise."""
    return (len(text) + 3) // 4 if text.isascii() else len(text.encode()) // 3


def split(text: str, max_chars: int) -> tuple[str, ...]:
    """Parts that fit, cut at a paragraph, a line or a word if there is one in the second half."""
    parts, start = [], 0
    while start < len(text):
        piece = (
            text[start : start + max_chars].encode("utf-16-le")[: 2 * max_chars].decode("utf-16-le", "ignore")
        )
        if start + len(piece) < len(text):
            cuts = ((piece.rfind(mark, len(piece) // 2), len(mark)) for mark in ("\n\n", "\n", " "))
            piece = piece[: next((at + length for at, length in cuts if at > 0), len(piece))] or text[start]
        parts.append(piece.strip("\n").rstrip())
        start += len(piece)
    return tuple(part for part in parts if part)
