"""A chat service with edits and buttons, in memory."""

import trio

from actors import DeliveryError, RichChannel


class RichChat(RichChannel):
    """`before` and `after` get each call's name and message, and may return an error to raise, or "hang"."""

    name, has_buttons = "chat", True

    def __init__(self):
        self.messages, self.calls, self._ids = {}, [], {}
        self.before = self.after = lambda name, message: None

    @property
    def texts(self):
        return [message.text for message in self.messages.values()]

    @property
    def names(self):
        return [name for name, _ in self.calls]

    async def post(self, message):
        await self._begin("post", message)
        if not (self.idempotent and message.key in self._ids):
            self._ids[message.key] = f"m{len(self.calls)}"
            self.messages[self._ids[message.key]] = message
        await _act(self.after("post", message))
        return self._ids[message.key]

    async def edit(self, message_id, message):
        await self._begin("edit", message)
        if message_id not in self.messages:
            raise DeliveryError("It is gone.", "permanent")
        self.messages[message_id] = message
        await _act(self.after("edit", message))

    async def delete(self, route, message_id):
        await self._begin("delete", None)
        self.messages.pop(message_id, None)
        await _act(self.after("delete", None))

    async def _begin(self, name, message):
        await _act(self.before(name, message))
        self.calls.append((name, trio.current_time()))


async def _act(fault):
    if fault == "hang":
        await trio.sleep_forever()
    if fault:
        raise fault
