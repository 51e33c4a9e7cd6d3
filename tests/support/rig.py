"""A real host on real SQLite files, in virtual time."""

from contextlib import asynccontextmanager

import trio

from actors import AgentSpec, Inbound, QueuePolicy, ScriptedBackend, SessionPolicy, ToolCall, open_host
from actors.agent.session import LEAVE_AFTER_S
from actors.core.turn.asides import RECALL_HEAD
from actors.core.turn.envelopes import ENVELOPE_HEAD

EPOCH_MS = 1_800_000_000_000  # 2027-01-15 08:00 UTC
MINUTE, HOUR, DAY = 60, 3600, 86_400


def check_pairing(messages):
    assert messages[0].role == "user" and messages[-1].role != "assistant"
    unanswered = []
    for message in messages:
        if message.role == "tool":
            assert message.call_id == unanswered.pop(0)
        else:
            assert not unanswered and (message.text.strip() or message.calls or message.images)
            unanswered = [call.id for call in message.calls]
    assert not unanswered


class StrictBackend(ScriptedBackend):
    """Like a provider, it takes only a well-formed request."""

    async def complete(self, request, stream):
        check_pairing(request.messages)
        return await super().complete(request, stream)


def echo(request):
    return f"re: {request.messages[-1].text}"


def slow(seconds, answer=echo):
    async def step(request):
        await trio.sleep(seconds)
        return answer(request) if callable(answer) else answer

    return step


def hang(request):
    return trio.sleep_forever()


def call(name, arguments="{}", id="c1"):
    return ToolCall(id, name, arguments)


def queue(mode, **more):
    return SessionPolicy(queue=QueuePolicy(mode=mode, **more))


def text_in(request):
    return "\n".join([request.system, *(message.text for message in request.messages)])


def without_envelopes(request):
    return [message for message in request.messages if not message.text.startswith(ENVELOPE_HEAD)]


def recalled_in(request):
    return "\n".join(message.text for message in request.messages if message.text.startswith(RECALL_HEAD))


async def say(host, text, key="chat", **more):
    return await host.send(Inbound.to(key, text, **more))


async def ask(host, text, key="chat", **more):
    return await (await say(host, text, key, **more)).result()


async def tell(host, inbound):
    return await (await host.send(inbound)).result()


async def lines(host, key="chat", agent=None, **more):
    page = await host.session(key, agent).history(limit=1000, **more)
    return [f"{entry.role}: {entry.text}" for entry in page.entries]


async def settle():
    """Let everything happen that needs no time to pass."""
    await trio.sleep(0.001)


async def go_idle():
    await trio.sleep(LEAVE_AFTER_S + 1)


class Rig:
    def __init__(self, state):
        self.state = state
        self.backend = StrictBackend(echo)
        self.spec, self.options = {}, {"policy": queue("followup")}
        self.jumped_s = 0

    def script(self, *steps):
        self.backend.steps = list(steps)

    def clock(self):
        return EPOCH_MS + round((trio.current_time() + self.jumped_s) * 1000)

    def open(self, agents=None, **options):
        agents = agents or [AgentSpec("main", self.backend, **self.spec)]
        return open_host(self.state, agents, clock=self.clock, inline=True, **self.options | options)

    @asynccontextmanager
    async def crashing(self, agents=None, **options):
        """The host gets no chance to write anything once the block ends."""
        with trio.CancelScope() as scope:
            async with self.open(agents, **options) as host:
                yield host
                await settle()
                scope.cancel()
                await trio.sleep_forever()
