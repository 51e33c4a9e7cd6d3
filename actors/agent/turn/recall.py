"""Recall: what the agent's other private conversations said about the words of a message.

Each word's newest matches are fetched, and how far back they reach tells how rare it is. A word that is in
one of every ten entries says nothing, and is not looked up again for a while.

A conversation keeps only the places of its quotations. Their words are read again for each turn, in the same trip to
the store, so that nothing is quoted from a session that has since been deleted or has stopped being private.
"""

import logging
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import apsw
import trio

from actors.core.rules import ISOLATE, is_private
from actors.model.errors import TrioclawError
from actors.model.inputs import Input
from actors.model.session import SessionRow
from actors.model.transcript import Quote
from actors.model.words import FILLER, folded
from actors.runtime.batcher import Batcher
from actors.store import search, sessions
from actors.store.store import Store

TERMS_MAX = 6
MATCHES_PER_TERM = 16
EXCERPTS_MAX = 4
QUOTED_WITHIN_CHARS = 20_000
"""An excerpt is looked for in this much of an entry's start. The limit keeps that work short on the loop."""
COMMON_SHARE = 0.1
COMMON_FOR_S = 600
COMMON_KEPT = 10_000

# Words of three letters or more; and, where a script has no spaces, each pair of characters.
_TERM = re.compile(r"[^\W_\u3040-\u9fff]{3,}|(?=([\u3040-\u9fff]{2}))")

log = logging.getLogger("trioclaw")


class Recalled(NamedTuple):
    new: tuple[Quote, ...]
    lines: dict[Quote, str]
    """What to tell the model for each quote, new or earlier, that may still be shown."""


class _Question(NamedTuple):
    input: Input
    terms: list[str]
    earlier: Sequence[Quote]


class Recall:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._common: dict[str, float] = {}
        self._lookups = Batcher(self._look_up, 32)
        self._warned = False

    async def run(self) -> None:
        await self._lookups.run()

    async def look_up(self, input: Input, earlier: Sequence[Quote], *, find_more: bool) -> Recalled:
        """`earlier` are the conversation's quotes so far. The turn goes on without any if the store fails."""
        text = folded(input.text[:2000]) if find_more else ""
        words = {match[1] or match[0] for match in _TERM.finditer(text)} - FILLER
        terms = sorted(self._uncommon(sorted(words)), key=len, reverse=True)[:TERMS_MAX]
        if terms or earlier:
            with suppress(TrioclawError):
                return await self._lookups.ask(_Question(input, terms, earlier))
        return Recalled((), {})

    def _uncommon(self, terms: list[str]) -> list[str]:
        now = trio.current_time()
        return [term for term in terms if self._common.get(term, -math.inf) < now]

    async def _look_up(self, questions: list[_Question]) -> list[Recalled]:
        pairs = [(input.key, term) for input, terms, _ in questions for term in self._uncommon(terms)]
        matches = [search.private_match(term, outside=key) for key, term in pairs]
        quotes = list({quote for question in questions for quote in question.earlier})
        fetch = partial(_fetch, matches, quotes)
        if pairs:
            alone = questions[0].input.key if len(questions) == 1 else None
            found, private, known = await self._store.search(fetch, but=alone)
        else:
            found, private, known = await self._store.read("quotes", fetch) if quotes else ([], {}, {})
        by_pair, answers = dict(zip(pairs, found, strict=True)), []
        for input, terms, earlier in questions:
            best = self._best({term: by_pair.get((input.key, term), []) for term in terms}, private)
            self._warn_of_strangers(input, [private[item.key] for item in best])
            lines, new = {quote: known[quote] for quote in earlier if quote in known}, []
            for item in best:
                quote, excerpt = search.quote_of(item, terms, QUOTED_WITHIN_CHARS)
                if (line := _line(item.key, item.entry.role, excerpt)) not in lines.values():
                    lines[quote] = line
                    new.append(quote)
            answers.append(Recalled(tuple(new), lines))
        return answers

    def _warn_of_strangers(self, input: Input, sources: list[SessionRow]) -> None:
        """Warn once if recall quotes one person to another.

        Each thread has a session of its own even under `dmScope: main`, so the shared-session warning misses this.
        """
        for row in sources:
            if input.person and set(row.senders) - {input.person} and not self._warned:
                self._warned = True
                log.warning(
                    "Recall quotes one person's direct messages to another, in %s. %s Or set "
                    "memory.search.rememberAcrossConversations (AgentSpec.recall) to false.",
                    input.key,
                    ISOLATE,
                )

    def _best(
        self, by_term: dict[str, list[search.Found]], private: dict[str, SessionRow]
    ) -> list[search.Found]:
        weights: dict[int, float] = {}
        entries: dict[int, search.Found] = {}
        for term, found in by_term.items():
            span = max(item.id for item in found) - min(item.id for item in found) + 1 if found else 0
            if len(found) == MATCHES_PER_TERM and len(found) >= span * COMMON_SHARE:
                if len(self._common) >= COMMON_KEPT:
                    self._common.clear()
                self._common[term] = trio.current_time() + COMMON_FOR_S
                continue
            for item in found:
                if item.key in private:
                    entries[item.id] = item
                    weights[item.id] = weights.get(item.id, 0) + 1 / math.log(2 + len(found))
        best = sorted(weights, key=lambda number: (weights[number], number), reverse=True)[:EXCERPTS_MAX]
        return [entries[number] for number in sorted(best)]


def _fetch(
    matches: list[str], quotes: list[Quote], db: apsw.Connection
) -> tuple[list[list[search.Found]], dict[str, SessionRow], dict[Quote, str]]:
    """The index goes by the key; only the row knows whether a main session has taken group input."""
    found = search.newest(db, matches, MATCHES_PER_TERM) if matches else []
    quoted = search.quoted(db, quotes) if quotes else []
    keys = {item.key for items in found for item in items} | {key for _, key, _, _ in quoted}
    private = {key: row for key, row in sessions.by_keys(db, list(keys)).items() if is_private(row)}
    lines = {quote: _line(key, role, excerpt) for quote, key, role, excerpt in quoted if key in private}
    return found, private, lines


def _line(key: str, role: str, excerpt: str) -> str:
    return f"- {role}, in {key}: {excerpt}"
