"""The prices that come with the `genai-prices` package. Nothing is downloaded: newer prices come with an upgrade.

Loading it takes half a second and 20 MB, so that is done in a thread, at the first call to a model that it may know.
"""

import logging
from datetime import UTC, datetime
from typing import Any

import trio

from actors.model.spending import Price

_SAME_NAME = """anthropic azure baseten cerebras cohere deepseek fireworks google groq minimax mistral moonshotai novita
    openai openrouter ovhcloud together x-ai zai zhipuai"""
PROVIDERS = {name: name for name in _SAME_NAME.split()} | {
    "amazon-bedrock": "aws",
    "bedrock": "aws",
    "google-gla": "google",
    "google-vertex": "google",
    "moonshot": "moonshotai",
    "xai": "x-ai",
}
"""The library's name for each provider. It would guess at others, and take `my-openai-server` for OpenAI."""

_RATES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")
_OTHER_FEES = ("requests_kcount", "output_reasoning_mtok")
"""A `Price` cannot hold these, so a model that has one is unknown, and not too cheap."""
MODELS_MAX = 10_000

log = logging.getLogger("trioclaw")


class PriceLibrary:
    """With `inline`, it uses no thread."""

    def __init__(self, inline: bool) -> None:
        self._inline, self._loading = inline, trio.Lock()
        self._models: dict[str, _Listing | None] = {}

    async def price(self, name: str, now: int) -> Price | None:
        """The price at that time of `provider/model`. Only the first call for a model passes a checkpoint."""
        if name not in self._models:
            provider, _, model = name.lower().partition("/")
            if provider not in PROVIDERS or model in ("", "default") or len(self._models) >= MODELS_MAX:
                return None
            async with self._loading:
                if name not in self._models:
                    self._models[name] = await self._find(PROVIDERS[provider], model)
        listing = self._models[name]
        return None if listing is None else listing.at(now)

    async def _find(self, provider: str, model: str) -> "_Listing | None":
        if self._inline:
            return _find(provider, model)
        return await trio.to_thread.run_sync(_find, provider, model, abandon_on_cancel=True)


class _Listing:
    """A model's prices, some of which hold only from a date or at some hours."""

    def __init__(self, model: Any) -> None:
        self._model = model
        choices = [one.prices for one in model.prices] if isinstance(model.prices, list) else [model.prices]
        self._prices = {id(choice): _as_price(choice) for choice in choices}
        self.at(0)  # Should the library's interface have changed, it fails here, and not in a turn.

    def at(self, now: int) -> Price | None:
        return self._prices.get(id(self._model.get_prices(datetime.fromtimestamp(now / 1000, UTC))))


def _find(provider: str, model: str) -> _Listing | None:
    try:
        from genai_prices.data_snapshot import get_snapshot

        return _Listing(get_snapshot().find_provider_model(model, None, provider, None)[1])
    except LookupError:
        return None
    except Exception as error:  # noqa: BLE001 - a turn goes on without its price
        log.warning(
            "Cannot look up the price of %s/%s: %s. Run: pip install --upgrade genai-prices",
            provider,
            model,
            type(error).__name__,
        )
        return None


def _as_price(listed: Any) -> Price | None:
    written = {name: rate for name, rate in vars(listed).items() if rate is not None}
    if not written:  # That is how the library writes that a model is free.
        return Price(0, 0)
    if "input_mtok" not in written or any(fee in written for fee in _OTHER_FEES):
        return None
    rates = [written.get(name) for name in _RATES]
    # The library's tier begins above its `start`.
    starts = sorted({tier.start + 1 for rate in rates for tier in getattr(rate, "tiers", ())})

    def at(tokens: int, tiers: tuple[tuple[int, Price], ...] = ()) -> Price:
        input, output, cached, cache_written = (_rate_at(rate, tokens) for rate in rates)
        return Price(input, output, cached, cache_written, tiers)

    return at(0, tuple((start, at(start)) for start in starts))


def _rate_at(rate: Any, tokens: int) -> float | None:
    if hasattr(rate, "tiers"):
        rate = next((tier.price for tier in reversed(rate.tiers) if tokens > tier.start), rate.base)
    return None if rate is None else float(rate)
