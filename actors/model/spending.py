"""What model calls cost: prices, totals, and the reports made of them. Money is in US dollars, and days are UTC's."""

import datetime
import operator
from collections.abc import Sequence
from typing import Literal

from msgspec.structs import astuple

from actors.model.dates import DAY_MS
from actors.model.value import Value

EPOCH = datetime.date(1970, 1, 1)
COST_MAX = 1e6
"""No call costs more, and no million tokens do. A larger number is a mistake."""
COST_DIGITS = 12
"""Sums are rounded, so that eight calls of $0.10 reach a limit of $0.80."""

UsageFooter = Literal["off", "tokens", "full"]


class Price(Value, frozen=True):
    """US dollars for a million tokens of each kind. A rate that is None comes from the price library.

    Failing that, the cache's rates are that of `input`. Each of `tiers` is a number of input tokens, and the price of
    a whole call that has at least that many.
    """

    input: float | None = None
    output: float | None = None
    cached: float | None = None
    cache_written: float | None = None
    tiers: Sequence[tuple[int, "Price"]] = ()


class Spending(Value, frozen=True):
    """The sum of some model calls. Its kinds of tokens are those of `Usage`, and `tokens` is all of them.

    `known_cost` leaves out the `unpriced` calls. The four costs after it are its parts, except for amounts that a
    provider billed as a whole. The tokens of the `estimated` calls were not reported, and are judged from the text.
    """

    calls: int = 0
    tokens: int = 0
    input: int = 0
    output: int = 0
    cached: int = 0
    cache_written: int = 0
    reasoning: int = 0
    unpriced: int = 0
    estimated: int = 0
    known_cost: float = 0
    input_cost: float = 0
    output_cost: float = 0
    cached_cost: float = 0
    cache_written_cost: float = 0

    @property
    def cost(self) -> float | None:
        """What all of the calls cost, or None if that is not known of some."""
        return None if self.unpriced else round(self.known_cost, COST_DIGITS)

    @property
    def cost_text(self) -> str:
        """The cost for people: `$1.20`, `at least $1.20` or `unknown`."""
        if self.unpriced and not self.known_cost:
            return "unknown"
        return ("at least " if self.unpriced else "") + dollars(self.known_cost)

    def __add__(self, other: "Spending") -> "Spending":
        return Spending(*map(operator.add, astuple(self), astuple(other)))


class Charge(Value, frozen=True):
    """One call to `model`, to be counted."""

    model: str
    spending: Spending


class UsageRow(Value, frozen=True):
    """What an agent spent on one model in one day. `model` is empty for days from before models were told apart."""

    agent: str
    day: datetime.date
    model: str
    spending: Spending


class SessionUsage(Value, frozen=True):
    """What a session spent on each model, in all of its conversations."""

    agent: str
    key: str
    session_id: str
    label: str | None
    updated_at: int
    models: dict[str, Spending]
    title: str = ""

    @property
    def total(self) -> Spending:
        return sum(self.models.values(), Spending())


class UsageReport(Value, frozen=True):
    """`rows` hold all that was spent. `sessions` are the costliest of the `session_count` that spent any and remain."""

    rows: list[UsageRow] = []
    sessions: list[SessionUsage] = []
    session_count: int = 0

    @property
    def total(self) -> Spending:
        return sum((row.spending for row in self.rows), Spending())

    def by(self, field: Literal["agent", "day", "model"]) -> dict[str, Spending]:
        """The rows' totals for each value of `field`, in order. A day is written as `2027-01-15`."""
        totals: dict[str, Spending] = {}
        for row in self.rows:
            name = str(getattr(row, field))
            totals[name] = totals.get(name, Spending()) + row.spending
        return dict(sorted(totals.items()))


def dollars(amount: float) -> str:
    """An amount that is not zero never looks like it."""
    if 0 < amount < 0.0001:
        return "$" + f"{amount:.{COST_DIGITS}f}".rstrip("0")
    return f"${amount:,.2f}" if amount >= 1 else "$" + f"{amount:.4f}".removesuffix("0").removesuffix("0")


def date_of(moment: int) -> datetime.date:
    return EPOCH + datetime.timedelta(moment // DAY_MS)
