"""The model and the chat services of a simulated world. What a host does in the instant after its death is not seen."""

import math
import re
from contextlib import asynccontextmanager

import trio

from actors import Backend, Channel, Completion, DeliveryError, ModelError, RichChannel, Violation
from tests.simulator import desk
from tests.support.rig import call, check_pairing

CALLS = {"tool": call("stamp"), "spawn": call("sessions_spawn", '{"task": "task"}')}


class Model(Backend):
    name, silence_s = "sim/model", 20

    def __init__(self, world):
        self.world, self.away_until = world, -math.inf

    async def complete(self, request, stream):
        world, chance = self.world, self.world.chance
        check_pairing(request.messages)
        last = request.messages[-1].text
        if last.startswith("poison"):  # It kills the process before the model starts, in fair weather too.
            world.crash()
        await trio.sleep(chance.uniform(0, 1))
        if trio.current_time() < self.away_until:
            raise ModelError("Away.", "transient")
        if world.happens("model", 4):
            kind = chance.choice(["transient", "transient", "failed", "overflow"])
            if kind != "transient" and not request.ephemeral:
                world.made_fail(unanswered_in(request))
            raise ModelError("Away.", kind)
        world.auditor.model_called()
        stream.text("re")
        await trio.sleep(99 if world.happens("model") else chance.uniform(0, 3))
        asked = next(message.text for message in reversed(request.messages) if message.role == "user")
        if (word := last.partition(" ")[0]) in desk.ACTIONS:
            # Now and then two calls wait side by side.
            words = [word, *chance.choice([[], [], [], ["refund"], ["order"]])]
            calls = [call(one, world.desk.arguments(), f"c{place}") for place, one in enumerate(words)]
            return Completion(f"on {asked[-30:].strip()}", calls=tuple(calls))
        if tool := CALLS.get(last.partition(" ")[0]):
            return Completion(f"on {asked[-30:].strip()}", calls=(tool,))
        return Completion(f"re {asked[-30:].strip()}")


def unanswered_in(request):
    """The names of the messages that follow the last whole reply."""
    names = []
    for message in request.messages:
        if message.role == "assistant" and not message.calls and message.stop != "aborted":
            names = []
        elif message.role == "user":
            names += re.findall(r"s\d+m\d+", message.text)
    return names


class Service(Channel):
    """One that is not `idempotent` shows every repeat."""

    def __init__(self, world, name, idempotent):
        self.world, self.name, self.idempotent = world, name, idempotent
        self.keys, self.latest = set(), {}

    async def send(self, route, text, key):
        world = self.world
        await trio.sleep(world.chance.uniform(0, 1))
        if world.happens("send", 4):
            raise DeliveryError("Away.", "not-sent")
        if not (self.idempotent and key in self.keys) and not world.dead:
            self.keys.add(key)
            world.auditor.delivered(route, text)
            world.desk.note_arrival(route, text)
        if world.happens("send", 4):
            self.doubt(route)
            raise DeliveryError("No answer.", "unknown")

    def doubt(self, *routes):
        """The host has not learnt, or not recorded, what became of its latest send to these chats, or to all."""
        for route in () if self.idempotent else routes or self.latest:
            self.world.auditor.in_doubt(route, self.latest[route])


class RichService(RichChannel):
    """`plain` with previews. A preview counts as a message once an edit has made it one."""

    def __init__(self, plain, preview):
        self.plain, self.world, self.preview = plain, plain.world, preview
        self.name, self.idempotent = plain.name, plain.idempotent
        self.previews, self.ended = set(), {}

    async def post(self, message):
        if not is_preview(message):
            await self.plain.send(message.route, message.text, message.key)
            return "reply"
        async with self.call():
            if message.key not in self.ended and not self.world.dead:
                self.previews.add(message.key)
        return message.key

    async def edit(self, message_id, message):
        async with self.call():
            if self.world.dead or self.ended.get(message_id) == message.text:
                return
            if message_id in self.ended:
                self.world.violations.append(Violation("preview", f"{message_id} was edited after its end"))
            elif not is_preview(message):
                self.end(message_id, message.text)
                self.world.auditor.delivered(message.route, message.text)
                self.world.desk.note_arrival(message.route, message.text)

    async def delete(self, route, message_id):
        async with self.call():
            if self.ended.get(message_id):
                self.world.violations.append(Violation("preview", f"The reply {message_id} was deleted"))
            elif not self.world.dead:
                self.end(message_id, "")

    def end(self, message_id, text):
        self.world.note("preview", "edited" if text else "deleted")
        self.previews.discard(message_id)
        self.ended[message_id] = text

    @asynccontextmanager
    async def call(self):
        await trio.sleep(self.world.chance.uniform(0, 1))
        if self.world.happens("send", 2):
            raise DeliveryError("Away.", "not-sent")
        yield
        if self.world.happens("send", 2):
            raise DeliveryError("No answer.", "unknown")

    def left_over(self):
        """Without an idempotency key, a preview whose id was never learnt has to stay."""
        return [Violation("preview", f"{key} stays in its chat") for key in self.previews if self.idempotent]


def is_preview(message):
    return message.text == "re" or message.text.startswith("Working…")
