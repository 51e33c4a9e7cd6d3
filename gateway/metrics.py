"""Prometheus metrics, and the last few minutes of them for the web app. No label holds a key or any text."""

from collections import deque
from collections.abc import Iterator

import trio
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

import actors
from actors import events
from gateway.protocol.broadcast import Broadcast

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
SAMPLES_KEPT = 120
PAGE_BYTES = 4096


class Metrics(Collector):
    def __init__(self, host: actors.Host, broadcast: Broadcast) -> None:
        self._host, self._broadcast = host, broadcast
        self._registry = registry = CollectorRegistry()
        self._runs = Counter(
            "trioclaw_runs", "Inputs that have ended.", ["agent", "status"], registry=registry
        )
        self._turns = Counter("trioclaw_turns", "Turns begun.", ["agent"], registry=registry)
        self._recoveries = Counter(
            "trioclaw_recoveries", "Attempts to resume a turn.", ["agent"], registry=registry
        )
        self._commits = Histogram(
            "trioclaw_commit_seconds", "A batch's commit.", buckets=SECONDS, registry=registry
        )
        self._lag = Histogram(
            "trioclaw_loop_lag_seconds", "How late a timer fires.", buckets=SECONDS, registry=registry
        )
        ProcessCollector(registry=registry)
        registry.register(self)
        self._spent: dict[tuple[str, str], actors.Spending] = {}
        self._turns_now, self._slowest_commit_s = 0, 0.0
        self.recent: deque[dict[str, float]] = deque(maxlen=SAMPLES_KEPT)
        """One sample a second, oldest first."""

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def hear(self, event: events.Event) -> None:
        if isinstance(event, events.Ended):
            self._runs.labels(event.address.agent, event.outcome.status).inc()
        elif isinstance(event, events.TurnStarted):
            counter = self._recoveries if event.recovered else self._turns
            counter.labels(event.address.agent).inc()
            self._turns_now += 1
        elif isinstance(event, events.Spent):
            labels = (event.address.agent, event.model)
            self._spent[labels] = self._spent.get(labels, actors.Spending()) + event.spending
        elif isinstance(event, events.Committed):
            self._commits.observe(event.seconds)
            self._slowest_commit_s = max(self._slowest_commit_s, event.seconds)

    async def run(self) -> None:
        while True:
            due = trio.current_time() + 1
            await trio.sleep_until(due)
            lag = trio.current_time() - due
            self._lag.observe(lag)
            sample = {
                "turns": self._turns_now / (1 + lag),
                "commitMs": self._slowest_commit_s * 1000,
                "lagMs": lag * 1000,
            }
            self.recent.append(
                {name: round(value, 1) for name, value in sample.items()} | {"ts": self._host.now()}
            )
            self._turns_now, self._slowest_commit_s = 0, 0.0

    def _spending(self) -> Iterator[Metric]:
        """The kinds of tokens do not overlap, so that they can be summed."""
        labels = ["agent", "model"]
        tokens = CounterMetricFamily("trioclaw_tokens", "Tokens of model calls.", labels=[*labels, "kind"])
        cost = CounterMetricFamily(
            "trioclaw_cost_usd", "What the calls with a known price cost.", labels=labels
        )
        calls = CounterMetricFamily("trioclaw_model_calls", "Model calls that were counted.", labels=labels)
        unpriced = CounterMetricFamily("trioclaw_unpriced_calls", "Those with no known price.", labels=labels)
        for names, spent in self._spent.items():
            for kind, count in (
                ("input", max(0, spent.input - spent.cached - spent.cache_written)),
                ("cache_read", spent.cached),
                ("cache_write", spent.cache_written),
                ("output", max(0, spent.output - spent.reasoning)),
                ("reasoning", spent.reasoning),
            ):
                tokens.add_metric([*names, kind], count)
            if spent.unpriced < spent.calls:
                cost.add_metric(names, spent.known_cost)
            calls.add_metric(names, spent.calls)
            unpriced.add_metric(names, spent.unpriced)
        yield from (tokens, cost, calls, unpriced)

    def collect(self) -> Iterator[Metric]:
        state, damaged = self._host.inspect(), self._host.damaged
        failures = CounterMetricFamily(
            "trioclaw_model_errors",
            "Model calls that failed.",
            labels=["provider", "model", "status", "code"],
        )
        for failure in state.model_failures:
            failures.add_metric(
                [failure.provider, failure.model, str(failure.status), failure.code], failure.count
            )
        yield failures
        yield from self._spending()
        sessions = GaugeMetricFamily(
            "trioclaw_sessions", "Sessions in each state of the session machine.", labels=["agent", "state"]
        )
        for agent in state.agents:
            for name, count in agent.states.items():
                sessions.add_metric([agent.id, name], count)
        yield sessions
        yield GaugeMetricFamily("trioclaw_slots_held", "Turns that hold a slot.", state.slots_held)
        yield GaugeMetricFamily("trioclaw_slots_wanted", "Turns that wait for a slot.", state.slots_wanted)
        yield GaugeMetricFamily(
            "trioclaw_connections", "Sockets that have logged in.", len(self._broadcast.subscribers)
        )
        for name, meaning, values in (
            ("queue_depth", "Inputs that wait for a turn.", [one.waiting_inputs for one in state.agents]),
            ("live_sessions", "Sessions with an actor.", [one.live_sessions for one in state.agents]),
            (
                "waiting_for_model",
                "Turns put aside in an outage.",
                [one.waiting_for_model for one in state.agents],
            ),
            ("store_damaged", "1 if the store is damaged.", [one.id in damaged for one in state.agents]),
            (
                "wal_bytes",
                "The WAL in use at the last commit.",
                [one.wal_pages * PAGE_BYTES for one in state.agents],
            ),
            (
                "cleanup_deferred",
                "1 while the checkpoint gate is shut.",
                [one.cleanup_deferred for one in state.agents],
            ),
        ):
            family = GaugeMetricFamily(f"trioclaw_{name}", meaning, labels=["agent"])
            for agent, value in zip(state.agents, values, strict=True):
                family.add_metric([agent.id], value)
            yield family
