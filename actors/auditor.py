"""The auditor: it holds what a host told the world against what its stores say, and needs nothing else."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from actors.errors import StateError
from actors.messages import Entry, Outcome, Route, Value
from actors.store.view import StoreView


class Violation(Value, frozen=True):
    """`kind` is `lost`, `unended`, `two-ends`, `doubled`, `stale`, `order`, `tool-twice`, `delivery` or `integrity`."""

    kind: str
    detail: str


class Auditor:
    """Tell it what you see while you kill a host. Then let the host finish its work, and call `check`.

    It must outlive the kills, so keep it in the process that does the killing.
    """

    def __init__(self) -> None:
        self._acknowledged: dict[tuple[str, str], Route | None] = {}
        self._ends = defaultdict[tuple[str, str], list[str]](list)
        self._effects = Counter[str]()
        self._arrivals = Counter[tuple[str, str, str]]()

    @property
    def count(self) -> int:
        """How many inputs were acknowledged."""
        return len(self._acknowledged)

    def acknowledged(self, agent: str, run_id: str, route: Route | None = None) -> None:
        """Call it in the order in which each session was sent them. With a `route`, the reply must arrive there."""
        self._acknowledged.setdefault((agent, run_id), route)

    def ended(self, agent: str, run_id: str, status: str) -> None:
        """A run's last event was heard. One may be missed in a crash, but none may come twice."""
        self._ends[agent, run_id].append("failed" if status == "dropped" else status)

    def effect(self, call_id: str) -> None:
        """A tool that is not safe to repeat took effect, under this `ToolContext.call_id`."""
        self._effects[call_id] += 1

    def delivered(self, route: Route, text: str) -> None:
        """A reply arrived, after the channel's own removal of repeats. Replies must fit one part."""
        self._arrivals[route.channel, route.to, text] += 1

    def ends(self, state_dir: str | os.PathLike[str]) -> Counter[str]:
        """Blocking. How many of the acknowledged inputs have each status in the stores."""
        agents = {agent for agent, _ in self._acknowledged}
        return Counter(
            one.status for agent in agents for one in self._outcomes(Path(state_dir), agent).values()
        )

    def _outcomes(self, state_dir: Path, agent: str) -> dict[str, Outcome]:
        return StoreView(state_dir, agent).outcomes(
            [run_id for owner, run_id in self._acknowledged if owner == agent]
        )

    def check(self, state_dir: str | os.PathLike[str]) -> list[Violation]:
        """Blocking. Reads every store in full."""
        found = [
            Violation("tool-twice", f"{call} ran {count} times")
            for call, count in self._effects.items()
            if count > 1
        ]
        for agent in sorted(
            {agent for agent, _ in self._acknowledged} | set(StoreView.agents_in(Path(state_dir)))
        ):
            view = StoreView(Path(state_dir), agent)
            try:
                if damage := view.damage():
                    raise StateError(f"{view.path} has damaged {damage}")
            except StateError as error:
                found.append(Violation("integrity", str(error)))
                continue
            run_ids = [run_id for owner, run_id in self._acknowledged if owner == agent]
            outcomes = view.outcomes(run_ids)
            found += self._check_ends(agent, run_ids, outcomes)
            found += self._check_deliveries(agent, outcomes)
            by_key = defaultdict[str, dict[str, Outcome]](dict)
            for run_id in run_ids:
                if run_id in outcomes:
                    by_key[outcomes[run_id].key][run_id] = outcomes[run_id]
            for key, own in by_key.items():
                found += _check_transcripts(view, key, own)
        return found

    def _check_ends(
        self, agent: str, run_ids: list[str], outcomes: dict[str, Outcome]
    ) -> Iterator[Violation]:
        for run_id in run_ids:
            outcome, heard = outcomes.get(run_id), self._ends.get((agent, run_id), [])
            if outcome is None:
                yield Violation("lost", f"{run_id} was acknowledged, and is not in the store")
            elif not outcome.ended:
                yield Violation("unended", f"{run_id} is still {outcome.status}")
            elif heard not in ([], ["failed" if outcome.status == "dropped" else outcome.status]):
                yield Violation(
                    "two-ends", f"{run_id} was heard to end as {heard}, and is stored as {outcome.status}"
                )

    def _check_deliveries(self, agent: str, outcomes: dict[str, Outcome]) -> Iterator[Violation]:
        """Inputs that shared a turn share a reply. Equal texts cannot be told apart, so they are counted."""
        owed = defaultdict[tuple[str, str, str], set[tuple[str, int]]](set)
        for run_id, outcome in outcomes.items():
            if (
                (route := self._acknowledged[agent, run_id])
                and outcome.status == "answered"
                and outcome.seq
                and outcome.text
            ):
                owed[route.channel, route.to, outcome.text.strip()].add((outcome.session_id, outcome.seq))
        for (channel, to, text), replies in owed.items():
            if (count := self._arrivals[channel, to, text]) != len(replies):
                yield Violation(
                    "delivery", f"{len(replies)} replies were owed to {channel} {to}, and {count} arrived"
                )
        texts = {text for _, _, text in owed}
        for channel, to, text in self._arrivals:
            if text in texts and (channel, to, text) not in owed and self._arrivals[channel, to, text]:
                yield Violation("delivery", f"{channel} {to} got a reply that was owed to another chat")


def _check_transcripts(view: StoreView, key: str, outcomes: dict[str, Outcome]) -> Iterator[Violation]:
    """A successor repeats its predecessor's entries, so an entry is known by its place and time."""
    if (row := view.row(key)) is None:
        return
    place = {run_id: number for number, run_id in enumerate(outcomes)}
    lengths = {one.session_id: one.last_seq for one in view.generations(key)} | {row.session_id: row.last_seq}
    asked, answered = (defaultdict[str, set[tuple[int, int]]](set) for _ in range(2))
    for session_id, length in lengths.items():
        order: list[int] = []
        for entry in view.entries(session_id, 1, length):
            if entry.run_id not in place:
                continue
            if entry.role == "user":
                asked[entry.run_id].add((entry.seq, entry.at))
                order.append(place[entry.run_id])
            elif _is_reply(entry):
                answered[entry.run_id].add((entry.seq, entry.at))
                if place[entry.run_id] not in order or outcomes[entry.run_id].status != "answered":
                    yield Violation("stale", f"{entry.run_id} wrote a reply after its turn was over")
        if order != sorted(order):
            yield Violation(
                "order", f"{key} has its messages in another order than they were acknowledged in"
            )
    for run_id, outcome in outcomes.items():
        if len(asked[run_id]) > 1 or len(answered[run_id]) > 1:
            yield Violation(
                "doubled",
                f"{run_id} was asked {len(asked[run_id])} times, and answered {len(answered[run_id])}",
            )
        elif outcome.seq and outcome.session_id in lengths and not asked[run_id]:
            yield Violation("lost", f"{run_id} was answered, and is not in its transcript")


def _is_reply(entry: Entry) -> bool:
    return entry.role == "assistant" and not entry.calls and entry.stop != "aborted"
