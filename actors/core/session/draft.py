"""A session's next rows, in the making.

One step of the session machine edits one `Draft`, and seals it into the `Change` that is then committed. A draft that
is refused, or that cannot be stored, is thrown away and leaves no trace.
"""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Unpack

from msgspec.structs import replace

from actors import events
from actors.core import files, job_runs
from actors.core.call_events import call_events
from actors.core.delivery import (
    channel_id,
    is_repeat,
    lane_of,
    reply_for,
    report_of,
    says_the_same,
    text_to_deliver,
    whole_reply,
)
from actors.core.pricing import as_usage
from actors.core.reply_to import placed
from actors.core.rules import Rules
from actors.core.session.fields import OutcomeFields, RowFields, TurnFields
from actors.core.turn.media_lines import without_references
from actors.model.addresses import Address, Route
from actors.model.attachments import Attachment
from actors.model.change import Change, OverheardRow
from actors.model.dates import DAY_MS
from actors.model.errors import NotFound
from actors.model.inputs import Input, Outcome, RunStatus, Scheduled
from actors.model.media import StoredFile
from actors.model.outbox import Effect, OutboxRow, Send
from actors.model.records import StepRecord, StoredWait
from actors.model.rich_channel import Button
from actors.model.session import Notice, OpenTurn, SessionRow
from actors.model.side_notes import SideNote
from actors.model.spending import COST_DIGITS, Charge
from actors.model.text import cut_middle, one_line
from actors.model.timers import Timer, TimerName
from actors.model.transcript import Entry, Generation
from actors.model.waits import Wait

NOTICE_MAX_CHARS = 2000
TIMER_MAX_S = 1e9


Waits = Mapping[tuple[str, str], StoredWait]
"""A session's live waits, by their run's id and their own."""


def is_parked(row: SessionRow | None, waits: Waits) -> bool:
    """Whether the open turn has nothing to do until one of its waits is over."""
    if row is None or row.turn is None or not row.turn.parked:
        return False
    own = [one for one in waits.values() if one.caller is not None and not one.wait.detached]
    return any(one.end is None for one in own) and all(one.end is None or one.noticed for one in own)


def open_waits_of(run_id: str, waits: Iterable[StoredWait]) -> tuple[Wait, ...]:
    """Runs that share a turn share its waits."""
    return tuple(one.wait for one in waits if one.end is None and one.caller and run_id in one.caller.run_ids)


