"""Sets variables in the state folder's `.env`, and keeps its other lines."""

import io
import re
from collections.abc import Mapping
from pathlib import Path

from dotenv.parser import parse_stream

import actors
from gateway.config.editing import locked, replace_file
from gateway.files import read_private


def set_variables(state_dir: Path, variables: Mapping[str, str]) -> list[str]:
    """Return the names whose value has changed. A kill leaves the old file or the new one."""
    file = state_dir / ".env"
    if not variables:
        return []
    with locked(state_dir):
        try:
            text = read_private(file).decode("utf-8-sig")
        except UnicodeError:
            raise actors.Refused(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
        entries = list(parse_stream(io.StringIO(text, newline="")))
        old = {entry.key: entry.value for entry in entries}
        changed = {name: value for name, value in variables.items() if old.get(name) != value}
        if not changed:
            return []
        line_end, text = "\r\n" if "\r\n" in text else "\n", ""
        for entry in entries:
            written = entry.original.string
            if entry.key is not None and entry.key in changed:
                # What stands before the name is blank lines, and perhaps `export`.
                before = written[: written.index(entry.key)].removesuffix("'")
                written = before + _line(entry.key, changed[entry.key]) + line_end
            text += written
        if text and not text.endswith("\n"):
            text += line_end
        text += "".join(_line(name, value) + line_end for name, value in changed.items() if name not in old)
        replace_file(file, text.encode(), state_dir)
    return list(changed)


def _line(name: str, value: str) -> str:
    if re.fullmatch(r"[\w:./+=@-]*", value):
        return f"{name}={value}"
    escaped = value.replace("\\", "\\\\").replace("'", "\\'")
    return f"{name}='{escaped}'"
