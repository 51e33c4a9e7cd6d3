"""What each family of models takes over the Messages API. Pure.

A model that the table has wrong costs one refused request: `culprits` reads the refusal, and `corrected` applies it.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from actors.backends.negotiation import is_about_history, level_token
from actors.model.backend import Thinking
from actors.model.value import Value

BUDGET_MIN = 1024

# Tokens for thinking, which counts against max_tokens. A model that takes a budget is given this as its budget.
_ROOM: dict[Thinking, int] = {
    "minimal": BUDGET_MIN,
    "low": 4096,
    "medium": 8192,
    "adaptive": 16_000,
    "high": 16_000,
    "xhigh": 32_000,
    "max": 48_000,
}
_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_ON_TYPES, _OFF_TYPES = ("adaptive", "enabled"), ("disabled", "between_tools")

_SAMPLING, _DISPLAY = "sampling parameters", "thinking.display"
_OUTPUT_ABOVE, _IMAGES_ABOVE = "max_tokens above ", "image bytes above "

_OUTPUT_LIMIT = re.compile(r"max_tokens: \d+ > (\d{1,9})")
_IMAGE_LIMIT = re.compile(r"image exceeds .{0,60}> (\d{1,12}) bytes")
_ABOUT_SAMPLING = re.compile(r"temperature|top_p|top_k")
_ABOUT_THINKING_TYPE = re.compile(
    r"thinking\.type|thinking: |(adaptive|support) thinking|thinking.{0,30}(not supported|be disabled)"
)


class Family(Value, frozen=True):
    window: int = 200_000
    refuses: tuple[str, ...] = ()
    """Values of `thinking.type`."""
    efforts: tuple[str, ...] = ()
    thinks_by_default: bool = False
    hides_thinking: bool = False
    """It sends the words of its thinking only when asked."""
    takes_sampling: bool = True
    is_claude: bool = True
    output_max: int | None = None
    image_max_bytes: int | None = None

    @property
    def room_by_default(self) -> int:
        return _ROOM["adaptive"] if self.thinks_by_default else 0


_BUDGETED = Family(refuses=("adaptive", "between_tools"))
_ADAPTIVE = Family(
    1_000_000, ("enabled", "between_tools"), _EFFORTS, hides_thinking=True, takes_sampling=False
)
_THINKER = replace(_ADAPTIVE, thinks_by_default=True)
_END = r"(?![-.]\d\d?\b)"

# The first pattern that is found in the model's id. Other hosts put a prefix before it, or write 4.6 for 4-6.
_FAMILIES = {
    r"claude-3[-.]7": _BUDGETED,
    r"claude-3": Family(refuses=_ON_TYPES + _OFF_TYPES),
    r"claude-\w+-4[-.]6\b": Family(1_000_000, ("between_tools",), ("low", "medium", "high", "max")),
    r"claude-\w+-4[-.][7-9]\b": _ADAPTIVE,
    r"claude-\w+-4\b": _BUDGETED,
    rf"claude-(opus|sonnet)-5\b{_END}|claude-haiku-5": _THINKER,
    r"claude-sonnet-5[-.]5\b": replace(_THINKER, refuses=("enabled", "disabled")),
    r"claude-(fable|mythos|\w+-([5-9]|\d\d)\b)": replace(_THINKER, refuses=("enabled", *_OFF_TYPES)),
    r"minimax-m2": replace(_BUDGETED, window=204_800, is_claude=False),
    # It gives an empty reply when thinking is disabled.
    r"minimax-m[3-9]": Family(1_000_000, ("enabled", *_OFF_TYPES), thinks_by_default=True, is_claude=False),
}


def family_of(model: str) -> Family:
    found = (family for pattern, family in _FAMILIES.items() if re.search(pattern, model, re.IGNORECASE))
    return next(found, Family(efforts=_EFFORTS, is_claude="claude" in model.lower()))


def thinking_fields(family: Family, level: Thinking) -> tuple[dict[str, Any], int]:
    """The fields of a request that come nearest to `level`, and the tokens to allow for the thinking."""
    if level == "off":
        if not family.thinks_by_default:
            # Another maker's model may think unasked. A Claude is sent what it is sent with no level, for its cache.
            unknown = not family.is_claude and "disabled" not in family.refuses
            return {"thinking": {"type": "disabled"}} if unknown else {}, 0
        if kinds := [kind for kind in _OFF_TYPES if kind not in family.refuses]:
            return {"thinking": {"type": kinds[0]}}, 0
        level = "low"
    room = _ROOM[level]
    if "adaptive" not in family.refuses:
        shown = {"display": "summarized"} if family.hides_thinking else {}
        fields: dict[str, Any] = {"thinking": {"type": "adaptive", **shown}}
        if level != "adaptive" and family.efforts:
            at_most = _EFFORTS[: _EFFORTS.index("low" if level == "minimal" else level) + 1]
            if taken := [effort for effort in at_most if effort in family.efforts]:
                fields["output_config"] = {"effort": taken[-1]}
        return fields, room
    if "enabled" not in family.refuses:
        return {"thinking": {"type": "enabled", "budget_tokens": room}}, room
    return {}, family.room_by_default


def culprits(complaint: str, body: Mapping[str, Any]) -> Iterator[str]:
    """What in `body` the complaint refuses."""
    if limit := _IMAGE_LIMIT.search(complaint):
        yield _IMAGES_ABOVE + limit[1]
    elif limit := _OUTPUT_LIMIT.search(complaint):
        yield _OUTPUT_ABOVE + limit[1]
    elif _ABOUT_SAMPLING.search(complaint) and any(map(_ABOUT_SAMPLING.fullmatch, body)):
        yield _SAMPLING
    elif not is_about_history(complaint):
        match body:
            case {"thinking": {"display": _}} if "display" in complaint:
                yield _DISPLAY
            case {"thinking": {"type": str(kind)}} if _ABOUT_THINKING_TYPE.search(complaint):
                yield f"thinking.type {kind}"
            case {"output_config": {"effort": effort}} if re.search("effort|output_config: ", complaint):
                yield level_token(effort)


def corrected(family: Family, refused: Collection[str]) -> Family:
    """`family`, less what `culprits` has found."""
    kinds = (kind for kind in _ON_TYPES + _OFF_TYPES if f"thinking.type {kind}" in refused)
    return replace(
        family,
        refuses=(*family.refuses, *kinds),
        efforts=tuple(effort for effort in family.efforts if level_token(effort) not in refused),
        hides_thinking=family.hides_thinking and _DISPLAY not in refused,
        takes_sampling=family.takes_sampling and _SAMPLING not in refused,
        output_max=_lowest(_OUTPUT_ABOVE, refused),
        image_max_bytes=_lowest(_IMAGES_ABOVE, refused),
    )


def _lowest(limit: str, refused: Collection[str]) -> int | None:
    return min((int(one.removeprefix(limit)) for one in refused if one.startswith(limit)), default=None)
