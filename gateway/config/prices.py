"""The models' prices, and the usage footer. A mistake in either is a warning: it is no reason to stop serving."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

import actors
from gateway.config import schema
from gateway.config.problems import Findings

Rate = Annotated[float, Meta(ge=0, le=1e6)]
Tokens = Annotated[float, Meta(ge=0)]
Footer = Literal["off", "tokens", "full"]


class _Rates(msgspec.Struct, rename="camel", forbid_unknown_fields=True, kw_only=True):
    input: Rate | None = None
    output: Rate | None = None
    cache_read: Rate | None = None
    cache_write: Rate | None = None

    def price(self, tiers: tuple[tuple[int, actors.Price], ...] = ()) -> actors.Price:
        return actors.Price(self.input, self.output, self.cache_read, self.cache_write, tiers)


class _Tier(_Rates, kw_only=True):
    range: Annotated[list[Tokens], Meta(min_length=1, max_length=2)]


class _Cost(_Rates, kw_only=True):
    tiered_pricing: list[_Tier] = []


def prices(config: schema.Config, findings: Findings) -> dict[str, actors.Price]:
    """By `provider/model`. A tier lasts until the next begins."""
    found = {}
    for name, provider in config.models.providers.items():
        for index, model in enumerate(provider.models):
            try:
                cost = msgspec.convert(model.cost, _Cost | None)
            except msgspec.ValidationError as error:
                findings.warn(
                    f"models.providers.{name}.models.{index}.cost",
                    f"Ignored: {actors.one_line(str(error), 200)}. Give input, output, cacheRead and cacheWrite "
                    "in US dollars for a million tokens.",
                )
                continue
            if cost is not None:
                tiers = tuple((int(min(tier.range[0], 1e15)), tier.price()) for tier in cost.tiered_pricing)
                found[f"{name}/{model.id}"] = cost.price(tiers)
    return found


def usage_footer(config: schema.Config, findings: Findings) -> dict[str, Footer]:
    written = config.messages.response_usage
    if written is None:
        return {}
    try:
        modes = msgspec.convert(
            written if isinstance(written, dict) else {"default": written},
            dict[str, Literal["off", "on", "tokens", "full"]],
        )
    except msgspec.ValidationError:
        findings.warn(
            "messages.responseUsage", 'Ignored. Use "off", "tokens" or "full", or one for each channel.'
        )
        return {}
    return {channel.lower(): "tokens" if mode == "on" else mode for channel, mode in modes.items()}