class Draft:
    """`streamed` is the text that the open turn has streamed and not yet recorded."""

    def __init__(
        self,
        address: Address,
        rules: Rules,
        row: SessionRow | None,
        inputs: list[Input],
        timers: Mapping[TimerName, Timer],
        waits: Waits,
        now: int,
        streamed: str = "",
    ) -> None:
        self.address, self.rules, self.now, self.streamed = address, rules, now, streamed
        self.before, self._inputs_before, self._timers_before = row, inputs, timers
        self._waits_before = waits
        self.discard_edits()

    def discard_edits(self) -> None:
        self.maybe_row = self.before
        self.inputs = list(self._inputs_before)
        """The inputs that have not ended, oldest first: those of the open turn, then those that wait."""
        self.timers, self.waits = self._timers_before, self._waits_before
        self.changed_waits: dict[tuple[str, str], StoredWait] = {}
        self.steps: tuple[StepRecord, ...] = ()
        self.reason = ""
        """Why the row changed, for the `Changed` event. With none, there is no such event."""
        self.claim: str | None = None
        self.copy_from: str | None = None
        self.forget_notices = self.erased = self.keeps_age = False
        self.charges: list[Charge] = []
        self.accepted: list[Input] = []
        self.ended: list[tuple[Input, Outcome]] = []
        self.entries: list[tuple[str, Entry]] = []
        self.generations: list[Generation] = []
        self.notices: list[Notice] = []
        self.heard: list[Notice] = []
        self.overheard: OverheardRow | None = None
        self.overheard_taken = ""
        self.outbox: list[OutboxRow] = []
        self.files: list[StoredFile] = []
        self.reply_files: tuple[Attachment, ...] = ()
        """Those of the reply that ends the open turn, with their data."""
        self.events: list[events.Event] = []
        self.warnings: list[str] = []

    @property
    def row(self) -> SessionRow:
        if self.maybe_row is None:
            raise NotFound(f"No session found: {self.address.key}. List the sessions to see their keys.")
        return self.maybe_row

    @property
    def turn(self) -> OpenTurn:
        assert self.row.turn is not None
        return self.row.turn

    @property
    def run_ids(self) -> tuple[str, ...]:
        """The runs that the open turn answers."""
        row = self.maybe_row
        return row.turn.run_ids if row is not None and row.turn is not None else ()

    @property
    def waiting(self) -> list[Input]:
        running = self.run_ids
        return [input for input in self.inputs if input.run_id not in running]

    @property
    def running(self) -> list[Input]:
        running = self.run_ids
        return [input for input in self.inputs if input.run_id in running]

    def set(self, **fields: Unpack[RowFields]) -> None:
        self.maybe_row = replace(self.row, **fields)

    def set_turn(self, **fields: Unpack[TurnFields]) -> None:
        self.set(turn=replace(self.turn, **fields))

    def touch(self) -> None:
        """Have the row written though no field was set, so that its count of open inputs stays right."""
        self.set()

    def set_timer(self, name: TimerName, after_s: float) -> None:
        length_ms = round(1000 * min(max(after_s, 0), TIMER_MAX_S))
        self.timers = {**self.timers, name: Timer(self.address.key, name, self.now + length_ms, length_ms)}

    def set_timer_at(self, name: TimerName, date: int) -> None:
        if name not in self.timers or self.timers[name].due_at != date:
            self.timers = {**self.timers, name: Timer(self.address.key, name, date)}

    def put_wait(self, stored: StoredWait) -> None:
        """Add or replace a wait. One that is retired is written, and no longer held."""
        waits = {**self.waits, stored.key: stored}
        if stored.retired_at is not None:
            del waits[stored.key]
        self.waits, self.changed_waits[stored.key] = waits, stored
        if self.maybe_row is not None:
            self.touch()

    def clear_timers(self, *names: TimerName) -> None:
        if any(name in self.timers for name in names):
            self.timers = {name: timer for name, timer in self.timers.items() if name not in names}

    def append(self, entry: Entry) -> Entry:
        row, run_ids = self.row, self.run_ids
        run_id = entry.run_id or (run_ids[0] if run_ids else "")
        entry = replace(entry, seq=row.last_seq + 1, at=entry.at or self.now, run_id=run_id)
        if entry.role in ("user", "assistant") and entry.text:
            line = one_line(entry.text, 120)
            title = row.title or (one_line(line, 60) if entry.role == "user" else "")
            self.set(last_seq=entry.seq, preview=line, title=title)
        else:
            self.set(last_seq=entry.seq)
        self.entries.append((row.session_id, entry))
        self.events.append(events.Stored(self.address, entry, row.session_id, self.row))
        if entry.calls:
            self.events += call_events(self.address, run_ids, entry)
        if entry.role == "tool":
            self.events.append(events.ToolEnded(self.address, run_ids, entry))
        return entry

    def spend(self, charge: Charge) -> None:
        """A call that was cut off is counted after its turn has ended, and perhaps after its session has."""
        row, day, spent = self.maybe_row, self.now // DAY_MS, charge.spending
        self.charges.append(charge)
        self.events.append(events.Spent(self.address, charge.model, spent))
        if row is None:
            return
        tokens, cost = (row.day_tokens, row.day_cost) if row.day == day else (0, 0)
        self.set(
            input_tokens=row.input_tokens + spent.input,
            output_tokens=row.output_tokens + spent.output,
            day=day,
            day_tokens=tokens + spent.tokens,
            day_cost=round(cost + spent.known_cost, COST_DIGITS),
        )
        if row.turn is not None:
            usage = as_usage(spent)
            self.set_turn(usage=usage if row.turn.usage is None else row.turn.usage + usage)

    def accept(self, input: Input) -> Input:
        input = replace(input, order=self.inputs[-1].order + 1 if self.inputs else 0)
        self.inputs.append(input)
        self.accepted.append(input)
        return input

    def end(self, input: Input, status: RunStatus, **details: Unpack[OutcomeFields]) -> Outcome:
        """Give an input its one end."""
        self.inputs = [other for other in self.inputs if other is not input]
        self.accepted = [other for other in self.accepted if other is not input]
        route = input.route if input.route and self._may_reply(input, input.route) else None
        session_id = self.maybe_row.session_id if self.maybe_row else ""
        outcome = Outcome(
            input.run_id, input.key, status, ended_at=self.now, session_id=session_id, route=route, **details
        )
        if self.waits:
            left = tuple(wait for wait in open_waits_of(input.run_id, self.waits.values()) if wait.detached)
            outcome = replace(outcome, waits=left)
        self.ended.append((input, outcome))
        self.events.append(events.Ended(self.address, (input.run_id,), outcome))
        reminder, scheduled = "", job_runs.job_of(input, self.maybe_row)
        if scheduled is not None:
            reminder = self._end_job_run(input, scheduled, outcome)
        if route is not None:
            # A chat command's answer is not in the transcript. It is our own words, as an error is.
            ours = not reminder and (status != "answered" or not outcome.seq)
            self._deliver(input, route, reminder or text_to_deliver(input, outcome), "", verbatim=ours)
        said = whole_reply(outcome)
        if input.notify and (said or outcome.error):
            topic = input.key.partition(":run:")[0]  # A job's runs replace each other.
            self.notify(input.notify, topic, f"{input.key} ended ({status}): {said or outcome.error}")
        if (
            input.delegation is not None
            and input.kind not in ("report", "call")
            and not input.delegation.bound
        ):
            report = report_of(self.address, input, input.delegation, outcome)
            self.post(report.id, input.delegation.parent, Send(report))
        return outcome

    def _end_job_run(self, input: Input, scheduled: Scheduled, outcome: Outcome) -> str:
        """Let the author's conversation know. Returns the reminder, if that is to be sent in place of a reply."""
        has_sent = input.run_id in self.run_ids and bool(self.turn.delivered)
        reminder = "" if has_sent else job_runs.in_place_of_reply(scheduled, outcome)
        if not scheduled.show_in or (scheduled.show_in == input.key and not reminder):
            return reminder
        said = whole_reply(outcome) if outcome.status == "answered" else text_to_deliver(input, outcome)
        if text := reminder or said:
            if input.run_id not in self.run_ids[1:]:  # Reports that share a turn share its one reply.
                to = Address(self.address.agent, scheduled.show_in)
                inbound = job_runs.post_of(to, scheduled, input.run_id, text)
                self.post(inbound.id, to, Send(inbound))
        elif has_sent:
            self.notify(scheduled.show_in, input.run_id, f"{scheduled.about}\nIt has sent its message.")
        return reminder

    def post(self, row_id: str, to: Address, effect: Effect) -> None:
        self.outbox.append(OutboxRow(row_id, f"{to.agent} {to.key}", effect))

    def notify(self, key: str, topic: str, text: str) -> None:
        self.notices.append(Notice(key, topic, cut_middle(text, NOTICE_MAX_CHARS), self.now))

    def notify_main(self, topic: str, text: str) -> None:
        self.notify(self.rules.main_key, topic, text)

    @property
    def changed(self) -> bool:
        return (
            self.maybe_row is not self.before
            or self.timers is not self._timers_before
            or bool(self.accepted or self.ended or self.notices or self.steps or self.charges)
        )

    def seal(self, side_notes: tuple[SideNote, ...] = ()) -> Change:
        """The transaction. Nothing may be edited afterwards."""
        before, row = self.before, self.maybe_row
        touched = row is not before or bool(self.accepted)
        if row is not None and touched:
            updated_at = row.updated_at if self.keeps_age else self.now
            row = replace(
                row, updated_at=updated_at, open_inputs=len(self.inputs), live_waits=len(self.waits)
            )
            self.maybe_row = row
        if touched and self.reason:
            self.events.append(events.Changed(self.address, self.reason, row))
        timers_set: tuple[Timer, ...] = ()
        timers_cleared: tuple[Timer, ...] = ()
        if (old := self._timers_before) is not (new := self.timers):
            timers_set = tuple(timer for name, timer in new.items() if timer is not old.get(name))
            timers_cleared = tuple(timer for name, timer in old.items() if name not in new)
        return Change(
            self.address.key,
            row if touched else None,
            claim=self.claim,
            accepted=tuple(self.accepted),
            ended=tuple(self.ended),
            entries=tuple(self.entries),
            side_notes=side_notes,
            generations=tuple(self.generations),
            copy_from=self.copy_from,
            notices=tuple(self.notices),
            heard=tuple(self.heard),
            forget_notices=self.forget_notices,
            overheard=self.overheard,
            overheard_taken=self.overheard_taken,
            outbox=tuple(self.outbox),
            files=tuple(self.files),
            timers_set=timers_set,
            timers_cleared=timers_cleared,
            waits=tuple(self.changed_waits.values()) if row is not None else (),
            steps=self.steps,
            keep_steps_of=self._calls_with_steps(),
            parked=is_parked(row, self.waits),
            was_parked=is_parked(before, self._waits_before),
            charges=tuple(self.charges),
            deleted=row is None and before is not None,
            erased=self.erased,
            at=self.now,
            count_change=_counted(row) - _counted(before),
            reason=self.reason,
        )

    def _calls_with_steps(self) -> tuple[str, ...] | None:
        """The calls whose steps are still needed, if this change may leave others behind."""
        old = self.before.turn if self.before else None
        new = self.maybe_row.turn if self.maybe_row else None
        if new is not None and new.has_steps:
            return None
        if not (old and old.has_steps) and not self.changed_waits:
            return None
        return tuple({one.call_id: None for one in self.waits.values() if one.caller is not None})

    def tell(
        self,
        input: Input,
        text: str,
        occasion: str,
        *,
        verbatim: bool = True,
        buttons: tuple[Button, ...] = (),
    ) -> None:
        """Send the input's chat a message ahead of its reply. `occasion` tells it apart from others."""
        if input.route is not None and self._may_reply(input, input.route):
            self._deliver(input, input.route, text, f" {occasion}", verbatim, buttons)

    def _may_reply(self, input: Input, route: Route) -> bool:
        return (
            self.rules.may_send_for(input, route)
            if input.scheduled
            else self.rules.may_send(input.key, route)
        )

    def _deliver(
        self,
        input: Input,
        route: Route,
        text: str,
        aside: str,
        verbatim: bool,
        buttons: tuple[Button, ...] = (),
    ) -> None:
        turn = self.turn if input.run_id in self.run_ids else None
        attached = self.reply_files if turn and not aside else ()
        if attached:
            text = without_references(text)
        if turn and turn.delivered and is_repeat(route, text, turn.delivered):
            text = ""
        reply = reply_for(self.rules, route, text, input.key, self.now, verbatim=verbatim)
        if attached:
            reply = replace(reply, files=files.without_data(attached))
        # Inputs that share a turn share its one reply.
        if not reply.messages or any(says_the_same(row.effect, reply) for row in self.outbox):
            return
        if traits := self.rules.rich_channels.get(channel_id(route.channel, route.account)):
            tag = self.entries[-1][1].reply_to if turn and self.entries and not verbatim else ""
            reply, after = placed(replace(reply, buttons=buttons), traits, input, turn, self.running, tag)
            if after is not turn:
                self.set(turn=after)
        name = f"{self.address.agent} {input.run_id} {input.at}{aside}"
        row_id = f"reply-{hashlib.sha256(name.encode()).hexdigest()[:16]}"
        self.outbox.append(OutboxRow(row_id, lane_of(route), reply))
        self.files += [StoredFile(row_id, blob) for blob in attached]


def _counted(row: SessionRow | None) -> int:
    return int(row is not None and row.archived_at is None)
