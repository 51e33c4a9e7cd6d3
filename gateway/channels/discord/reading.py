"""From Discord's messages and interactions to what the gateway hears. Pure."""

import re
from collections.abc import Collection
from typing import Literal

import msgspec

import actors
from gateway.channels.adapter import Heard, files_of_answered, kind_of_file
from gateway.channels.discord.payloads import Content, File, Interaction, Member, Message, User, milliseconds
from gateway.config.channels import Account

COMMAND, BUTTON = 2, 3
"""Types of interaction."""
_WRITTEN = (0, 19, 20, 23)
"""The other types of message are Discord's own notes, as of a pin or a new member."""
_IS_VOICE = 1 << 13
_PASTE = "message.txt"
"""The file that the app makes of a text that is too long for a message."""
_MENTION = re.compile(r"<@!?([0-9]+)>")
_EMOJI = re.compile(r"<a?(:\w+:)[0-9]+>")


class FileRef(msgspec.Struct, array_like=True):
    """A file's URL expires after a day, and its message then gives a new one."""

    channel: str
    message: str
    id: str
    url: str


def is_written(message: Message) -> bool:
    return message.author is not None and message.type in _WRITTEN


def is_from_bot(message: Message) -> bool:
    return bool(message.webhook_id or (message.author and (message.author.bot or message.author.system)))


def heard_message(
    message: Message, route: actors.Route, bot: str, own_roles: Collection[str], account: Account
) -> Heard:
    """`own_roles` has the role that Discord makes for the bot, which people often pick in place of the bot."""
    assert message.author is not None
    own_tags = [f"<@{bot}>", f"<@!{bot}>", *(f"<@&{role}>" for role in own_roles)]
    typed = re.sub(f"(?:{'|'.join(own_tags)}) ?", "", message.content)
    forwards = [snapshot.message for snapshot in message.message_snapshots]
    files = [
        _attachment(file, part, message, pasted=part is message)
        for part in (message, *forwards)
        for file in part.attachments
    ]
    quoted = [actors.Quoted("forward", _summary(one), at=milliseconds(one.timestamp)) for one in forwards]
    answered = None if forwards else message.referenced_message
    if answered is not None:
        quoted.append(quote("reply", answered))
    text = _words(message, typed)
    if not (text or files or forwards):
        text = _words(message, message.content)  # A mention alone is a call too.
    named = {user.id for user in message.mentions}
    author = answered.author if answered and not answered.webhook_id else None
    if author and (author.bot or author.id == bot):
        named.add(author.id)  # To answer a bot is to address it, also with the reply's ping turned off.
    if answered and not files and not text.startswith("/") and not (author and author.id == bot):
        theirs = [_attachment(file, answered, answered, pasted=False) for file in answered.attachments]
        is_own = not route.guild or (author is not None and author.id == message.author.id)
        files += files_of_answered(account, theirs, is_own=is_own)
    return Heard(
        id=message.id,
        text=text,
        origin=_origin(route, message.author, message.member),
        route=route,
        sender=message.author.id,
        sender_name=_name(message.author, message.member),
        mentioned=bot in named or typed != message.content,
        mentions_others=bool(named - {bot} or set(message.mention_roles).difference(own_roles)),
        # A thread has the id of the message that it starts under.
        new_thread=message.id if route.guild else "",
        message_id=message.id,
        sent_at=milliseconds(message.edited_timestamp or message.timestamp),
        attachments=tuple(files),
        quoted=tuple(quoted),
        from_bot=is_from_bot(message),
    )


def heard_interaction(interaction: Interaction, route: actors.Route) -> Heard | None:
    """A command from the menu, or the press of a button."""
    data, member = interaction.data, interaction.member
    user = (member and member.user) or interaction.user
    if data is None or user is None:
        return None
    if interaction.type == COMMAND:
        text = " ".join([f"/{data.name}", *(str(option.value) for option in data.options)])
    elif interaction.type == BUTTON and data.custom_id.startswith("/"):
        text = data.custom_id
    else:
        return None
    return Heard(
        id=interaction.id,
        text=text,
        origin=_origin(route, user, member),
        route=route,
        sender=user.id,
        sender_name=_name(user, member),
        mentioned=True,
    )


def quote(kind: Literal["reply", "thread_start", "history"], message: Message) -> actors.Quoted:
    text = "\n".join(
        filter(None, map(_summary, (message, *(one.message for one in message.message_snapshots))))
    )
    sender = _name(message.author, message.member) if message.author else ""
    return actors.Quoted(kind, text, sender, milliseconds(message.timestamp), message.id)


def _origin(route: actors.Route, user: User, member: Member | None) -> actors.Origin:
    """A thread is a channel of its own, under its parent, as in OpenClaw's session keys."""
    if not route.guild:
        return actors.Origin(route.channel, actors.Peer("direct", user.id), route.account)
    return actors.Origin(
        route.channel,
        actors.Peer("channel", route.thread or route.to),
        route.account,
        parent_peer=actors.Peer("channel", route.to) if route.thread else None,
        guild_id=route.guild,
        member_role_ids=member.roles if member else (),
    )


def _name(user: User, member: Member | None) -> str:
    return (member and member.nick) or user.name


def _words(content: Content, typed: str) -> str:
    """The text with names for ids, and a line for each thing that is neither text nor a file."""
    names = {user.id: f"@{user.name}" for user in content.mentions}
    lines = [_MENTION.sub(lambda found: names.get(found[1], found[0]), _EMOJI.sub(r"\1", typed)).strip()]
    lines += [f"[Sticker: {sticker.name}]" for sticker in content.sticker_items]
    if poll := content.poll:
        answers = " / ".join(answer.poll_media.text or "" for answer in poll.answers)
        lines.append(f"[Poll: {poll.question.text or ''} ({answers})]")
    if not typed.strip():  # Otherwise an embed is a link's preview: a web page's words, and not the sender's.
        lines += [text or "" for embed in content.embeds for text in (embed.title, embed.description)]
    return "\n".join(filter(None, lines))


def _summary(content: Content) -> str:
    files = [f"[File: {file.filename}]" for file in content.attachments]
    return "\n".join(filter(None, [_words(content, content.content), *files]))


def _attachment(file: File, part: Content, message: Message, *, pasted: bool) -> actors.Attachment:
    """`pasted` is false for a file that is forwarded or answered: a paste in it is someone else's words."""
    media_type = (file.content_type or "").partition(";")[0].strip()
    is_paste = pasted and file.filename == _PASTE
    return actors.Attachment(
        kind="voice" if part.flags & _IS_VOICE else "paste" if is_paste else kind_of_file(media_type),
        name=file.filename,
        media_type=media_type,
        size=file.size,
        ref=msgspec.json.encode(FileRef(message.channel_id, message.id, file.id, file.url)).decode(),
    )
