"""The `{{...}}` of a webhook's mapping. Pure.

A template is read once, from left to right. What is put in its gaps is never read again, so a payload stays text.
"""

import re
from collections.abc import Mapping

import msgspec

_GAP = re.compile(r"\{\{([^{}]+)\}\}")
_STEP = re.compile(r"\[([0-9]{1,9})\]|([^.\[\]]+)")


class Sources(msgspec.Struct, frozen=True):
    """The names of the `headers` are in lower case."""

    payload: object
    headers: Mapping[str, str]
    query: Mapping[str, str]
    path: str
    now: str


def has_gaps(template: str) -> bool:
    return bool(_GAP.search(template))


def render(template: str, sources: Sources) -> str:
    """What is missing or null comes out empty, and what is not text as JSON."""

    def filling(gap: re.Match[str]) -> str:
        value = _value(gap[1].strip(), sources)
        if value is None:
            return ""
        return value if isinstance(value, str) else msgspec.json.encode(value).decode()

    return _GAP.sub(filling, template)


def _value(name: str, sources: Sources) -> object:
    if name in ("path", "now"):
        return sources.path if name == "path" else sources.now
    source, _, rest = name.partition(".")
    if source == "headers" and rest:
        return sources.headers.get(rest.lower())
    if source == "query" and rest:
        return sources.query.get(rest)
    steps = [index or key for index, key in _STEP.findall(name)]
    value = sources.payload
    for step in steps[1:] if steps[:1] == ["payload"] else steps:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and re.fullmatch("[0-9]{1,9}", step) and int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return value
