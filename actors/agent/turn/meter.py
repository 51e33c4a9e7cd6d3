"""Counting a turn's model calls, and holding it to the daily limits.

A call's charge is noted on its attempt as the call ends. The Session commits it with its next change, which is nearly
always the one that holds the call's answer. So a kill keeps both or neither, and no way of ending a turn drops one.
"""

import logging

import msgspec
from msgspec.structs import replace

from actors.agent.turn.attempt import Attempt
from actors.core import pricing
from actors.core.session import budget
from actors.core.turn.request import size
from actors.model.backend import Completion, Request
from actors.model.dates import DAY_MS
from actors.model.spending import Charge, Price
from actors.model.text import estimate_tokens
from actors.model.transcript import Entry, Usage
from actors.model.turn_commands import CommitCharges

CHARS_PER_TOKEN = 4

log = logging.getLogger("trioclaw")


class Meter:
    """It counts calls to one model. Its price is found beforehand, so that a cancelled call can still be counted."""

    def __init__(self, attempt: Attempt, model: str, given: Price | None, listed: Price | None) -> None:
        self._attempt, self._model, self._given, self._listed = attempt, model, given, listed

    def count(self, usage: Usage, *, estimated: bool = False) -> Usage:
        """Returns the usage with its cost."""
        spent = pricing.spending_of(usage, self._given, self._listed, estimated=estimated)
        self._attempt.charges.append(Charge(self._model, spent))
        if spent.unpriced:
            self._warn_of_limit()
            return usage
        return replace(usage, cost=spent.known_cost)

    def count_answer(self, request: Request, completion: Completion) -> Usage:
        """Limits must hold on a server that reports no usage, too."""
        if completion.usage is not None:
            return self.count(completion.usage)
        written = size(Entry("assistant", completion.text, calls=completion.calls))
        return self.count(Usage(_size(request), written), estimated=True)

    def count_cut_off(self, request: Request, chars: int) -> None:
        """A provider bills a reply that was stopped or broke off, and never gets to say how much."""
        self.count(Usage(_size(request), 1 + chars // CHARS_PER_TOKEN), estimated=True)

    def _warn_of_limit(self) -> None:
        services = self._attempt.services
        limited = any(map(budget.limits_money, (services.rules.spec.limits, self._attempt.own_limits)))
        if limited and self._model not in services.unpriced:
            services.unpriced.add(self._model)
            log.warning("%s", budget.unpriced_warning(self._model))


async def meter_for(attempt: Attempt, model: str) -> Meter:
    services, listed = attempt.services, None
    given = services.rules.spec.prices.get(model)
    if given is None or not pricing.is_whole(given):
        listed = await services.price_library.price(model, services.clock())
    return Meter(attempt, model, given, listed)


async def commit_charges(attempt: Attempt) -> None:
    """Call it before more is spent. It commits only after a call whose answer was not stored."""
    if attempt.charges:
        await attempt.ask(CommitCharges())


async def over_daily_limit(attempt: Attempt) -> str | None:
    """Why no model may be called, if so. A handoff does not free a session from its own agent's limits."""
    await commit_charges(attempt)
    services, own = attempt.services, attempt.own_limits
    acting = services.rules.spec.limits
    for limits in (own,) if acting is own else (own, acting):
        if budget.limits_days(limits):
            day, is_guest = services.clock() // DAY_MS, attempt.lead.authority.role == "guest"
            if reason := budget.exceeded(limits, attempt.row, services.ledger.today(), day, is_guest):
                return reason
    return None


def _size(request: Request) -> int:
    tools = len(msgspec.json.encode(request.tools)) // CHARS_PER_TOKEN
    return estimate_tokens(request.system) + tools + sum(map(size, request.messages))
