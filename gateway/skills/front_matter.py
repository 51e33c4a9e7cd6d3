"""What a `SKILL.md` says about itself.

Published front matter is often not valid YAML, most of all for a colon in the description. So if the whole fails, each
key is read alone, and failing that as plain text. One bad key then costs none of the others.
"""

import re
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec
import pyjson5

import actors

YAML_MAX_CHARS = 16_000
NAME_MAX_CHARS = 100
DESCRIPTION_MAX_CHARS = 2000
LIST_MAX_ITEMS = 100

_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^---[ \t]*$", re.MULTILINE)
_KEY = re.compile(r"^([\w-]+)[ \t]*:", re.MULTILINE)
_TEXT_KEYS = (
    "name",
    "description",
    "user-invocable",
    "disable-model-invocation",
    "command-dispatch",
    "command-tool",
)
_PLATFORMS = {"macos": "darwin", "windows": "win32"}


class BadSkill(Exception):
    """Its message names the cause and the cure."""


class Requirements(msgspec.Struct, frozen=True, rename="camel"):
    bins: tuple[str, ...] = ()
    any_bins: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    config: tuple[str, ...] = ()
    os: tuple[str, ...] = ()


class FrontMatter(msgspec.Struct, frozen=True):
    name: str = ""
    description: str = ""
    user_invocable: bool = True
    model_invocable: bool = True
    tool: str = ""
    requires: Requirements = Requirements()
    always: bool = False
    primary_env: str = ""
    key: str = ""
    emoji: str = ""
    bad_metadata: bool = False


def parse(text: str) -> tuple[FrontMatter, str]:
    """The front matter and the instructions below it. Raises `BadSkill`."""
    if not (opening := _OPENING.match(text)):
        raise BadSkill(
            "It has no front matter. Begin it with a name and a description, between lines of ---."
        )
    if not (closing := _CLOSING.search(text, opening.end())):
        raise BadSkill("Its front matter has no end. Close it with a line of ---.")
    front = _front_matter(text[opening.end() : closing.start()])
    if not front.description:
        raise BadSkill("It has no description. Add `description:` to its front matter.")
    return front, text[closing.end() :].strip()


@lru_cache(1024)
def _front_matter(block: str) -> FrontMatter:
    """Cached, since a change to one skill has its whole folder read again, and PyYAML takes milliseconds a file."""
    written = _by_key(textwrap.dedent(block))
    values = _yaml(block)
    if values is None:
        alone = {key: _yaml(f"{key}:{written[key]}") for key in (*_TEXT_KEYS, "metadata") if key in written}
        values = {key: found.get(key) for key, found in alone.items() if found}
    text = {key: _text(values.get(key), written.get(key, "")) for key in _TEXT_KEYS}
    metadata = _metadata(values.get("metadata"), written.get("metadata", "").strip())
    gates = _mapping(_mapping(metadata).get("openclaw", _mapping(metadata).get("clawdbot")))
    requires = _mapping(gates.get("requires"))
    return FrontMatter(
        name=_line(text["name"]),
        description=_line(text["description"], DESCRIPTION_MAX_CHARS),
        user_invocable=_flag(text["user-invocable"], True),
        model_invocable=not _flag(text["disable-model-invocation"], False),
        tool=_line(text["command-tool"]) if _line(text["command-dispatch"]).lower() == "tool" else "",
        requires=Requirements(
            bins=_names(requires.get("bins")),
            any_bins=_names(requires.get("anyBins")),
            env=_names(requires.get("env")),
            config=_names(requires.get("config")),
            os=tuple(_PLATFORMS.get(name.lower(), name.lower()) for name in _names(gates.get("os"))),
        ),
        always=_flag(gates.get("always"), False),
        primary_env=_line(gates.get("primaryEnv")),
        key=_line(gates.get("skillKey")),
        emoji=_line(gates.get("emoji")),
        bad_metadata=metadata is None and bool(written.get("metadata", "").strip()),
    )


def _by_key(block: str) -> dict[str, str]:
    """All that is written after each key, up to the next."""
    _, *parts = _KEY.split(block)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _yaml(text: str) -> dict[str, Any] | None:
    """`BaseLoader` builds only text, lists and mappings, so `name: no` stays a name and no tag does anything.

    It merges nothing, and an alias is a shared reference. An alias bomb is thus harmless while nobody walks the result.
    """
    import yaml

    if len(text) <= YAML_MAX_CHARS:
        with suppress(yaml.YAMLError, RecursionError, ValueError, OverflowError):
            found = yaml.load(text, yaml.BaseLoader)
            return found if isinstance(found, dict) else None
    return None


def _text(value: object, written: str) -> str:
    if isinstance(value, str):
        return value
    text = re.sub(r"^[>|][+-]?[ \t]*\n", "", written.strip()).strip()
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
    return text[1:-1] if is_quoted else text


def _metadata(value: object, written: str) -> dict[str, Any] | None:
    """JSON5 is tried first, since YAML takes `{a:1}` or a `//` comment without complaint, and for something else."""
    for text in (written, value):
        if isinstance(text, str):
            with suppress(pyjson5.Json5Exception, ValueError, OverflowError):
                if isinstance(found := pyjson5.decode(text, some=True), dict):
                    return found
    return value if isinstance(value, dict) else None


def _mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


def _line(value: object, limit: int = NAME_MAX_CHARS) -> str:
    return actors.one_line(actors.safe_text(value[: 4 * limit]), limit) if isinstance(value, str) else ""


def _names(value: object) -> tuple[str, ...]:
    items = value.split(",") if isinstance(value, str) else value if isinstance(value, list) else []
    names = (_line(item) for item in items[:LIST_MAX_ITEMS])
    return tuple(name for name in names if name not in ("", "null", "~"))


def _flag(value: object, default: bool) -> bool:
    word = str(value).strip().lower() if isinstance(value, str | bool) else ""
    return word in ("true", "yes", "on", "1") or (default and word not in ("false", "no", "off", "0"))
