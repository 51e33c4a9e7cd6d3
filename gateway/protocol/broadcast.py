"""From the host's events to the clients that may see them. A client that is not to get an event costs nothing."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from operator import attrgetter

import trio

import actors
from actors import events
from gateway.access.scopes import ADMIN, APPROVALS, READ, Caller
from gateway.protocol import exec_approvals, frames, shapes
from gateway.protocol.shapes import Json
from gateway.protocol.socket import Socket

EVENTS = (
    "agent",
    "chat",
    "exec.approval.requested",
    "exec.approval.resolved",
    "session.message",
    "sessions.changed",
    "shutdown",
    "tick",
    "wait.closed",
    "wait.opened",
)
DELTAS_BELOW_BYTES = 1 << 20
SUBSCRIPTIONS_MAX = 10_000
TICK_PARTS = 200
TICK_GAP_S = 0.05
RUNS, ROWS, WAITS = "runs", "rows", "waits"

_BEHIND, _BEHIND_IN_REASONING = attrgetter("behind"), attrgetter("behind_in_reasoning")


def session_topic(address: actors.Address) -> str:
    return f"session {address.agent} {address.key}"


def run_topic(run_id: str) -> str:
    return f"run {run_id}"


class Subscriber:
    """A connection that has logged in. `presence` is what it said about itself."""

    def __init__(self, socket: Socket, caller: Caller, presence: Json) -> None:
        self.socket, self.caller, self.presence = socket, caller, presence
        self.sessions: set[actors.Address] = set()
        self.behind: set[str] = set()
        """The ids of the runs in which this client has missed a delta."""
        self.behind_in_reasoning: set[str] = set()
        self._seq = 0

    def send(self, open_event: bytes) -> None:
        self._seq += 1
        self.socket.post(open_event, b',"seq":%d}' % self._seq)


class Broadcast:
    def __init__(self, host: actors.Host) -> None:
        self.subscribers: set[Subscriber] = set()
        self.topics = Counter[str]()
        """How many listeners each topic has. `on_topic` tells a cluster when one gets its first or loses its last."""
        self.on_topic: Callable[[str, bool], None] = lambda topic, on: None
        self.decided = exec_approvals.Decided()
        self._host = host
        self._someone_left = trio.Event()
        self._all_runs: set[Subscriber] = set()
        self._all_rows: set[Subscriber] = set()
        self._all_waits: set[Subscriber] = set()
        self._by_session: dict[actors.Address, set[Subscriber]] = {}
        self._run_seq: dict[tuple[actors.Address, str], int] = {}
        self._waiting: dict[str, list[Callable[[events.Ended], None]]] = {}

    def join(self, subscriber: Subscriber, *, scoped: bool) -> None:
        self.subscribers.add(subscriber)
        self._follow(self._all_runs, RUNS, subscriber, subscriber.caller.may(READ) and not scoped)
        self._follow(self._all_waits, WAITS, subscriber, subscriber.caller.may(APPROVALS) and not scoped)

    def leave(self, subscriber: Subscriber) -> None:
        self.subscribers.discard(subscriber)
        self._someone_left.set()
        self._follow(self._all_runs, RUNS, subscriber, False)
        self._follow(self._all_waits, WAITS, subscriber, False)
        self.follow_rows(subscriber, False)
        for address in list(subscriber.sessions):
            self.unsubscribe(subscriber, address)

    def follow_rows(self, subscriber: Subscriber, on: bool) -> None:
        self._follow(self._all_rows, ROWS, subscriber, on)

    def follow_waits(self, subscriber: Subscriber) -> None:
        self._follow(self._all_waits, WAITS, subscriber, True)

    def follows(self, address: actors.Address) -> bool:
        """Whether any client gets the events of this session's runs."""
        return bool(self._all_runs) or address in self._by_session

    @contextmanager
    def wanting(self, topic: str) -> Iterator[None]:
        self._want(topic, True)
        try:
            yield
        finally:
            self._want(topic, False)

    def _follow(self, group: set[Subscriber], topic: str, subscriber: Subscriber, on: bool) -> None:
        if on == (subscriber in group):
            return
        if on:
            group.add(subscriber)
        else:
            group.remove(subscriber)
        self._want(topic, on)

    def _want(self, topic: str, on: bool) -> None:
        self.topics[topic] += 1 if on else -1
        if on and self.topics[topic] == 1:
            self.on_topic(topic, True)
        elif not self.topics[topic]:
            del self.topics[topic]
            self.on_topic(topic, False)

    def subscribe(self, subscriber: Subscriber, address: actors.Address) -> None:
        if len(subscriber.sessions) >= SUBSCRIPTIONS_MAX:
            raise actors.Refused(
                f"A connection may follow {SUBSCRIPTIONS_MAX} sessions. Unsubscribe from some."
            )
        subscriber.sessions.add(address)
        self._follow(self._by_session.setdefault(address, set()), session_topic(address), subscriber, True)

    def unsubscribe(self, subscriber: Subscriber, address: actors.Address) -> None:
        if address in subscriber.sessions:
            subscriber.sessions.remove(address)
            if len(following := self._by_session[address]) == 1:
                del self._by_session[address]
            self._follow(following, session_topic(address), subscriber, False)

    @contextmanager
    def awaiting(self, run_id: str, on_end: Callable[[events.Ended], None]) -> Iterator[None]:
        """Call `on_end` when a run with this id ends, in any agent. The run need not exist yet."""
        self._waiting.setdefault(run_id, []).append(on_end)
        try:
            with self.wanting(run_topic(run_id)):
                yield
        finally:
            self._waiting[run_id].remove(on_end)
            if not self._waiting[run_id]:
                del self._waiting[run_id]

    async def tick_forever(self) -> None:
        """Send every client its ticks, which also make TCP notice a peer that has vanished.

        Ticks go out in batches, because 10,000 at once would stall the event loop.
        """
        due = trio.current_time()
        while True:
            due = max(due + frames.TICK_S, trio.current_time())
            await trio.sleep_until(due)
            # Each batch is let go once it is sent, or the clients that have left would all be freed in one step.
            batches = _batches(list(self.subscribers))
            for part in range(len(batches)):
                await trio.sleep_until(due + part * TICK_GAP_S)
                _send(batches.pop(), "tick", {"ts": self._host.now()})

    async def shut_down(self) -> None:
        """Tell every client, and wait until all have gone."""
        _send(self.subscribers, "shutdown", {"reason": "gateway stopping"})
        for subscriber in self.subscribers:
            subscriber.socket.close(1012, "service restart")
        while self.subscribers:
            self._someone_left = trio.Event()
            await self._someone_left.wait()

    def publish(self, event: events.Event) -> None:
        if isinstance(event, events.Committed | events.ModelCalled):
            return
        if isinstance(event, events.WaitOpened | events.WaitClosed):
            self._wait_event(event)
            return
        following = self._by_session.get(event.address)
        everyone = self._all_runs if isinstance(event, events.RunEvent) else self._all_rows
        audience = everyone | following if following else everyone
        if audience and actors.is_incognito(event.address.key):
            audience = {subscriber for subscriber in audience if subscriber.caller.may(ADMIN)}
        if isinstance(event, events.Ended):
            for on_end in self._waiting.get(event.outcome.run_id, ()):
                on_end(event)
        if audience and isinstance(event, events.RunEvent):
            self._run_event(audience, event)
        elif audience:
            self._row_event(audience, event)
        if isinstance(event, events.Ended):
            self._run_seq.pop((event.address, event.outcome.run_id), None)

    def _wait_event(self, event: events.WaitOpened | events.WaitClosed) -> None:
        """These have no `seq` in their run: most clients do not get them, and would see a gap."""
        is_command = exec_approvals.is_command(event.wait)
        if is_command and isinstance(event, events.WaitClosed):
            self.decided.add(event, self._host.now())
        scope = ADMIN if actors.is_incognito(event.address.key) else APPROVALS
        listening = self._all_waits.union(self._by_session.get(event.address, ()))
        if not (audience := [subscriber for subscriber in listening if subscriber.caller.may(scope)]):
            return
        if isinstance(event, events.WaitOpened):
            _send(audience, "wait.opened", shapes.wait_for_approver(event.address.agent, event.wait))
        else:
            ending = shapes.present({"how": event.how, "approved": event.approved, "ts": self._host.now()})
            _send(audience, "wait.closed", shapes.wait(event.address.agent, event.wait) | ending)
        if is_command:
            _send(audience, *exec_approvals.event_for(event, self._host.now()))

    def _row_event(self, audience: set[Subscriber], event: events.Event) -> None:
        spec = self._host.spec(event.address.agent)
        head: Json = {"sessionKey": event.address.key, "agentId": spec.id}
        if isinstance(event, events.Stored):
            _send(audience, "session.message", shapes.stored(spec, event.row, event.entry, event.session_id))
        elif isinstance(event, events.Swept):
            _send(
                audience,
                "sessions.changed",
                {"agentId": spec.id, "reason": "cleanup", "ts": self._host.now()},
            )
        elif isinstance(event, events.Changed):
            if event.row is not None:
                head |= {"sessionId": event.row.session_id, "session": shapes.session(spec, event.row)}
            _send(audience, "sessions.changed", head | {"reason": event.reason, "ts": self._host.now()})

    def _run_event(self, audience: set[Subscriber], event: events.RunEvent) -> None:
        run_id, now = event.run_ids[0], self._host.now()
        run = (event.address, run_id)
        seq = self._run_seq[run] = self._run_seq.get(run, 0) + 1
        head: Json = {
            "runId": run_id,
            "sessionKey": event.address.key,
            "agentId": event.address.agent,
            "seq": seq,
        }
        if isinstance(event, events.Delta):
            _delta(audience, head | {"state": "delta", "message": shapes.reply(event.text, now)}, event)
            return
        if isinstance(event, events.Reasoning):
            _reasoning(audience, head | {"stream": "thinking", "ts": now}, event)
            return
        if activity := _activity(event, now):
            _send(audience, "agent", head | {"stream": activity[0], "data": activity[1], "ts": now})
        if isinstance(event, events.Ended):
            _send(audience, "chat", head | _ending(event.outcome))
            for subscriber in audience:
                subscriber.behind.discard(run_id)
                subscriber.behind_in_reasoning.discard(run_id)


