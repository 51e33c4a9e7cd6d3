"""Checks on what a host is set up with, so that a mistake is refused at the start and costs no message."""

import math
from collections.abc import Sequence
from typing import get_args

from actors.model.channel import Channel
from actors.model.dates import local_time
from actors.model.inputs import QueueMode
from actors.model.rich_channel import PreviewMode, ReplyToMode, RichChannel
from actors.model.session import DropPolicy
from actors.model.specs import AgentSpec, SessionPolicy
from actors.model.spending import COST_MAX, Price, UsageFooter
from actors.model.text import safe_text
from actors.model.thinking import THINKING_LEVELS, ReasoningLevel


def check_host(policy: SessionPolicy | None, channels: Sequence[Channel]) -> None:
    """Raises `ValueError`."""
    if policy is not None:
        queue = policy.queue
        for mode in (queue.mode, *queue.by_channel.values()):
            _require(
                mode in get_args(QueueMode),
                "A mode of QueuePolicy",
                f"one of {', '.join(get_args(QueueMode))}",
            )
        _require(
            queue.drop in get_args(DropPolicy),
            "QueuePolicy.drop",
            f"one of {', '.join(get_args(DropPolicy))}",
        )
        for footer in policy.usage_footer.values():
            choices = get_args(UsageFooter)
            _require(
                footer in choices, "A value of SessionPolicy.usage_footer", f"one of {', '.join(choices)}"
            )
    for channel in channels:
        owner = type(channel).__name__
        _require(_is_name(getattr(channel, "name", None)), f"{owner}.name", "text")
        _require(_is_count(channel.max_chars), f"{owner}.max_chars", "a whole number above 0")
        if isinstance(channel, RichChannel):
            _check_rich_channel(channel)


def _check_rich_channel(channel: RichChannel) -> None:
    kind = channel.__class__
    for name, choices in (("reply_to_mode", get_args(ReplyToMode)), ("preview", get_args(PreviewMode))):
        _require(getattr(channel, name) in choices, f"{kind.__name__}.{name}", f"one of {', '.join(choices)}")
    gap_s = channel.edit_gap_s
    _require(
        isinstance(gap_s, int | float) and 0 <= gap_s <= 60, f"{kind.__name__}.edit_gap_s", "0 to 60 seconds"
    )
    can_edit = kind.edit is not RichChannel.edit and kind.delete is not RichChannel.delete
    _require(
        can_edit or channel.preview == "off",
        f"{kind.__name__}.preview",
        '"off", unless it has edit and delete',
    )


def check_room(max_turns: int, max_waiting: int) -> None:
    """Raises `ValueError`."""
    _require(_is_count(max_turns), "max_turns", "a whole number above 0")
    _require(_is_count(max_waiting) or max_waiting == 0, "max_waiting", "a whole number, or 0")


def check_agent(spec: AgentSpec) -> None:
    """Raises `ValueError`."""
    wait_s = spec.limits.outage_wait_s
    _require(
        isinstance(wait_s, int | float) and wait_s >= 0, "Limits.outage_wait_s", "a number of seconds, or 0"
    )
    levels = f"None or one of {', '.join(THINKING_LEVELS)}"
    _require(spec.thinking in (None, *THINKING_LEVELS), "AgentSpec.thinking", levels)
    for level in spec.thinking_by_model.values():
        _require(level in (None, *THINKING_LEVELS), "A level of AgentSpec.thinking_by_model", levels)
    _require(spec.reasoning in get_args(ReasoningLevel), "AgentSpec.reasoning", "off, on or stream")
    for name in ("session_cost_per_day", "agent_cost_per_day"):
        limit = getattr(spec.limits, name)
        _require(
            limit is None or _is_amount(limit, math.inf), f"Limits.{name}", "a number of dollars, or None"
        )
    for model, price in spec.prices.items():
        _require(_is_price(price), f"AgentSpec.prices[{model!r}]", "a Price, with rates of 0 or more")
    if spec.prompt is not None:
        for name in ("file_max_chars", "total_max_chars"):
            _require(_is_count(getattr(spec.prompt, name)), f"PromptPolicy.{name}", "a whole number above 0")
    _require(_is_count(spec.media.image_max_px), "MediaPolicy.image_max_px", "a whole number above 0")
    for most in (spec.media.max_bytes, *spec.media.max_bytes_by_channel.values()):
        _require(most is None or _is_count(most), "A limit of MediaPolicy", "a whole number above 0, or None")
    _require(_is_zone(spec.timezone), "AgentSpec.timezone", 'None or an IANA name, such as "Europe/Berlin"')
    for backend in spec.all_backends():
        owner = type(backend).__name__
        _require(_is_name(backend.name), f"{owner}.name", "text")
        _require(backend.context_window > 0, f"{owner}.context_window", "above 0")


def _is_amount(value: object, most: float) -> bool:
    return isinstance(value, int | float) and 0 <= value <= most


def _is_price(price: object) -> bool:
    if not isinstance(price, Price) or not isinstance(price.tiers, list | tuple):
        return False
    for tier in price.tiers:
        is_pair = isinstance(tier, list | tuple) and len(tier) == 2
        if not (is_pair and _is_amount(tier[0], math.inf) and _is_price(tier[1])):
            return False
    rates = (price.input, price.output, price.cached, price.cache_written)
    return all(rate is None or _is_amount(rate, COST_MAX) for rate in rates)


def _is_zone(name: str | None) -> bool:
    try:
        local_time(0, name)
    except (KeyError, OSError, TypeError, ValueError):
        return False
    return True


def _is_name(value: object) -> bool:
    return isinstance(value, str) and safe_text(value) == value


def _is_count(value: object) -> bool:
    return isinstance(value, int) and value > 0


def _require(holds: bool, what: str, wanted: str) -> None:
    if not holds:
        raise ValueError(f"{what} must be {wanted}.")
