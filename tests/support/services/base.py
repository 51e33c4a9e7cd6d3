"""What the chat services of the tests have in common: the people's side of a chat.

Each has the chats "ann" and "bob", who write directly, and "room", where both are. The gateway's config allows the two.
A third person, "eve", is a stranger with a direct chat of her own, and "robot" is another bot in the room.
"""

import itertools
from dataclasses import dataclass, field


@dataclass(frozen=True)
class File:
    """One whose type is `audio/ogg` is a voice note."""

    name: str
    media_type: str
    data: bytes


@dataclass
class Shown:
    """One of the bot's messages as people see it now. `text` is without markup and escapes."""

    id: str
    text: str = ""
    bold: list[str] = field(default_factory=list)
    code: list[str] = field(default_factory=list)
    """Spans and blocks, without their final line break."""
    links: list[str] = field(default_factory=list)
    files: list[File] = field(default_factory=list)
    buttons: list[str] = field(default_factory=list)
    """Their labels."""
    reply_to: str = ""
    """On Slack, where a reply is in a thread, that thread's id."""
    earlier_texts: list[str] = field(default_factory=list)
    """What it read before each edit."""
    pings_all: bool = False


class Service:
    """`config` is the gateway's `channels`, with the one key `name`."""

    name: str
    config: dict
    people: dict[str, str]
    """The ids of "ann", "bob", "eve" and "robot"."""
    targets: dict[str, str]
    """Each chat as a job's target, in OpenClaw's syntax."""
    idempotent = False
    has_buttons = False
    pings_all = "@everyone"
    """What would ping a whole room there."""

    def __init__(self):
        self.on_send = lambda: None
        """Called once the service has taken a new message, before it answers. A real server cannot."""
        self.refuses_formatting = False
        """Refuse any message with markup, as a service does one that it cannot parse. A real server cannot."""
        self.download_faults = 0
        """So many downloads of a file fail with a 503. A real server cannot."""

    async def start(self, nursery):
        """Call it before the gateway starts."""

    async def ready(self):
        """Call it once, after the gateway has started."""

    async def say(self, chat, text, *, sender=None, mention=True, reply_to=None, thread=None, files=()):
        """Write as `sender`, by default the chat's own person or Ann, and return the message's id.

        In the room it mentions the bot unless `mention` is false. `thread` is the id of the message that the thread
        starts under. The service cuts a long text, and several files, into as many messages as the real one does.
        """
        raise NotImplementedError

    async def edit(self, chat, message_id, text):
        raise NotImplementedError

    async def press(self, chat, message_id, label, sender=None):
        raise NotImplementedError

    async def shown(self, chat):
        """The bot's messages that have not been deleted, those of threads too, the oldest first."""
        raise NotImplementedError

    async def replies(self, chat):
        return [message.text for message in await self.shown(chat)]


class StandIn(Service):
    """A service on one of the tests' HTTP servers. `faults` are the answers that its next sends get instead."""

    def __init__(self, server):
        super().__init__()
        self.server, self.url = server, server.url.removesuffix("/v1")
        self.sent, self.calls, self.faults = [], [], []
        self._ids = itertools.count(1)
        server.answer = self._answer
        server.answers_every_method = True

    def _answer(self, path, headers, data):
        self.calls.append(path.rpartition("/")[2])
        return self.answer(path, headers, data)

    def accept(self, body, answer):
        if self.faults:
            return self.faults.pop(0)
        self.sent.append(body)
        self.on_send()
        return 200, {}, answer
