"""What commands print: JSON for programs, and tables for people."""

import re
import shutil
import sys
import unicodedata
from collections.abc import Sequence

import click
import msgspec

# Text from a user or a model must not be able to steer the terminal.
_CONTROLS = {code: "\ufffd" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"} | {13: ""}


_DEL_AND_C1 = re.compile(rb"\x7f|\xc2[\x80-\x9f]")


def _remember_json_flag(context: click.Context, _: click.Parameter, as_json: bool) -> bool:
    context.meta["json"] = context.meta.get("json") or as_json
    return bool(context.meta["json"])


json_option = click.option(
    "--json", "as_json", is_flag=True, callback=_remember_json_flag, help="Print JSON."
)


def encode_json(value: object, indent: int = -1) -> bytes:
    """Encode as JSON, also escaping DEL and the C1 controls: JSON leaves those alone, but a terminal obeys them."""
    text = msgspec.json.format(msgspec.json.encode(value), indent=indent)
    return _DEL_AND_C1.sub(lambda match: b"\\u%04x" % match[0][-1], text)


def print_json(value: object) -> None:
    click.echo(encode_json(value, indent=2))


def plain(text: str) -> str:
    return text.translate(_CONTROLS)


def say(text: str = "") -> None:
    click.echo(plain(text))


def table(head: Sequence[str], rows: Sequence[Sequence[object]], *, cut: bool = True) -> None:
    """Print aligned columns. With `cut`, the last column is shortened to fit a terminal."""
    lines = [[" ".join(plain(str(cell)).split()) for cell in row] for row in (head, *rows)]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    room = max(20, shutil.get_terminal_size().columns - sum(widths[:-1]) - 2 * len(widths))
    for number, (*cells, last) in enumerate(lines):
        if cut and sys.stdout.isatty() and len(last) > room:
            last = last[: room - 1] + "…"
        padded = [cell + " " * (width - _width(cell)) for cell, width in zip(cells, widths, strict=False)]
        click.secho("  ".join([*padded, last]).rstrip(), bold=number == 0)


def _width(text: str) -> int:
    """The number of terminal cells that the text fills."""
    wide = sum(1 for char in text if unicodedata.east_asian_width(char) in "WF")
    combining = sum(1 for char in text if unicodedata.combining(char))
    return len(text) + wide - combining


def size(count: float) -> str:
    for unit in ("B", "KB", "MB", "GB"):
        if count < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} TB"
