"""A stand-in for Telegram's Bot API, which refuses what the API's reference says that Telegram refuses."""

import email
import email.policy
import html
import io
import itertools
import json
import re
import threading
import time
from collections import defaultdict

import PIL.Image

from tests.support.services.base import File, Shown, StandIn

TEXT_MAX = 4096
_TAGS = {
    "b",
    "strong",
    "i",
    "em",
    "u",
    "ins",
    "s",
    "strike",
    "del",
    "a",
    "code",
    "pre",
    "blockquote",
    "tg-spoiler",
}
_UPLOADS = {f"send{form.title()}": form for form in ("photo", "document", "voice", "audio", "video")}


class Refusal(Exception):
    def __init__(self, description, status=400, **parameters):
        body = {
            "ok": False,
            "error_code": status,
            "description": f"{'Bad Request: ' * (status == 400)}{description}",
        }
        self.answer = status, {}, body | ({"parameters": parameters} if parameters else {})


def units(text):
    return len(text.encode("utf-16-le")) // 2


def parse_html(markup):
    """The text, and its entities as (tag, text, address). Only the first hundred count."""
    text, opened, entities = "", [], []
    for piece in re.split(r"(<[^<>]*>)", markup):
        tag = re.fullmatch(r'<(/?)([\w-]+)(?: (?:href|class)="([^"]*)"| expandable)?>', piece)
        if tag is None:
            if re.search(r"[<>]|&(?!(lt|gt|amp|quot|#\d+|#x[0-9a-fA-F]+);)", piece):
                raise Refusal("can't parse entities: Unexpected character")
            text += html.unescape(piece)
        elif tag[2] not in _TAGS:
            raise Refusal(f'can\'t parse entities: Unsupported start tag "{tag[2]}"')
        elif not tag[1]:
            opened.append((tag[2], len(text), html.unescape(tag[3] or "")))
        elif not opened or opened[-1][0] != tag[2]:
            raise Refusal("can't parse entities: Unmatched end tag")
        else:
            name, start, address = opened.pop()
            if not (name == "code" and opened and opened[-1][0] == "pre"):
                entities.append((name, text[start:], address))
    if opened:
        raise Refusal("can't parse entities: Can't find end tag")
    return text, entities[:100]


def _params(headers, data):
    if not headers["content-type"].startswith("multipart/form-data"):
        return json.loads(data)
    head = f"content-type: {headers['content-type']}\r\n\r\n".encode()
    params = {}
    for part in email.message_from_bytes(head + data, policy=email.policy.HTTP).iter_parts():
        name, value = part.get_param("name", header="content-disposition"), part.get_payload(decode=True)
        if part.get_filename():
            params[name] = File(part.get_filename(), part.get_content_type(), value)
        else:
            params[name] = json.loads(value) if value[:1] == b"{" or value == b"true" else value.decode()
    return params


def _cut(text):
    """As Telegram's apps cut a long text: at a line's end if there is one near the limit."""
    while len(text) > TEXT_MAX:
        end = text.rfind("\n", TEXT_MAX - 80, TEXT_MAX) + 1 or TEXT_MAX
        yield text[:end].strip()
        text = text[end:]
    yield text.strip()


