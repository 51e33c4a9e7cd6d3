"""Durations and sizes, as OpenClaw's config writes them."""

import re
from typing import Annotated

from msgspec import Meta

_NUMBER = r"(?:[0-9]{1,15}(?:\.[0-9]+)?)"
_MS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_WEEK_MS = 7 * _MS["d"]
_UNIT = r"(?:ms|milliseconds?|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:eeks?)?)"

Duration = (
    Annotated[
        str,
        Meta(
            pattern=rf"(?i)^\s*(?:{_NUMBER}\s*|(?:{_NUMBER} ?{_UNIT}\s*)+)$",
            description='a duration such as "30d" or "1d12h" (units: ms, s, m, h, d)',
        ),
    ]
    | Annotated[float, Meta(ge=0, le=1e15)]
)
Size = (
    Annotated[
        str,
        Meta(
            pattern=rf"(?i)^\s*{_NUMBER}\s*(?:[kmgt]ib|[kmgt]?b?)\s*$",
            description='a size such as "500mb" or "10gb"',
        ),
    ]
    | Annotated[float, Meta(ge=0, le=1e18)]
)


def duration_ms(value: str | float, bare_unit: str) -> int:
    if not isinstance(value, str):
        return round(value * _MS[bare_unit])
    parts = re.findall(rf"({_NUMBER}) ?(ms|mil|[smhdw]|)", value.lower())
    sizes = _MS | {"mil": 1, "w": _WEEK_MS, "": _MS[bare_unit]}
    return round(sum(float(number) * sizes[unit] for number, unit in parts))


def duration_text(ms: int) -> str:
    text = ""
    for unit, size in reversed(_MS.items()):
        count, ms = divmod(ms, size)
        if count:
            text += f"{count}{unit}"
    return text


def size_bytes(value: str | float) -> int:
    if not isinstance(value, str):
        return round(value)
    number, unit = re.findall(rf"({_NUMBER})\s*([kmgt]?)", value.lower())[0]
    power = " kmgt".index(unit or " ")
    return round(float(number) * (1 << (10 * power)))
