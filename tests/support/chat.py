"""A channel inside the test's process. `before` and `after` may give an error to raise, or "hang"."""

import trio

from actors import Channel


class Chat(Channel):
    name = "chat"

    def __init__(self):
        self.arrived, self.keys = [], []
        self.before = self.after = lambda route, text: None

    async def send(self, route, text, key):
        await self._act(self.before(route, text))
        self.arrived.append(f"{route.to}{'/' * bool(route.thread)}{route.thread}: {text}")
        self.keys.append(key)
        await self._act(self.after(route, text))

    async def _act(self, fault):
        if fault == "hang":
            await trio.sleep_forever()
        if fault:
            raise fault
