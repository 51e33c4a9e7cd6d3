"""A stand-in for Slack's Web API and Socket Mode."""

import json
import math
import secrets
import time
from contextlib import suppress
from urllib.parse import parse_qsl

from trio_websocket import ConnectionClosed, serve_websocket

from tests.support.services.base import File, Shown, StandIn
from tests.support.services.slack_text import are_valid, shown_as

TEXT_MAX_CHARS = 4000
TAKES_JSON = ("auth.", "apps.", "chat.", "assistant.", "conversations.open", "files.complete")
SCOPES = {
    "chat.postMessage": "chat:write",
    "conversations.open": "im:write",
    "conversations.replies": "channels:history",
    "files.getUploadURLExternal": "files:write",
    "files.info": "files:read",
    "users.info": "users:read",
}


class Refusal(Exception):
    """The argument is Slack's word for the error."""


class Slack(StandIn):
    """`asked` has each call's method and arguments. `min_gap_s` limits the rate of new messages in one chat."""

    name = "slack"
    has_buttons = True
    pings_all = "<!channel> @channel"
    people = {"ann": "UANN", "bob": "UBOB", "eve": "UEVE", "robot": "UROBOT"}
    targets = {"ann": "user:UANN", "bob": "user:UBOB", "eve": "user:UEVE", "room": "channel:CROOM"}
    CHATS = {"ann": "DANN", "bob": "DBOB", "eve": "DEVE", "room": "CROOM"}

    def __init__(self, server):
        super().__init__(server)
        self.unacknowledged, self.port, self.socket = {}, None, None
        self.greeting = [{"type": "hello", "num_connections": 1}]
        self.asked, self.lacks_scopes, self.min_gap_s, self.page_max = [], set(), 0, 1000
        self.messages, self.stored_files = {}, {}
        self._posted_at = {}
        keys = {
            "botToken": "xoxb-SECRET",
            "appToken": "xapp-SECRET",
            "apiRoot": self.url,
            "allowFrom": ["UANN", "UBOB"],
        }
        self.config = {"slack": keys}

    async def start(self, nursery):
        self.port = (await nursery.start(serve_websocket, self._connected, "127.0.0.1", 0, None)).port

    async def _connected(self, request):
        socket = await request.accept()
        with suppress(ConnectionClosed):
            for frame in self.greeting:
                await socket.send_message(json.dumps(frame))
            done = set()
            while fresh := [name for name in self.unacknowledged if name not in done]:
                # Slack tries them again.
                done.add(fresh[0])
                await socket.send_message(self.unacknowledged[fresh[0]])
            self.socket = socket
            while True:
                self.unacknowledged.pop(json.loads(await socket.get_message())["envelope_id"], None)

    async def say(
        self, chat, text, *, sender=None, mention=True, reply_to=None, thread=None, files=(), **more
    ):
        """`more` are further fields of the event. Slack has no replies but threads."""
        sender = sender or (chat if chat in self.people else "ann")
        fields = {"type": "message", "channel": self.CHATS[chat], "user": self.people.get(sender, sender)}
        if sender == "robot":
            fields |= {"bot_id": "BROBOT", "bot_profile": {"name": "Robot"}}
        if parent := self.messages.get(thread or reply_to):
            fields |= {"thread_ts": parent.get("thread_ts", parent["ts"]), "parent_user_id": parent["user"]}
        if files:
            fields |= {"subtype": "file_share", "files": [self._file_object(file) for file in files]}
        written = "<@UBOT> " * (chat == "room" and mention) + _escaped(text)
        events = [fields | {"text": piece, "ts": self._ts()} | more for piece in _cut(written)]
        for event in events:
            self.messages[event["ts"]] = event
            await self.emit(event | {"channel_type": "channel" if chat == "room" else "im"})
            if "<@UBOT>" in event["text"] and chat == "room":
                await self.emit(event | {"type": "app_mention"})
        return events[0]["ts"]

    async def edit(self, chat, message_id, text):
        before, ts = self.messages[message_id], self._ts()
        after = before | {"text": _escaped(text), "edited": {"user": before["user"], "ts": ts}}
        await self._changed(before, after, ts)

    async def unfurl(self, message_id):
        """Slack adds a link's preview by changing the message."""
        before = self.messages[message_id]
        await self._changed(before, before | {"attachments": [{"title": "A page"}]}, self._ts())

    async def _changed(self, before, after, ts):
        self.messages[after["ts"]], chat = after, after["channel"]
        event = {"type": "message", "subtype": "message_changed", "hidden": True, "channel": chat, "ts": ts}
        kind = "im" if chat.startswith("D") else "channel"
        await self.emit(event | {"channel_type": kind, "message": after, "previous_message": before})

    async def press(self, chat, message_id, label, sender=None):
        message = self.messages[message_id]
        [action] = [
            button | {"block_id": block["block_id"], "action_ts": self._ts()}
            for block in message["blocks"]
            for button in block["elements"] * (block["type"] == "actions")
            if button["text"]["text"] == label
        ]
        payload = {
            "type": "block_actions",
            "user": {"id": self.people[sender or (chat if chat in self.people else "ann")]},
            "team": {"id": "T1"},
            "channel": {"id": self.CHATS[chat]},
            "container": {"type": "message", "message_ts": message_id, "channel_id": self.CHATS[chat]},
            "message": message,
            "actions": [action],
        }
        await self.envelope("interactive", payload)

    async def slash(self, chat_id, command, text=""):
        payload = {"team_id": "T1", "channel_id": chat_id, "user_id": "UANN", "trigger_id": self._ts()}
        await self.envelope("slash_commands", payload | {"command": command, "text": _escaped(text)})

    async def emit(self, event):
        await self.envelope("events_api", {"type": "event_callback", "team_id": "T1", "event": event})

    async def envelope(self, kind, payload):
        name = secrets.token_hex(8)
        self.unacknowledged[name] = json.dumps({"type": kind, "envelope_id": name, "payload": payload})
        with suppress(ConnectionClosed):
            if self.socket is not None:
                await self.socket.send_message(self.unacknowledged[name])

    async def shown(self, chat):
        mine = [one for one in list(self.messages.values()) if one["user"] == "UBOT"]
        return [self._shown(one) for one in mine if one["channel"] == self.CHATS.get(chat, chat)]

    def _shown(self, message):
        if "files" in message:
            files = [self.stored_files[file["id"]] for file in message["files"]]
            return Shown(message["ts"], files=files, reply_to=message.get("thread_ts", ""))
        shown = shown_as(message)
        shown.earlier_texts = message.get("earlier_texts", [])
        return shown

    def _ts(self):
        return f"{int(time.time())}.{next(self._ids):06}"

    def _file_object(self, file):
        self.stored_files[file_id := f"F{next(self._ids)}"] = file
        url = f"{self.url}/files-pri/{file_id}"
        about = {"id": file_id, "name": file.name, "mimetype": file.media_type, "size": len(file.data)}
        voice = {"subtype": "slack_audio"} if file.media_type == "audio/ogg" else {}
        return about | {"mode": "hosted", "url_private": url, "url_private_download": url} | voice

    def answer(self, path, headers, data):
        if path.startswith(("/files-pri/", "/upload/")):
            return self._transfer(path, headers, data)
        method, _, query = path[1:].partition("?")
        params = dict(parse_qsl(query))
        if "json" not in headers.get("content-type", ""):
            params |= parse_qsl(data.decode())
        elif data and method.startswith(TAKES_JSON):
            params |= json.loads(data)
        self.asked.append((method, params))
        if headers["authorization"] != f"Bearer {'xapp' if method.startswith('apps.') else 'xoxb'}-SECRET":
            return 200, {}, {"ok": False, "error": "invalid_auth"}
        if SCOPES.get(method) in self.lacks_scopes:
            return 200, {}, {"ok": False, "error": "missing_scope", "needed": SCOPES[method]}
        if path in self.server.pages:
            return 200, {}, self.server.pages[path]
        try:
            answer = getattr(self, f"_{method.replace('.', '_')}", self._unknown)(params)
        except Refusal as refusal:
            return 200, {}, {"ok": False, "error": str(refusal)}
        except KeyError:
            return 200, {}, {"ok": False, "error": "invalid_arguments"}
        return answer if isinstance(answer, tuple) else (200, {}, {"ok": True} | answer)

    def _transfer(self, path, headers, data):
        file_id = path.rpartition("/")[2]
        if path.startswith("/upload/"):
            name, length = self.stored_files[file_id]
            if len(data) != length:
                return 400, {}, b"Wrong length"
            self.stored_files[file_id] = File(name, "", data)
            return 200, {"content-type": "text/plain"}, b"OK - %d" % length
        if self.download_faults:
            self.download_faults -= 1
            return 503, {}, b""
        if headers["authorization"] != "Bearer xoxb-SECRET" or "files:read" in self.lacks_scopes:
            return 200, {"content-type": "text/html; charset=utf-8"}, b"<!DOCTYPE html>Sign in"
        file = self.stored_files.get(file_id)
        return (200, {"content-type": file.media_type}, file.data) if file else (404, {}, b"")

    def _unknown(self, params):
        raise Refusal("unknown_method")

    def _auth_test(self, params):
        return {"user_id": "UBOT", "bot_id": "BBOT", "team_id": "T1"}

    def _apps_connections_open(self, params):
        return {"url": f"ws://127.0.0.1:{self.port}/link?ticket=SECRET"}

    def _assistant_threads_setStatus(self, params):
        return {}

    def _users_info(self, params):
        return {"user": {"id": params["user"], "profile": {"display_name": params["user"][1:].title()}}}

    def _conversations_info(self, params):
        if params["channel"] not in self.CHATS.values():
            raise Refusal("channel_not_found")
        return {"channel": {"id": params["channel"], "is_mpim": False}}

    def _conversations_open(self, params):
        return {"channel": {"id": f"D{params['users'][1:]}"}}

    def _conversations_replies(self, params):
        """Every page begins with the thread's start."""
        if params["ts"] not in self.messages:
            raise Refusal("thread_not_found")
        replies = [
            one
            for one in list(self.messages.values())
            if one.get("thread_ts") == params["ts"] and one["ts"] < params.get("latest", "9")
        ]
        first = int(params.get("cursor", 0))
        end = first + min(int(params.get("limit", 1000)), self.page_max)
        more = {"response_metadata": {"next_cursor": str(end)}} if end < len(replies) else {}
        return {"messages": [self.messages[params["ts"]], *replies[first:end]], "has_more": bool(more)} | more

    def _files_info(self, params):
        return {"file": self._file_object(self.stored_files[params["file"]])}

    def _files_getUploadURLExternal(self, params):
        if not int(params["length"]):
            raise Refusal("missing_argument")
        self.stored_files[file_id := f"F{next(self._ids)}"] = params["filename"], int(params["length"])
        return {"file_id": file_id, "upload_url": f"{self.url}/upload/{file_id}"}

    def _files_completeUploadExternal(self, params):
        files = json.loads(params["files"])
        if not all(isinstance(self.stored_files.get(file["id"]), File) for file in files):
            raise Refusal("file_not_found")
        if not params["channel_id"].startswith(("C", "G", "D")):
            raise Refusal("invalid_channel")
        return self._add(params | {"channel": params["channel_id"], "files": files, "text": ""}, [""])

    def _chat_postMessage(self, params):
        self._check_content(params)
        chat = {"#room": "CROOM", "room": "CROOM"}.get(params["channel"], params["channel"])
        if not (chat.isalnum() and chat.startswith(("C", "G", "D", "U", "W"))):
            raise Refusal("channel_not_found")
        chat = f"D{chat[1:]}" if chat.startswith(("U", "W")) else chat
        texts = [params["text"]] if params.get("blocks") else _cut(params["text"])
        return self._add(params | {"channel": chat}, texts)

    def _add(self, message, texts):
        chat, now = message["channel"], time.monotonic()
        if (wait_s := self._posted_at.get(chat, -math.inf) + self.min_gap_s - now) > 0:
            return 429, {"retry-after": str(math.ceil(wait_s))}, {"ok": False, "error": "ratelimited"}
        if self.faults:
            return self.faults.pop(0)
        self._posted_at[chat] = now
        for text in texts:
            ts = self._ts()
            self.messages[ts] = message | {"text": text, "ts": ts, "user": "UBOT", "bot_id": "BBOT"}
        about = {"files": message["files"]} if "files" in message else {"channel": chat, "ts": ts}
        return self.accept(message, {"ok": True} | about)

    def _chat_update(self, params):
        before = self._mine(params)
        self._check_content(params)
        if len(params["text"].encode()) > TEXT_MAX_CHARS:  # The reference says characters; this is stricter.
            raise Refusal("msg_too_long")
        earlier = [*before.get("earlier_texts", ()), shown_as(before).text]
        self.messages[params["ts"]] = before | params | {"mrkdwn": True, "earlier_texts": earlier}
        return {"channel": params["channel"], "ts": params["ts"]}

    def _chat_delete(self, params):
        del self.messages[self._mine(params)["ts"]]
        return {}

    def _mine(self, params):
        message = self.messages.get(params["ts"])
        if message is None or message["channel"] != params["channel"]:
            raise Refusal("message_not_found")
        if message["user"] != "UBOT":
            raise Refusal("cant_update_message")
        return message

    def _check_content(self, params):
        blocks = params.get("blocks") or []
        if not (params.get("text") or blocks):
            raise Refusal("no_text")
        has_markup = any(one["type"] == "section" for one in blocks) if blocks else params.get("mrkdwn", True)
        if not are_valid(blocks) or (self.refuses_formatting and has_markup):
            raise Refusal("invalid_blocks")


def _escaped(text):
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _cut(text):
    """Slack makes several messages of a long text, at a line's end if it can."""
    pieces = []
    while len(text) > TEXT_MAX_CHARS:
        end = text.rfind("\n", 0, TEXT_MAX_CHARS) + 1 or TEXT_MAX_CHARS
        pieces.append(text[:end].rstrip("\n"))
        text = text[end:]
    return [*pieces, text]
