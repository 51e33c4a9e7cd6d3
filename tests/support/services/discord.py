"""A stand-in for Discord's HTTP API and file server, with their documented limits. The socket is in discord_gateway."""

import email
import email.policy
import json
import re
import threading
import time
from datetime import UTC, datetime
from urllib.parse import parse_qsl, quote, urlsplit

from tests.support.services import discord_objects as objects
from tests.support.services.base import File, StandIn
from tests.support.services.discord_gateway import Gateway
from tests.support.services.discord_objects import BOT, GUILD, PEOPLE, TOKEN

CONTENT_MAX, UPLOAD_MAX_BYTES = 2000, 10 << 20


class Error(Exception):
    """The arguments are the status, Discord's code and its message."""


def demand(condition, what):
    if not condition:
        raise Error(400, 50035, f"Invalid Form Body: {what}")


class Discord(StandIn):
    name, people, idempotent, has_buttons = "discord", PEOPLE, True, True
    CHATS = {"ann": "301", "bob": "302", "eve": "303", "room": "400"}
    targets = {"room": "channel:400"} | {chat: f"user:{PEOPLE[chat]}" for chat in ("ann", "bob", "eve")}

    def __init__(self, server):
        super().__init__(server)
        allowed = [PEOPLE["ann"], PEOPLE["bob"]]
        keys = {"token": TOKEN, "apiRoot": self.url, "allowFrom": allowed, "guilds": {GUILD: {}}}
        self.config = {"discord": keys}
        self.channels = {"400": objects.text_channel("400", "general")}
        self.channels |= {
            self.CHATS[one]: objects.direct_chat(self.CHATS[one], one) for one in ("ann", "bob", "eve")
        }
        self.messages, self.roles, self.menu, self.acknowledged = {}, {}, None, {}
        self.gateway = Gateway(lambda: objects.guild(list(self.channels.values())))
        self.requests = []
        """The method, path and JSON of each call."""
        self.sends_a_window, self.window_s, self.rate_limited = None, 5, 0
        self.signature, self.may_read_history = "1", True
        self._files, self._nonces, self._interactions, self._bots, self._windows = {}, {}, {}, {}, {}
        self._last_id, self._lock = 0, threading.RLock()

    async def start(self, nursery):
        await self.gateway.start(nursery)

    async def say(
        self, chat, text, *, sender=None, mention=True, reply_to=None, thread=None, files=(), **more
    ):
        channel = self.CHATS.get(chat, chat)
        sender = sender or (chat if chat in PEOPLE else "ann")
        tag = f"<@{BOT}> " if mention and "guild_id" in self.channels[channel] else ""
        if len(tag + text) > CONTENT_MAX:  # The app makes a file of a long paste.
            text, files = "", [*files, File("message.txt", "text/plain; charset=utf-8", text.encode())]
        with self._lock:
            if thread is not None:
                channel = self._thread(channel, thread, "A thread")["id"]
            return self._add(channel, objects.user(sender), (tag + text).strip(), files, reply_to, more)["id"]

    async def edit(self, chat, message_id, text):
        self._change(self.messages[message_id], content=text)

    async def press(self, chat, message_id, label, sender=None):
        message = self.messages[message_id]
        [button] = [
            one for row in message["components"] for one in row["components"] if one["label"] == label
        ]
        data = {"component_type": 2, "custom_id": button["custom_id"]}
        return self._interact(message["channel_id"], sender or chat, 3, data, message=message)

    async def command(self, chat, name, arguments=None, sender=None):
        assert name in [one["name"] for one in self.menu]
        options = [{"name": "arguments", "type": 3, "value": arguments}] if arguments else []
        data = {"id": "77", "name": name, "type": 1, "options": options}
        return self._interact(self.CHATS[chat], sender or chat, 2, data)

    async def shown(self, chat):
        channel = self.CHATS.get(chat, chat)
        with self._lock:
            return [
                objects.as_shown(message, *self._bots[message["id"]])
                for message in self.messages.values()
                if message["id"] in self._bots
                and channel in (message["channel_id"], self.channels[message["channel_id"]].get("parent_id"))
            ]

    def _new_id(self):
        self._last_id = max(self._last_id + 1, (round(time.time() * 1000) + 1 - 1_420_070_400_000) << 22)
        return str(self._last_id)

    def _add(self, channel, author, content, files, reply_to, more):
        message = objects.message(self._new_id(), channel, author, content)
        for file in files:
            self._files[file_id := self._new_id()] = file
            url = f"{self.url}/attachments/{channel}/{file_id}/{quote(file.name)}"
            message["attachments"].append(objects.attachment(file_id, file, url))
            message["flags"] |= (file.media_type == "audio/ogg") << 13
        if reply_to:
            reference = {"type": 0, "message_id": reply_to, "channel_id": channel}
            message |= {
                "type": 19,
                "message_reference": reference,
                "referenced_message": self.messages[reply_to],
            }
        self.messages[message["id"]] = message = message | more
        self.channels[channel]["last_message_id"] = message["id"]
        self._announce("MESSAGE_CREATE", message)
        return message

    def _change(self, message, **fields):
        message |= fields | {"edited_timestamp": datetime.now(UTC).isoformat()}
        self._announce("MESSAGE_UPDATE", message)

    def _signed(self, message):
        signed = [one | {"url": f"{one['url']}?hm={self.signature}"} for one in message["attachments"]]
        return message | {"attachments": signed}

    def _announce(self, event, message):
        """Only the gateway tells a message's guild and its sender's roles."""
        message = self._signed(message)
        if "guild_id" in self.channels[message["channel_id"]]:
            message |= {
                "guild_id": GUILD,
                "member": objects.member(self.roles.get(message["author"]["id"], [])),
            }
        self.gateway.dispatch(event, message)

    def _thread(self, parent, message_id, name):
        if message_id not in self.channels:
            self.channels[message_id] = objects.thread(message_id, parent, name)
            self.gateway.dispatch("THREAD_CREATE", self.channels[message_id])
        return self.channels[message_id]

    def _interact(self, channel, sender, kind, data, **more):
        user = objects.user(sender if sender in PEOPLE else "ann")
        with self._lock:
            event = objects.interaction(self._new_id(), self.channels[channel], kind, data) | more
        in_guild = {
            "guild_id": GUILD,
            "member": objects.member(self.roles.get(user["id"], [])) | {"user": user},
        }
        self._interactions[event["id"]] = (event["token"], kind, time.monotonic())
        self.gateway.dispatch(
            "INTERACTION_CREATE", event | (in_guild if "guild_id" in event["channel"] else {"user": user})
        )
        return event["id"]

    def answer(self, path, headers, data):
        url, method = urlsplit(path), headers[":method"]
        query, parts = dict(parse_qsl(url.query)), url.path.strip("/").split("/")
        if parts[0] == "attachments":
            return self._download(parts[2], query, headers)
        if headers["authorization"] != f"Bot {TOKEN}":
            return 401, {}, {"message": "401: Unauthorized", "code": 0}
        if not re.match(r"DiscordBot \(.+, .+\)", headers["user-agent"]):
            return 403, {}, {"message": "Cloudflare is blocking your request", "code": 40333}
        body, files = _read(headers["content-type"], data)
        self.requests.append((method, url.path, body))
        try:
            with self._lock:
                if (method, parts[0], parts[2:]) == ("POST", "channels", ["messages"]):
                    return self._create(self._channel(parts[1])["id"], body, files)
                found = self._call(method, parts, query, body)
                return 200, {}, b"" if found is None else json.dumps(found).encode()
        except Error as error:
            return error.args[0], {}, {"code": error.args[1], "message": error.args[2]}

    def _call(self, method, parts, query, body):
        match method, *parts:
            case "GET", "gateway", "bot":
                return self.gateway.entrance()
            case "POST", "users", "@me", "channels":
                chats = [one for one in self.channels.values() if one["type"] == 1]
                found = [one for one in chats if one["recipients"][0]["id"] == body["recipient_id"]]
                demand(found, "recipient_id")
                return found[0]
            case "PUT", "applications", objects.APPLICATION, "commands":
                for one in [*body, *(option for command in body for option in command["options"])]:
                    demand(re.fullmatch(r"[-_a-z0-9]{1,32}", one["name"]), "name")
                    demand(1 <= len(one["description"]) <= 100, "description")
                self.menu = body
                return body
            case "POST", "interactions", interaction, token, "callback":
                own_token, kind, since = self._interactions.pop(interaction, ("", 0, 0))
                if token != own_token or time.monotonic() - since > 3:
                    raise Error(404, 10062, "Unknown interaction")
                demand(body["type"] in ((4, 5) if kind == 2 else (4, 5, 6, 7)), "type")
                self.acknowledged[interaction] = body
                return None
            case "GET", "guilds", objects.GUILD, "roles":
                return objects.ROLES
            case "GET", "guilds", objects.GUILD, "members", person:
                return objects.member(self.roles.get(person, []))
            case _, "channels", channel, *rest:
                return self._in_channel(method, self._channel(channel), rest, query, body)
        raise Error(404, 0, "404: Not Found")

    def _in_channel(self, method, channel, parts, query, body):
        own = {one["id"]: one for one in self.messages.values() if one["channel_id"] == channel["id"]}
        match method, *parts:
            case ("GET",):
                return channel
            case "POST", "typing":
                return None
            case "GET", "messages":
                demand(1 <= (limit := int(query.get("limit", 50))) <= 100, "limit")
                after, before = int(query.get("after", 0)), int(query.get("before", 1 << 64))
                found = [self._signed(one) for one in own.values() if after < int(one["id"]) < before]
                return (found[:limit] if "after" in query else found[-limit:])[::-1] * self.may_read_history
            case _, "messages", message_id, *_ if message_id not in own:
                raise Error(404, 10008, "Unknown Message")
            case "GET", "messages", message_id:
                return self._signed(own[message_id])
            case "POST", "messages", message_id, "threads":
                demand(1 <= len(body["name"]) <= 100, "name")
                if message_id in self.channels:
                    raise Error(400, 160004, "A thread has already been created for this message")
                return self._thread(channel["id"], message_id, body["name"])
            case "PATCH", "messages", message_id if message_id in self._bots:
                _check(body, [])
                _, files, earlier = self._bots[message_id]
                self._bots[message_id] = (body, files, [*earlier, own[message_id]["content"]])
                self._change(
                    own[message_id], **{key: body[key] for key in ("content", "components") if key in body}
                )
                return own[message_id]
            case "DELETE", "messages", message_id if message_id in self._bots:
                del self.messages[message_id]
                return None
        raise Error(403, 50013, "Missing Permissions")

    def _channel(self, channel):
        if channel not in self.channels:
            raise Error(404, 10003, "Unknown Channel")
        return self.channels[channel]

    def _create(self, channel, body, files):
        limits = self._count_send(channel)
        if "retry-after" in limits:
            wait_s = float(limits["x-ratelimit-reset-after"])
            return (
                429,
                limits,
                {"message": "You are being rate limited.", "retry_after": wait_s, "global": False},
            )
        _check(body, files)
        if body.get("enforce_nonce") and body.get("nonce") in self._nonces:
            return 200, limits, self._nonces[body["nonce"]]
        reference = body.get("message_reference", {})
        if reference and not self.may_read_history:
            raise Error(400, 160002, "Cannot reply without permission to read message history")
        is_here = self.messages.get(reference.get("message_id"), {}).get("channel_id") == channel
        demand(is_here or not reference or reference.get("fail_if_not_exists") is False, "message_reference")
        if self.faults:
            return self.faults.pop(0)
        more = {"components": body.get("components", []), "flags": body.get("flags", 0)}
        reply_to = reference["message_id"] if is_here else None
        message = self._add(channel, objects.user("bot"), body.get("content", ""), files, reply_to, more)
        self._bots[message["id"]], self._nonces[body.get("nonce")] = (body, files, []), message
        return 200, limits, self.accept(body | {"channel": channel}, message)[2]

    def _count_send(self, channel):
        if self.sends_a_window is None:
            return {}
        now = time.monotonic()
        ends, count = self._windows.get(channel, (0, 0))
        self._windows[channel] = ends, count = (ends, count + 1) if now < ends else (now + self.window_s, 1)
        left = self.sends_a_window - count
        self.rate_limited += left < 0
        limits = {
            "x-ratelimit-remaining": str(max(0, left)),
            "x-ratelimit-reset-after": f"{ends - now + 0.001:.3f}",
        }
        return limits | ({"retry-after": str(int(ends - now) + 1)} if left < 0 else {})

    def _download(self, file_id, query, headers):
        if self.download_faults:
            self.download_faults -= 1
            return 503, {}, b""
        if "authorization" in headers or query.get("hm") != self.signature:
            return 404, {}, b"This content is no longer available."
        return 200, {"content-type": self._files[file_id].media_type}, self._files[file_id].data