class Telegram(StandIn):
    """`exchanges` holds each call's method, parameters and answer. With `gap_s`, a chat's quicker sends get a 429."""

    name = "telegram"
    has_buttons = True
    CHATS = {"ann": 11, "bob": 12, "eve": 13, "room": -100}
    people = {"ann": "11", "bob": "12", "eve": "13", "robot": "14"}
    targets = {"ann": "telegram:11", "bob": "12", "eve": "13", "room": "telegram:group:-100"}

    def __init__(self, server):
        super().__init__(server)
        self.updates, self.exchanges, self.menu, self.unknown_methods = [], [], [], set()
        self.moved, self.gap_s, self._changed = {}, 0, threading.Condition()
        self._files, self._last_send, self._allowed = {}, {}, None
        self.config = {"telegram": {"apiRoot": self.url, "allowFrom": [11, "tg:12"]}}
        self.become(1)

    def become(self, bot):
        """Be another bot, whose chats are empty and numbered from 1."""
        self.me = {"id": bot, "is_bot": True, "first_name": "Claw", "username": "claw_bot"}
        self.token = self.config["telegram"]["botToken"] = f"{bot}:SECRET"
        self.messages, self._shown, self.updates = {}, defaultdict(dict), []
        self._numbers = defaultdict(lambda: itertools.count(1))

    # The people's side.

    async def say(
        self, chat, text, sender=None, *, mention=True, reply_to=None, thread=None, files=(), **more
    ):
        place, who = self.CHATS[chat], self._id_of(sender, chat)
        if chat == "room" and mention:
            text = f"@claw_bot {text}"
        if answered := reply_to or thread:
            original = self.messages[place, int(answered)]
            more["reply_to_message"] = {key: original[key] for key in original.keys() - {"reply_to_message"}}
        if len(files) > 1:
            more["media_group_id"] = str(next(self._ids))
        pieces = [(text if index == 0 else "", self._attached(file)) for index, file in enumerate(files)]
        with self._changed:
            ids = [
                self.post(place, who, piece, **more, **attached)
                for piece, attached in pieces or [(piece, {}) for piece in _cut(text)]
            ]
        return ids[0]

    def post(self, chat, sender, text, forum=False, **more):
        """One message, with any fields."""
        message = self._message(chat, self._user(sender), forum) | self._words(text, more) | more
        self.messages[chat, message["message_id"]] = message
        self.push(message=message)
        return str(message["message_id"])

    def push(self, **update):
        with self._changed:
            if self._allowed is None or update.keys() <= set(self._allowed):
                self.updates.append({"update_id": next(self._ids), **update})
            self._changed.notify_all()

    async def edit(self, chat, message_id, text):
        key = self.CHATS[chat], int(message_id)
        self.messages[key] = self.messages[key] | self._words(text, {}) | {"edit_date": int(time.time())}
        self.push(edited_message=self.messages[key])

    async def press(self, chat, message_id, label, sender=None):
        message = self.messages[self.CHATS[chat], int(message_id)]
        buttons = {one["text"]: one for row in message["reply_markup"]["inline_keyboard"] for one in row}
        press = {
            "id": str(next(self._ids)),
            "from": self._user(self._id_of(sender, chat)),
            "chat_instance": "1",
        }
        self.push(callback_query=press | {"message": message, "data": buttons[label]["callback_data"]})

    def upgrade(self, chat, new_id):
        """Make a group a supergroup."""
        old_id = self.CHATS[chat]
        self.CHATS, self.moved[old_id] = self.CHATS | {chat: new_id}, new_id
        self.post(old_id, 11, "", migrate_to_chat_id=new_id)
        self.post(new_id, 11, "", migrate_from_chat_id=old_id)

    async def shown(self, chat):
        return list(self._shown[self.CHATS[chat]].values())

    def _id_of(self, sender, chat):
        return int(self.people.get(sender or ("ann" if chat == "room" else chat), sender))

    def _user(self, number):
        name = next((name for name, one in self.people.items() if one == str(number)), "someone")
        return {"id": number, "is_bot": name == "robot", "first_name": name.title()}

    def _message(self, chat, sender, forum=False):
        place = {"id": chat, "type": "private" if chat > 0 else "supergroup"} | (
            {"is_forum": True} if forum else {}
        )
        return {
            "message_id": next(self._numbers[chat]),
            "date": int(time.time()),
            "chat": place,
            "from": sender,
        }

    def _words(self, text, more):
        mentions = [
            {"type": "mention", "offset": units(text[: found.start()]), "length": units(found[0])}
            for found in re.finditer(r"(?<!\w)@\w{5,}", text)
        ]
        is_caption = more.keys() & set(_UPLOADS.values())
        fields = (
            {"caption": text, "caption_entities": mentions}
            if is_caption
            else {"text": text, "entities": mentions}
        )
        return {name: value for name, value in fields.items() if value}

    def _stored(self, data):
        self._files[name := f"file{next(self._ids)}"] = data
        return {"file_id": name, "file_unique_id": f"u{name}", "file_size": len(data)}

    def _attached(self, file):
        if file.media_type == "image/jpeg":
            width, height = PIL.Image.open(io.BytesIO(file.data)).size
            thumbnail = self._stored(b"a thumbnail") | {"width": 9, "height": 9}
            return {"photo": [thumbnail, self._stored(file.data) | {"width": width, "height": height}]}
        stored = self._stored(file.data) | {"mime_type": file.media_type}
        if file.media_type == "audio/ogg":
            return {"voice": stored | {"duration": 1}}
        return {"document": stored | {"file_name": file.name}}

    # The bot's side.

    def answer(self, path, headers, data):
        if path.startswith(f"/file/bot{self.token}/files/"):
            if self.download_faults:
                self.download_faults -= 1
                return 503, {}, b"Try later"
            return 200, {"content-type": "application/octet-stream"}, self._files[path.rpartition("/")[2]]
        root, _, method = path.rpartition("/")
        params = _params(headers, data)
        try:
            if root != f"/bot{self.token}":
                raise Refusal("Unauthorized", 401)
            if method == "sendMessage" or method in _UPLOADS:
                answer = self._send(method, params)
            elif method in self.unknown_methods or not hasattr(self, f"_{method}"):
                raise Refusal("Not Found", 404)
            else:
                answer = 200, {}, {"ok": True, "result": getattr(self, f"_{method}")(params)}
        except Refusal as refusal:
            answer = refusal.answer
        self.exchanges.append((method, params, answer[2]))
        return answer

    def _getMe(self, params):
        return self.me

    def _deleteWebhook(self, params):
        return True

    _answerCallbackQuery = _sendChatAction = _deleteWebhook

    def _setMyCommands(self, params):
        commands = params["commands"]
        for one in commands:
            if not re.fullmatch(r"[a-z0-9_]{1,32}", one["command"]) or not 0 < len(one["description"]) <= 256:
                raise Refusal("BOT_COMMAND_INVALID")
        if len(commands) > 100:
            raise Refusal("BOT_COMMANDS_TOO_MUCH")
        self.menu = [one["command"] for one in commands]
        return True

    def _getUpdates(self, params):
        with self._changed:
            self._allowed = params.get("allowed_updates", self._allowed)
            self.updates = [one for one in self.updates if one["update_id"] >= params.get("offset", 0)]
            self._changed.wait_for(lambda: self.updates, params["timeout"])
            return self.updates[:100]

    def _getFile(self, params):
        if (name := params["file_id"]) not in self._files:
            raise Refusal("invalid file_id")
        if (size := len(self._files[name])) > 20 << 20:
            raise Refusal("file is too big")
        return {
            "file_id": name,
            "file_unique_id": f"u{name}",
            "file_size": size,
            "file_path": f"files/{name}",
        }

    def _chat(self, params):
        if not re.fullmatch(r"-?\d+", str(params["chat_id"])):
            raise Refusal("chat not found")
        if (chat := int(params["chat_id"])) in self.moved:
            raise Refusal("group chat was upgraded to a supergroup chat", migrate_to_chat_id=self.moved[chat])
        if time.monotonic() < self._last_send.get(chat, -self.gap_s) + self.gap_s:
            raise Refusal("Too Many Requests: retry after 1", 429, retry_after=1)
        self._last_send[chat] = time.monotonic()
        return chat

    def _send(self, method, params):
        chat = self._chat(params)
        if chat < 0 and str(params.get("message_thread_id")) == "1":
            raise Refusal("message thread not found")
        shown = self._read_upload(_UPLOADS[method], params) if method in _UPLOADS else self._read_text(params)
        if answered := params.get("reply_parameters"):
            if (chat, answered["message_id"]) in self.messages:
                shown.reply_to = str(answered["message_id"])
            elif not answered.get("allow_sending_without_reply"):
                raise Refusal("message to be replied not found")
        if self.faults:
            return self.faults.pop(0)
        message = self._keep(self._message(chat, self.me), shown, params)
        return self.accept(params, {"ok": True, "result": message})

    def _keep(self, message, shown, params):
        chat, number = message["chat"]["id"], message["message_id"]
        shown.id = str(number)
        message = {name: message[name] for name in ("message_id", "date", "chat", "from")}
        message |= {"text": shown.text} if shown.text else {}
        message |= {"reply_markup": params["reply_markup"]} if shown.buttons else {}
        self.messages[chat, number], self._shown[chat][number] = message, shown
        return message

    def _read_text(self, params):
        text, entities = params["text"], []
        if "parse_mode" in params:
            if params["parse_mode"] != "HTML":
                raise Refusal("unsupported parse_mode")
            if self.refuses_formatting:
                raise Refusal("can't parse entities: Unsupported start tag")
            text, entities = parse_html(text)
        if not text.strip():
            raise Refusal("message text is empty")
        if units(text) > TEXT_MAX:
            raise Refusal("message is too long")
        return Shown(
            "",
            text.strip(),
            bold=[words for tag, words, _ in entities if tag in ("b", "strong")],
            code=[words.removesuffix("\n") for tag, words, _ in entities if tag in ("code", "pre")],
            links=[address for tag, _, address in entities if tag == "a"],
            buttons=self._read_buttons(params),
        )

    def _read_buttons(self, params):
        buttons = [one for row in params.get("reply_markup", {}).get("inline_keyboard", []) for one in row]
        if not all(0 < len(one["callback_data"].encode()) <= 64 for one in buttons):
            raise Refusal("BUTTON_DATA_INVALID")
        return [one["text"] for one in buttons]

    def _read_upload(self, form, params):
        file = params[form]
        if not file.data:
            raise Refusal("file must be non-empty")
        if len(file.data) > (10 if form == "photo" else 50) << 20:
            raise Refusal("Request Entity Too Large", 413)
        if form == "photo":
            try:
                short, long = sorted(PIL.Image.open(io.BytesIO(file.data)).size)
            except OSError:
                raise Refusal("IMAGE_PROCESS_FAILED") from None
            if short + long > 10_000 or long > 20 * short:
                raise Refusal("PHOTO_INVALID_DIMENSIONS")
        return Shown("", files=[file], buttons=self._read_buttons(params))

    def _editMessageText(self, params):
        chat, number = self._chat(params), params["message_id"]
        if (before := self._shown[chat].get(number)) is None:
            raise Refusal("message to edit not found")
        shown = self._read_text(params)
        shown.id, shown.reply_to, shown.earlier_texts = before.id, before.reply_to, before.earlier_texts
        if shown == before:
            raise Refusal(
                "message is not modified: specified new message content and reply markup are the same"
            )
        shown.earlier_texts = [*before.earlier_texts, before.text]
        return self._keep(self.messages[chat, number], shown, params)

    def _deleteMessage(self, params):
        chat, number = int(params["chat_id"]), params["message_id"]
        if self.messages.pop((chat, number), None) is None:
            raise Refusal("message to delete not found")
        self._shown[chat].pop(number, None)
        return True