def _batches(everyone: list[Subscriber]) -> list[list[Subscriber]]:
    return [everyone[part::TICK_PARTS] for part in range(min(len(everyone), TICK_PARTS))]


def _send(audience: Collection[Subscriber], name: str, payload: Json) -> None:
    event = frames.open_event(name, payload)
    for subscriber in audience:
        subscriber.send(event)


def _by_progress(
    audience: set[Subscriber], behind_of: Callable[[Subscriber], set[str]], run_id: str, replace: bool
) -> tuple[list[Subscriber], list[Subscriber]]:
    """Who gets a text's new end, and who all of it. A slow client misses deltas, and then gets the whole text."""
    in_step, catching_up = [], []
    for subscriber in audience:
        behind = behind_of(subscriber)
        if subscriber.socket.buffered > DELTAS_BELOW_BYTES:
            behind.add(run_id)
        elif replace or run_id in behind:
            behind.discard(run_id)
            catching_up.append(subscriber)
        else:
            in_step.append(subscriber)
    return in_step, catching_up


def _delta(audience: set[Subscriber], payload: Json, event: events.Delta) -> None:
    in_step, catching_up = _by_progress(audience, _BEHIND, payload["runId"], event.replace)
    if in_step:
        _send(in_step, "chat", payload | {"deltaText": event.added})
    if catching_up:
        _send(catching_up, "chat", payload | {"deltaText": event.text, "replace": True})