def _read(content_type, data):
    if not content_type.startswith("multipart/"):
        return json.loads(data or "null"), []
    form = email.message_from_bytes(
        f"content-type: {content_type}\r\n\r\n".encode() + data, policy=email.policy.HTTP
    )
    parts = {part.get_param("name", header="content-disposition"): part for part in form.iter_parts()}
    body = json.loads(parts.pop("payload_json").get_payload(decode=True))
    assert list(parts) == [f"files[{one['id']}]" for one in body["attachments"]]
    return body, [
        File(one.get_filename(), one.get_content_type(), one.get_payload(decode=True))
        for one in parts.values()
    ]


def _check(body, files):
    content, rows = body.get("content", ""), body.get("components", [])
    if not (content.strip() or files or rows):
        raise Error(400, 50006, "Cannot send an empty message")
    if sum(len(file.data) for file in files) > UPLOAD_MAX_BYTES:
        raise Error(413, 40005, "Request entity too large")
    demand(len(content) <= CONTENT_MAX, "content")
    demand(len(str(body.get("nonce", ""))) <= 25, "nonce")
    demand(body.get("message_reference", {}).get("message_id", "0").isdecimal(), "message_reference")
    demand(len(rows) <= 5 and all(1 <= len(row["components"]) <= 5 for row in rows), "components")
    buttons = [one for row in rows for one in row["components"]]
    demand(all(len(one["label"]) <= 80 and 1 <= len(one["custom_id"]) <= 100 for one in buttons), "button")
    demand(len({one["custom_id"] for one in buttons}) == len(buttons), "custom_id")
