"""From a call's tokens and its model's price to what it cost."""

from actors.model.spending import COST_DIGITS, Price, Spending
from actors.model.transcript import Usage

PER = 1_000_000


def rates_at(price: Price, input_tokens: int) -> Price:
    """The price of a call of this size. A tier takes the rates that it leaves out from the base."""
    reached = [tier for tier in price.tiers if input_tokens >= tier[0]]
    return filled(max(reached, key=lambda tier: tier[0])[1], price) if reached else price


def filled(rates: Price, others: Price) -> Price:
    return Price(
        others.input if rates.input is None else rates.input,
        others.output if rates.output is None else rates.output,
        others.cached if rates.cached is None else rates.cached,
        others.cache_written if rates.cache_written is None else rates.cache_written,
    )


def is_whole(price: Price) -> bool:
    """Whether the library has nothing to add to it. A model that is said to be free has a free cache too."""
    rates = (price.input, price.output, price.cached, price.cache_written)
    return None not in rates or (price.input == price.output == 0)


def spending_of(usage: Usage, given: Price | None, listed: Price | None, *, estimated: bool) -> Spending:
    """A billed amount comes first, then the price that the host was `given`, then the one that the library lists."""
    cost, parts = usage.cost, (0.0, 0.0, 0.0, 0.0)
    if cost is None and (given or listed):
        rates = filled(rates_at(given or Price(), usage.input), rates_at(listed or Price(), usage.input))
        if rates.input is not None and rates.output is not None:
            rates = filled(rates, Price(cached=rates.input, cache_written=rates.input))
            parts = (
                max(0, usage.input - usage.cached - usage.cache_written) * (rates.input or 0) / PER,
                usage.output * (rates.output or 0) / PER,
                usage.cached * (rates.cached or 0) / PER,
                usage.cache_written * (rates.cache_written or 0) / PER,
            )
            cost = round(sum(parts), COST_DIGITS)
    return Spending(
        1,
        usage.input + usage.output,
        usage.input,
        usage.output,
        usage.cached,
        usage.cache_written,
        usage.reasoning,
        int(cost is None),
        int(estimated),
        cost or 0,
        *parts,
    )


def as_usage(spent: Spending) -> Usage:
    return Usage(spent.input, spent.output, spent.cached, spent.cache_written, spent.reasoning, spent.cost)
