"""The auditor: it holds what a host told the world against what its stores say, and needs nothing else."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from actors.model.addresses import Route
from actors.model.errors import StateError
from actors.model.inputs import Outcome
from actors.model.outbox import Deliver
from actors.model.spending import Spending
from actors.model.transcript import Entry
from actors.model.value import Value
from actors.store import deletions, generations, leftovers, outbox, usage
from actors.store.view import StoreView

_Chat = tuple[str, str, str]
"""A channel, a chat on it, and a text."""


class Violation(Value, frozen=True):
    """`kind` is `lost`, `unended`, `two-ends`, `doubled`, `stale`, `order`, `tool-twice`, `delivery` or `integrity`.

    A strict audit adds `unanswered`, `unheard`, `untold`, `vanished`, `leftover` and `usage`.
    """

    kind: str
    detail: str


class Auditor:
    """Tell it what you see while you kill a host. Then let the host finish its work, and call `check`.

    It must outlive the kills, so keep it in the process that does the killing.

    A `strict` audit also wants every input answered, unless `may_end` excuses it; its end `heard`; the reason for a
    failure delivered; no work left open; no wait, step or timer left of work that has ended; and no transcript gone
    without a record of its deletion.
    """

    def __init__(self, *, strict: bool = False) -> None:
        self._strict = strict
        self._excused = defaultdict[tuple[str, str], set[str]](set)
        self._heard: dict[tuple[str, str], str] = {}
        self._in_doubt: set[_Chat] = set()
        self._acknowledged: dict[tuple[str, str], Route | None] = {}
        self._ends = defaultdict[tuple[str, str], list[str]](list)
        self._effects = Counter[str]()
        self._arrivals = Counter[_Chat]()
        self._model_calls = 0

    @property
    def count(self) -> int:
        """How many inputs were acknowledged."""
        return len(self._acknowledged)

    def acknowledged(self, agent: str, run_id: str, route: Route | None = None) -> None:
        """Note an input. Call this in each session's order of sending. With a `route`, the reply must arrive there."""
        self._acknowledged.setdefault((agent, run_id), route)

    def ended(self, agent: str, run_id: str, status: str) -> None:
        """A run's last event was heard. One may be missed in a crash, but none may come twice."""
        self._ends[agent, run_id].append("failed" if status == "dropped" else status)

    def heard(self, agent: str, run_id: str, status: str) -> None:
        """Someone who waited for the run, as with `Run.result`, has learnt its end."""
        self._heard[agent, run_id] = status

    def may_end(self, agent: str, run_id: str, status: str) -> None:
        """Your scenario has done something that may leave this run `cancelled`, `dropped` or `failed`."""
        self._excused[agent, run_id].add(status)

    def in_doubt(self, route: Route, text: str) -> None:
        """The host may not have learnt whether this send arrived, on a channel that does not remove repeats.

        It may then arrive once more, or become a dead letter.
        """
        self._in_doubt.add((route.channel, route.to, text))

    def effect(self, call_id: str) -> None:
        """A tool that is not safe to repeat took effect, under this `ToolContext.call_id`."""
        self._effects[call_id] += 1

    def model_called(self) -> None:
        """A model was called. If you note one call, note all: a strict audit then wants no more counted than made."""
        self._model_calls += 1

    def delivered(self, route: Route, text: str) -> None:
        """A reply arrived, after the channel's own removal of repeats. Replies must fit one part."""
        self._arrivals[route.channel, route.to, text] += 1

    def ends(self, state_dir: str | os.PathLike[str]) -> Counter[str]:
        """Blocking. How many of the acknowledged inputs have each status in the stores."""
        agents = {agent for agent, _ in self._acknowledged}
        return Counter(
            outcome.status for agent in agents for outcome in self._outcomes(Path(state_dir), agent).values()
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
        counted = 0
        for agent in sorted(
            {agent for agent, _ in self._acknowledged} | set(StoreView.agents_in(Path(state_dir)))
        ):
            view = _Evidence(Path(state_dir), agent)
            try:
                if damage := view.damage():
                    raise StateError(f"{view.path} has damaged {damage}")
            except StateError as error:
                found.append(Violation("integrity", str(error)))
                continue
            run_ids = [run_id for owner, run_id in self._acknowledged if owner == agent]
            outcomes = view.outcomes(run_ids)
            found += self._check_ends(agent, run_ids, outcomes)
            found += self._check_deliveries(agent, outcomes, view)
            if self._strict:
                found += self._check_strictly(agent, outcomes, view)
                found += _check_usage(view, outcomes)
                counted += view.spent()[0].calls
            by_key = defaultdict[str, dict[str, Outcome]](dict)
            for run_id in run_ids:
                if run_id in outcomes:
                    by_key[outcomes[run_id].key][run_id] = outcomes[run_id]
            for key, own in by_key.items():
                found += _check_transcripts(view, key, own)
        if 0 < self._model_calls < counted:
            found.append(
                Violation("usage", f"{self._model_calls} model calls were made, and {counted} counted")
            )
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

    def _check_strictly(
        self, agent: str, outcomes: dict[str, Outcome], view: "_Evidence"
    ) -> Iterator[Violation]:
        for key in set(view.busy_keys()) - {
            outcome.key for outcome in outcomes.values() if not outcome.ended
        }:
            yield Violation("unended", f"{key} has work left that the host gave itself")
        at_work = set(view.busy_keys())
        for key in sorted(view.waiting_keys() - at_work):
            yield Violation("unended", f"{key} has a detached call that still waits")
            at_work.add(key)
        for key, what in view.held():
            if key not in at_work:
                yield Violation("leftover", f"{key} has no work left, and still has a row for: {what}")
        deleted, dead = view.deleted_session_ids(), view.dead_letters()
        for run_id, outcome in outcomes.items():
            if not outcome.ended:
                continue
            if outcome.status != "answered" and outcome.status not in self._excused[agent, run_id]:
                yield Violation("unanswered", f"{run_id} ended as {outcome.status}, and nothing excuses that")
            if (heard := self._heard.get((agent, run_id))) != outcome.status:
                yield Violation(
                    "unheard", f"{run_id} ended as {outcome.status}, and its waiter heard {heard}"
                )
            if outcome.session_id and outcome.session_id not in deleted and not view.has_transcript(outcome):
                yield Violation(
                    "vanished", f"The transcript of {run_id} is gone, and no deletion is recorded"
                )
            if (route := self._acknowledged[agent, run_id]) and outcome.status in ("failed", "dropped"):
                reason = (route.channel, route.to, outcome.error.strip())
                if not self._arrivals[reason] and not (reason in self._in_doubt and reason in dead):
                    yield Violation(
                        "untold", f"{run_id} ended as {outcome.status}, and its chat got no reason"
                    )

    def _check_deliveries(
        self, agent: str, outcomes: dict[str, Outcome], view: "_Evidence"
    ) -> Iterator[Violation]:
        """Inputs that shared a turn share a reply. Equal texts cannot be told apart, so they are counted."""
        owed = defaultdict[_Chat, set[tuple[str, int, int]]](set)
        for run_id, outcome in outcomes.items():
            if (route := self._acknowledged[agent, run_id]) and outcome.status == "answered" and outcome.seq:
                said = [outcome.text, *outcome.earlier] if self._strict else [outcome.text]
                for place, text in enumerate(said):
                    if text:
                        owed[route.channel, route.to, text.strip()].add(
                            (outcome.session_id, outcome.seq, place)
                        )
        dead = view.dead_letters() if self._in_doubt else set()
        for reply, replies in owed.items():
            least = 0 if reply in self._in_doubt and reply in dead else len(replies)
            most = 2 * len(replies) if reply in self._in_doubt else len(replies)
            count = self._arrivals[reply]
            if not least <= count <= most:
                channel, to, _ = reply
                yield Violation(
                    "delivery", f"{len(replies)} replies were owed to {channel} {to}, and {count} arrived"
                )
        texts = {text for _, _, text in owed}
        for channel, to, text in self._arrivals:
            if text in texts and (channel, to, text) not in owed and self._arrivals[channel, to, text]:
                yield Violation("delivery", f"{channel} {to} got a reply that was owed to another chat")


def has_work(state_dir: Path) -> bool:
    """Blocking. Whether any store there has input to answer, an open wait, or something in its outbox to send."""
    views = [_Evidence(state_dir, agent) for agent in StoreView.agents_in(state_dir)]
    return any(view.busy_keys() or view.waiting_keys() or view.outbox_lanes() for view in views)


class _Evidence(StoreView):
    def held(self) -> list[tuple[str, str]]:
        return self._read(leftovers.held)

    def waiting_keys(self) -> set[str]:
        return {key for key, what in self.held() if what == "open wait"}

    def spent(self) -> tuple[Spending, Spending]:
        """By the agent, and by its sessions."""
        nothing = (Spending(), Spending())
        return self._read(lambda db: usage.counted(db) if db.pragma("user_version") >= 2 else nothing)

    def outbox_lanes(self) -> list[str]:
        return self._read(outbox.lanes)

    def deleted_session_ids(self) -> set[str]:
        return self._read(lambda db: deletions.session_ids(db) if db.pragma("user_version") >= 2 else set())

    def has_transcript(self, outcome: Outcome) -> bool:
        return self._read(
            partial(generations.reaches, key=outcome.key, session_id=outcome.session_id, seq=outcome.seq)
        )

    def dead_letters(self) -> set[_Chat]:
        return {
            (row.effect.route.channel, row.effect.route.to, part)
            for row in self._read(partial(outbox.replies, limit=-1))
            if row.dead and isinstance(row.effect, Deliver)
            for part in row.effect.parts
        }


def _check_usage(view: _Evidence, outcomes: dict[str, Outcome]) -> Iterator[Violation]:
    """Runs that shared a turn share its usage. A deleted session takes its own count along, and not the agent's."""
    agent, sessions = view.spent()
    turns = {(one.key, one.ended_at, one.total_usage) for one in outcomes.values()}
    reported = sum(used.input + used.output for _, _, used in turns if used is not None)
    for whose, tokens in (("runs", reported), ("sessions", sessions.tokens)):
        if tokens > agent.tokens:
            yield Violation(
                "usage", f"The {whose} of {view.path} used {tokens} tokens, and it has {agent.tokens}"
            )


def _check_transcripts(view: StoreView, key: str, outcomes: dict[str, Outcome]) -> Iterator[Violation]:
    """A successor repeats its predecessor's entries, so an entry is known by its place and time."""
    if (row := view.row(key)) is None:
        return
    place = {run_id: number for number, run_id in enumerate(outcomes)}
    lengths = {generation.session_id: generation.last_seq for generation in view.generations(key)}
    lengths[row.session_id] = row.last_seq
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
