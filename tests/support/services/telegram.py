"""A stand-in for Telegram's Bot API."""

import json
import threading

from tests.support.services.base import StandIn


class Telegram(StandIn):
    CHATS = {"ann": 11, "bob": 12, "room": -100}

    def __init__(self, server):
        super().__init__(server)
        self.updates, self._changed = [], threading.Condition()
        self.config = {"telegram": {"botToken": "1:SECRET", "apiRoot": self.url, "allowFrom": [11, "tg:12"]}}

    async def say(self, chat, text, sender=None, **more):
        room = chat == "room"
        self.post(
            self.CHATS[chat], sender or (11 if room else self.CHATS[chat]), "@claw_bot " * room + text, **more
        )

    def post(self, chat, sender, text, forum=False, **more):
        number, kind = next(self._ids), "private" if chat > 0 else "supergroup"
        message = {"message_id": number, "from": {"id": sender, "first_name": "Ann"}, "text": text, **more}
        with self._changed:
            self.updates.append(
                {
                    "update_id": number,
                    "message": message | {"chat": {"id": chat, "type": kind, "is_forum": forum}},
                }
            )
            self._changed.notify_all()

    async def replies(self, chat):
        return [body["text"] for body in self.sent if int(body["chat_id"]) == self.CHATS[chat]]

    def answer(self, path, headers, data):
        body, (root, _, method) = json.loads(data), path.rpartition("/")
        if root != "/bot1:SECRET":
            return 401, {}, {"ok": False, "description": "Unauthorized"}
        if method == "sendMessage":
            assert 0 < len(body["text"].encode("utf-16-le")) <= 8192
            return self.accept(body, {"ok": True, "result": {}})
        if method == "getUpdates":
            with self._changed:
                self.updates = [one for one in self.updates if one["update_id"] >= body.get("offset", 0)]
                self._changed.wait_for(lambda: self.updates, body["timeout"])
                return 200, {}, {"ok": True, "result": self.updates[:100]}
        return (
            200,
            {},
            {"ok": True, "result": {"id": 1, "username": "claw_bot"} if method == "getMe" else True},
        )
