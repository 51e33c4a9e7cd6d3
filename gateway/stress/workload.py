"""The clients of a stress run. They send a message again until it is acknowledged, and never after.

Each waits for the ends of its own messages, and tells the auditor which of them it has itself put at risk.
"""

import hmac
import itertools
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
import trio

import actors
from gateway import locator
from gateway.protocol.client import Client, Disconnected, connect
from gateway.protocol.frames import RpcError
from gateway.protocol.shapes import Json

SECRET = "the-bridge-of-a-stress-run"
AGENTS = ("a", "b")
MODES = ("followup", "steer", "collect", "interrupt")
ACTIONS = {"say": 12, "tool": 5, "spawn": 1, "approve": 1, "deny": 0.3, "sleep": 1, "/new": 1, "/stop": 0.3}
RETRY_S = 0.05
GIVE_UP_S = 3
DECIDE_EVERY_S = 0.4
QUEUE_CAP = actors.QueuePolicy().cap
RECOVERY_ATTEMPTS = 3
_ENDS = {"final": "answered", "aborted": "cancelled", "error": "failed"}


class Endpoint:
    """The WebSocket and HTTP clients for one gateway. Both are None while it cannot be reached."""

    def __init__(self, state_dir: Path) -> None:
        self.state_dir = state_dir
        self.client: Client | None = None
        self.http: actors.HttpClient | None = None

    async def stay_connected(self, hear_end: Callable[["Endpoint", Json], None]) -> None:
        while True:
            with suppress(Disconnected, RpcError):
                if location := locator.find(self.state_dir):
                    async with connect(location.url, location.token, caps=()) as client:
                        self.http = actors.HttpClient(location.url.replace("ws:", "http:"))
                        self.client = client
                        async for frame in client.events:
                            if frame["event"] == "chat" and frame["payload"]["state"] in _ENDS:
                                hear_end(self, frame["payload"])
            if self.http is not None:
                await self.http.aclose()
            self.client = self.http = None
            await trio.sleep(RETRY_S)


class Workload:
    """The conversations of a stress run. In a cluster, each attempt to send goes to a random node."""

    def __init__(self, endpoints: Sequence[Endpoint], auditor: actors.Auditor, seed: int) -> None:
        self.stopping = False
        self.interruptions = 0
        """How often turns may have been cut off so far."""
        self.unheard = defaultdict[int, dict[tuple[str, str], int]](dict)
        """For each conversation: the runs whose ends it awaits, with the interruptions before each was sent."""
        self.acknowledged_at: list[float] = []
        self._endpoints, self._auditor, self._seed = endpoints, auditor, seed

    def hear_end(self, endpoint: Endpoint, event: Json) -> None:
        """Report a run's end to the auditor. Every endpoint gets the event, so only one of them counts it."""
        if endpoint is self._endpoints[hash(event["runId"]) % len(self._endpoints)]:
            self._auditor.ended(event["agentId"], event["runId"], _ENDS[event["state"]])

    async def converse(self, number: int, pause_s: float) -> None:
        """Hold one conversation. Every fifth is a person on a channel, and the rest are clients in each queue mode."""
        rng = random.Random(f"{self._seed} {number}")
        for count in itertools.count():
            await trio.sleep(rng.uniform(0, 2 * pause_s))
            if self.stopping:
                return
            name = f"s{number}m{count}"
            text = f"{rng.choices(list(ACTIONS), list(ACTIONS.values()))[0]} {name}"
            interrupts = text.startswith("/") or (number % 5 != 4 and _mode(number) == "interrupt")
            for run in self.unheard[number]:
                if interrupts:
                    self._auditor.may_end(*run, "cancelled")
                if len(self.unheard[number]) >= QUEUE_CAP:
                    self._auditor.may_end(*run, "dropped")
            # A message may join an open turn, and then shares the interruptions that the turn has had.
            interruptions = min(self.unheard[number].values(), default=self.interruptions)
            while (sent := await self._try_send(number, name, text)) is None:  # noqa: ASYNC110
                await trio.sleep(RETRY_S)
            self.unheard[number][sent] = interruptions
            self.acknowledged_at.append(trio.current_time())

    async def await_ends(self, number: int) -> None:
        """Wait for each run's end. Only a lost connection repeats the wait, so an unannounced end stays unheard."""
        unheard = self.unheard[number]
        while True:
            await trio.sleep(RETRY_S)
            with suppress(Disconnected, RpcError):
                while unheard and (client := random.choice(self._endpoints).client):
                    agent, run_id = run = next(iter(unheard))
                    end = await client.call("agent.wait", runId=run_id, agentId=agent, timeoutMs=1e9)
                    interruptions = self.interruptions - unheard.pop(run)
                    if interruptions >= RECOVERY_ATTEMPTS and "could not be resumed" in end.get("error", ""):
                        self._auditor.may_end(agent, run_id, "failed")
                    self._auditor.heard(agent, run_id, end["outcome"])

    async def decide_approvals(self) -> None:
        """Approve or deny each call, as its arguments say. A decision that a fault cuts off is made again."""
        while True:
            await trio.sleep(DECIDE_EVERY_S)
            with suppress(Disconnected, RpcError), trio.move_on_after(GIVE_UP_S):
                if client := random.choice(self._endpoints).client:
                    for wait in (await client.call("waits.list", kind="approval"))["waits"]:
                        deserved = msgspec.json.decode(wait["arguments"])["deserved"]
                        await client.call(
                            "waits.resolve", id=wait["id"], agentId=wait["agentId"], value=deserved
                        )

    async def _try_send(self, number: int, name: str, text: str) -> tuple[str, str] | None:
        """Send a message once. Returns the agent and the run's id if it is acknowledged."""
        with trio.move_on_after(GIVE_UP_S):
            send = self._post if number % 5 == 4 else self._send
            return await send(random.choice(self._endpoints), number, name, text)
        return None

    async def _send(self, endpoint: Endpoint, number: int, name: str, text: str) -> tuple[str, str] | None:
        agent, client = AGENTS[number % 2], endpoint.client
        key = f"agent:{agent}:s{number}"
        with suppress(Disconnected, RpcError):
            if client is None:
                return None
            try:
                await client.call(
                    "chat.send",
                    sessionKey=key,
                    message=text,
                    idempotencyKey=name,
                    queueMode=_mode(number),
                )
            except RpcError as error:
                if "archived" in str(error):  # The cap on sessions has archived this one.
                    await client.call("sessions.patch", key=key, archived=False)
                return None
            self._auditor.acknowledged(agent, name)
            return agent, name
        return None

    async def _post(self, endpoint: Endpoint, number: int, name: str, text: str) -> tuple[str, str] | None:
        body = msgspec.json.encode({"id": name, "chat": f"P{number}", "sender": f"P{number}", "text": text})
        now = str(actors.system_clock() // 1000)
        signature = hmac.digest(SECRET.encode(), f"{now}.".encode() + body, "sha256").hex()
        headers = {"x-trioclaw-timestamp": now, "x-trioclaw-signature": f"sha256={signature}"}
        with suppress(actors.HttpError):
            if endpoint.http is None:
                return None
            answer = await endpoint.http.request("POST", "/channels/bridge", body, headers=headers)
            if answer.status == 200:
                run_id = msgspec.json.decode(answer.body)["runId"]
                self._auditor.acknowledged(AGENTS[0], run_id, actors.Route("bridge", f"P{number}"))
                return AGENTS[0], run_id
        return None


def _mode(number: int) -> str:
    return MODES[number // 2 % len(MODES)]
