"""How a channel's ids are spelled inside a session key.

The spelling is OpenClaw's, so that imported sessions keep their keys. Where that would give two
conversations one key, an escape is added: `%3A` for a colon, `%7E` before a word that would pass for
something else, and `%25` for a percent sign that would pass for one of these.
"""

import re
from urllib.parse import quote

from actors.model.errors import Refused
from actors.model.text import safe_text

ID_MAX_CHARS = 512
MARK = "%7E"
PEER_KINDS = ("direct", "group", "channel")

# On these, OpenClaw knows that ids do not differ by case alone.
KNOWN_CHANNELS = frozenset(
    """a2a bluebubbles buzz clickclack discord feishu googlechat imessage irc line matrix mattermost msteams
    nextcloud-talk nostr qqbot raft reef signal slack sms synology-chat telegram tlon twitch webchat wechat
    wecom whatsapp yuanbao zalo zaloclawbot zalouser""".split()  # noqa: SIM905
)

# What JavaScript's `trim` removes, which is not what `str.strip` does.
_SPACE = "\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(
    map(chr, range(0x2000, 0x200B))
)
_PLAIN = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")


def trimmed(value: str | int | None) -> str:
    return "" if value is None else str(value).strip(_SPACE)


def valid_id(value: str | int | None, what: str) -> str:
    """The id without outer spaces. It is refused, not mended, since mending could make two ids one."""
    text = trimmed(value)
    if not text:
        raise Refused(f"The {what} is blank. Give one.")
    if len(text) > ID_MAX_CHARS:
        raise Refused(f"The {what} is longer than {ID_MAX_CHARS} characters. Use a shorter one.")
    if safe_text(text) != text:
        raise Refused(f"The {what} holds a NUL or half a surrogate pair. Use valid text.")
    return text


def slug(name: str) -> str:
    """An agent's or account's name in the letters that are safe in a key and a path. May be empty."""
    name = trimmed(name)[:ID_MAX_CHARS].lower()
    return name if _PLAIN.fullmatch(name) else re.sub(r"[^a-z0-9_-]+", "-", name).strip("-")[:64]


def channel_name(channel: str) -> str:
    return valid_id(channel, "channel name").lower()


def peer_kind(kind: str) -> str:
    kind = trimmed(kind)[:ID_MAX_CHARS].lower()
    if kind not in (*PEER_KINDS, "dm"):
        raise Refused("The peer kind is unknown. Use direct, group or channel.")
    return "direct" if kind == "dm" else kind


def account_name(account: str | None) -> str:
    written = trimmed(account).lower()
    if written in ("", "*"):
        return "default"
    name = slug(valid_id(written, "account id"))
    if name in ("", "__proto__", "constructor", "prototype") or (name == "default" and written != name):
        return MARK + quote(written, safe="")
    return MARK + name if name in (*PEER_KINDS, "dm") else name


def channel_segment(channel: str) -> str:
    segment = escaped(channel).replace(":", "%3A")
    return MARK + segment if channel in ("main", "dm", *PEER_KINDS) else segment


def peer_segment(peer_id: str) -> str:
    segment = escaped(peer_id)
    return segment.replace(":", "%3A") if ":thread:" in segment + ":" else segment


def escaped(text: str) -> str:
    return re.sub(r"%(?=3A|7E|25)", "%25", text)
