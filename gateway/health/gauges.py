"""One process's report as Prometheus gauges."""

from collections.abc import Iterable, Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gateway.health.report import Report


class Gauges(Collector):
    def __init__(self, report: Report, all_agents: Iterable[str]) -> None:
        self._report, self._all_agents = report, all_agents

    def collect(self) -> Iterator[Metric]:
        report, me = self._report, self._report.nodes[0]
        yield _gauge("ready", "1 while input is taken.", [], {(): not me.unready})
        refused = me.reload is not None and me.reload.status == "refused"
        yield _gauge("config_refused", "1 if the last edit of the config was refused.", [], {(): refused})
        yield _gauge(
            "channel_up",
            "1 if the account is connected, and its messages and replies get through.",
            ["channel", "account"],
            {(one.channel, one.account_id): one.state == "connected" for one in report.channels},
        )
        yield _gauge(
            "model_up",
            "0 if the model's last call failed.",
            ["provider", "model"],
            {(one.provider, one.model): one.state == "ok" for one in report.models if one.state != "unknown"},
        )
        yield _gauge(
            "mcp_server_up",
            "1 if the MCP server is connected.",
            ["server"],
            {(one.name,): one.state == "connected" for one in report.mcp_servers},
        )
        yield from self._of_agents()

    def _of_agents(self) -> Iterator[Metric]:
        """A store that cannot be read has no counts, rather than zeros."""
        up = {one.id: one for one in self._report.agents if one.state == "ok"}
        yield _gauge(
            "agent_up",
            "1 if the agent runs in this process, and its store can be read.",
            ["agent"],
            {(agent,): agent in up for agent in self._all_agents},
        )
        for name, meaning, values in (
            (
                "oldest_input_seconds",
                "The age of the oldest message with no answer, apart from parked sessions.",
                [self._age_s(one.oldest_input_at) for one in up.values()],
            ),
            (
                "oldest_reply_seconds",
                "The age of the oldest reply that is still being tried.",
                [self._age_s(one.oldest_reply_at) for one in up.values()],
            ),
            ("pending_replies", "Replies still being tried.", [one.pending_replies for one in up.values()]),
            ("dead_letters", "Replies that were given up.", [one.dead_letters for one in up.values()]),
            ("set_aside_rows", "Rows set aside as unreadable.", [one.set_aside_rows for one in up.values()]),
        ):
            yield _gauge(name, meaning, ["agent"], {(agent,): n for agent, n in zip(up, values, strict=True)})

    def _age_s(self, at: int | None) -> float:
        return 0 if at is None else max(0, self._report.ts - at) / 1000


def _gauge(name: str, meaning: str, labels: list[str], values: dict[tuple[str, ...], float]) -> Metric:
    family = GaugeMetricFamily(f"trioclaw_{name}", meaning, labels=labels)
    for names, value in values.items():
        family.add_metric(names, value)
    return family