def _reasoning(audience: set[Subscriber], payload: Json, event: events.Reasoning) -> None:
    in_step, catching_up = _by_progress(audience, _BEHIND_IN_REASONING, payload["runId"], event.replace)
    if in_step:
        _send(in_step, "agent", payload | {"data": {"text": event.text, "delta": event.added}})
    if catching_up:
        whole = {"text": event.text, "delta": event.text, "replace": True}
        _send(catching_up, "agent", payload | {"data": whole})


def _activity(event: events.RunEvent, now: int) -> tuple[str, Json] | None:
    match event:
        case events.TurnStarted():
            return "lifecycle", {"phase": "start", "startedAt": now, "recovered": event.recovered}
        case events.Ended(outcome=outcome) if outcome.status in ("answered", "cancelled"):
            return "lifecycle", {"phase": "end", "endedAt": now, "aborted": outcome.status == "cancelled"}
        case events.Ended(outcome=outcome):
            return "lifecycle", {"phase": "error", "endedAt": now, "error": outcome.error}
        case events.Parked(waits=waits):
            shown = [shapes.wait(event.address.agent, wait) for wait in waits]
            return "run_status", {"phase": "parked", "message": shapes.waiting_text(waits), "waits": shown}
        case events.Resumed():
            return "run_status", {"phase": "resumed"}
        case events.HandedOff(agent=agent):
            return "run_status", {"phase": "handed_off", "toAgentId": agent}
        case events.Waiting(text=text, until=0):
            return "run_status", {"phase": "queued", "message": text}
        case events.Waiting(text=text, until=until):
            return "run_status", {"phase": "waiting_for_model", "message": text, "until": until}
        case events.ToolStarted(call=call):
            data = {
                "phase": "start",
                "name": call.name,
                "toolCallId": call.id,
                "args": shapes.arguments(call),
            }
            return "tool", shapes.present(data | {"parentToolCallId": event.parent_call or None})
        case events.ToolEnded(result=result):
            data = {
                "phase": "result",
                "name": result.tool,
                "toolCallId": result.call_id,
                "isError": result.error,
            }
            return "tool", data | {"result": {"content": [{"type": "text", "text": result.text}]}}
        case events.Compacting(phase=phase):
            return "compaction", {
                "phase": "start" if phase == "start" else "end",
                "completed": phase == "end",
            }
    return None


def _ending(outcome: actors.Outcome) -> Json:
    said = {"message": shapes.reply(outcome.text, outcome.ended_at)} if outcome.text else {}
    if outcome.status == "answered":
        used = {"usage": shapes.usage(outcome.usage)} if outcome.usage else {}
        return {"state": "final", "stopReason": outcome.cut_short or "stop", **said, **used}
    if outcome.status == "cancelled":
        return {"state": "aborted", "stopReason": "aborted", **said}
    return {"state": "error", "errorMessage": outcome.error}
