"""Discord's objects in full, as the stand-in sends them, and a message as its app shows it."""

import re
from datetime import UTC, datetime

from tests.support.services.base import Shown

TOKEN = "MTAw.discord.SECRET"
BOT, APPLICATION, GUILD, BOTS_ROLE = "100", "101", "500", "501"
PEOPLE = {"ann": "201", "bob": "202", "eve": "203", "robot": "204"}
LONG_AGO = "2020-01-01T00:00:00+00:00"

_IDS = PEOPLE | {"bot": BOT}
_COLOURS = {"color": 0, "colors": {"primary_color": 0, "secondary_color": None, "tertiary_color": None}}
_ROLE = _COLOURS | {"hoist": False, "position": 1, "permissions": "0", "mentionable": True, "flags": 0}
ROLES = [_ROLE | {"id": BOTS_ROLE, "name": "bot", "managed": True, "tags": {"bot_id": BOT}}]


def user(name):
    plain = {
        "id": _IDS[name],
        "username": name,
        "global_name": name.title(),
        "discriminator": "0",
        "avatar": None,
    }
    return plain | ({"bot": True} if name in ("bot", "robot") else {})


def member(roles):
    return {"roles": roles, "joined_at": LONG_AGO, "deaf": False, "mute": False, "flags": 0}


def text_channel(id, name):
    place = {"guild_id": GUILD, "parent_id": None, "position": 0, "permission_overwrites": [], "nsfw": False}
    return {"id": id, "type": 0, "name": name, "last_message_id": None} | place


def direct_chat(id, person):
    return {"id": id, "type": 1, "name": "", "last_message_id": None, "recipients": [user(person)]}


def thread(id, parent, name):
    counts = {"member_count": 1, "message_count": 0, "total_message_sent": 0, "rate_limit_per_user": 0}
    metadata = {"archived": False, "auto_archive_duration": 1440, "archive_timestamp": LONG_AGO}
    place = {"guild_id": GUILD, "parent_id": parent, "owner_id": PEOPLE["ann"], "nsfw": False}
    return (
        {"id": id, "type": 11, "name": name, "last_message_id": None, "thread_metadata": metadata}
        | place
        | counts
    )


def guild(channels):
    """Only the fields that tell of its channels and roles."""
    return {
        "id": GUILD,
        "name": "Home",
        "joined_at": LONG_AGO,
        "roles": ROLES,
        "channels": [one for one in channels if one["type"] == 0],
        "threads": [one for one in channels if one["type"] == 11 and not one["thread_metadata"]["archived"]],
    }


def ready(session, resume_url):
    return {
        "v": 10,
        "user": user("bot"),
        "guilds": [{"id": GUILD, "unavailable": True}],
        "session_id": session,
        "resume_gateway_url": resume_url,
        "shard": [0, 1],
        "application": {"id": APPLICATION, "flags": 0},
    }


def message(id, channel, author, content):
    return {
        "id": id,
        "type": 0,
        "channel_id": channel,
        "author": author,
        "content": content,
        "timestamp": datetime.now(UTC).isoformat(),
        "edited_timestamp": None,
        "mentions": [user(name) for name, one in _IDS.items() if f"<@{one}>" in content],
        "mention_roles": re.findall(r"<@&(\d+)>", content),
        "attachments": [],
        "embeds": [],
        "flags": 0,
    } | dict.fromkeys(("tts", "pinned", "mention_everyone"), False)


def attachment(id, file, url):
    named = {"id": id, "filename": file.name, "content_type": file.media_type, "size": len(file.data)}
    return named | {"url": url, "proxy_url": url}


def interaction(id, channel, kind, data):
    return {
        "id": id,
        "application_id": APPLICATION,
        "type": kind,
        "token": f"interaction-{id}",
        "version": 1,
        "channel_id": channel["id"],
        "channel": channel,
        "data": data,
        "authorizing_integration_owners": {"0": GUILD},
        "attachment_size_limit": 10 << 20,
    }


_MARKUP = re.compile(
    r"\\(?P<escaped>[^\w\s]|_)|```(?:[\w+-]*\n)?(?P<block>.*?)\n?```|`` (?P<wide>.+?) ``|`(?P<span>[^`]+)`"
    r"|\[(?P<label>[^\]]+)\]\((?P<target>https?://[^\s)]+)\)|(?P<url>https?://[^\s<]*[^\s<.,:;\"')\]])"
    r"|\*\*(?P<bold>(?:\\.|[^\\])+?)\*\*|(?P<mark>\*|~~|\|\||__)(?P<marked>(?:\\.|[^\\])+?)(?P=mark)",
    re.DOTALL,
)


def as_shown(message, request, files, earlier_contents):
    """`request` is the body that last set the message's content."""
    shown = Shown(message["id"], files=list(files))
    shown.text = _without_markup(message["content"], shown)
    shown.earlier_texts = [_without_markup(content, Shown("")) for content in earlier_contents]
    shown.buttons = [button["label"] for row in message["components"] for button in row["components"]]
    shown.reply_to = message.get("message_reference", {}).get("message_id", "")
    allowed = request.get("allowed_mentions", {"parse": ["everyone"]})["parse"]
    shown.pings_all = "everyone" in allowed and bool(re.search("@everyone|@here", message["content"]))
    return shown


def _without_markup(content, shown):
    def read(found):
        if (code := found["block"] or found["wide"] or found["span"]) is not None:
            shown.code.append(code)
            return code
        if link := found["target"] or found["url"]:
            shown.links.append(link)
            return _without_markup(found["label"], shown) if found["label"] else link
        if found["bold"]:
            shown.bold.append(text := _without_markup(found["bold"], shown))
            return text
        return found["escaped"] or _without_markup(found["marked"] or "", shown)

    return _MARKUP.sub(read, content)
