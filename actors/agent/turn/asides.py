"""An attempt's asides that no reply has stored yet, and the words of all quotations in its context."""

from collections.abc import Mapping

from msgspec.structs import replace

from actors.agent.turn.attempt import Attempt
from actors.core.rules import is_private
from actors.core.turn.asides import output_rule, quotes_in, start_of_turn, with_asides
from actors.model.transcript import Aside, Entry, Quote


class Asides:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._unstored: list[Aside] = []
        self._quoted: Mapping[Quote, str] = {}

    async def recall(self) -> None:
        """Look up the context's quotations, and add new ones unless the model has begun on this turn's message."""
        attempt = self._attempt
        if not (attempt.services.rules.recalls and is_private(attempt.row)):
            return
        assert attempt.row.turn is not None
        is_fresh = attempt.lead.kind == "user" and not attempt.row.turn.rounds
        new, self._quoted = await attempt.services.recall.look_up(
            attempt.lead, quotes_in(attempt.context), find_more=is_fresh
        )
        if new:
            self._unstored.append(Aside(start_of_turn(attempt.context, attempt.turn_id), quotes=new))

    def correct(self, answer: str, correction: str) -> None:
        before = self._attempt.row.last_seq + 1
        self._unstored += [Aside(before, "assistant", answer), Aside(before, "system", correction)]

    def remind(self, text: str) -> None:
        self._unstored.append(Aside(self._attempt.row.last_seq + 1, "system", text))

    def drop_new_quotes(self) -> bool:
        """Returns whether there were any."""
        had, self._unstored = self._unstored, [aside for aside in self._unstored if not aside.quotes]
        return len(had) > len(self._unstored)

    def among(self, entries: list[Entry]) -> list[Entry]:
        if (schema := self._attempt.lead.output) is not None:
            self._state_rule(output_rule(schema), entries)
        return with_asides(entries, self._unstored, self._quoted)

    def store_with(self, reply: Entry) -> Entry:
        unstored, self._unstored = tuple(self._unstored), []
        return replace(reply, asides=unstored) if unstored else reply

    def _state_rule(self, rule: str, entries: list[Entry]) -> None:
        """This is checked for each request, since a compaction can take away the reply that stored the rule."""
        start = start_of_turn(self._attempt.context, self._attempt.turn_id)
        stored = [aside for entry in entries if entry.seq >= start for aside in entry.asides]
        if all(aside.text != rule for aside in stored + self._unstored):
            self._unstored.append(Aside(start, "system", rule))
