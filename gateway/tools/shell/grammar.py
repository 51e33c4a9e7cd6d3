"""The small part of the shell's language in which a command can be judged without running it.

A plain command is literal words, joined by `|`, `&&`, `||` or `;`, perhaps with redirections. It has no variable,
substitution, glob, assignment, comment, escape or second line. No shell ever sees the text of a command that an
allowlist has let pass: it gets what was parsed, quoted afresh, with each program's full path.
"""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

PLAIN_MAX_CHARS = 8192

_WORD = r"""(?:[\w@%+=:,./^-]|(?<=\w)~|'[^']*+'|"[^"$`\\]*+")++"""
_TOKEN = re.compile(
    rf"(?:(?P<join>&&|\|\||[|;])|(?P<merge>2>&1|1?>&2)(?![^ |;&])|(?P<arrow>[12]?>>?|<) *(?P<file>{_WORD})"
    rf"|(?P<word>{_WORD})(?![<>])) *"
)
_ASSIGNMENT = re.compile(r"\w+\+?=")


@dataclass
class Step:
    """One program's part of a command. `after` is the operator before it."""

    after: str = ""
    words: list[str] = field(default_factory=list)
    redirections: list[str] = field(default_factory=list)


def parse(command: str) -> list[Step] | None:
    """None if the command is not plain."""
    text, steps, at = command.strip(" \n"), [Step()], 0
    if len(text) > PLAIN_MAX_CHARS or not text.isprintable():
        return None
    while at < len(text):
        if (token := _TOKEN.match(text, at)) is None:
            return None
        at, step = token.end(), steps[-1]
        if token["join"]:
            steps.append(Step(token["join"]))
        elif token["merge"]:
            step.redirections.append(token["merge"])
        elif token["arrow"]:
            step.redirections.append(token["arrow"] + shlex.quote(_unquoted(token["file"])))
        elif not step.words and _ASSIGNMENT.match(token["word"]):
            return None
        else:
            step.words.append(_unquoted(token["word"]))
    return steps if all(step.words for step in steps) else None


def script(steps: Sequence[Step], programs: Sequence[Path]) -> str:
    parts = []
    for step, program in zip(steps, programs, strict=True):
        parts += [step.after, shlex.join([str(program), *step.words[1:]]), *step.redirections]
    return " ".join(parts).strip()


def _unquoted(word: str) -> str:
    return re.sub(r"""'([^']*)'|"([^"]*)\"""", lambda quoted: quoted[1] or quoted[2] or "", word)
