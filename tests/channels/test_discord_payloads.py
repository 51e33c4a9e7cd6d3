"""What the stand-in for Discord sends and takes, held against discord.py."""

import importlib
import io
import sys
import types
import typing

import pytest

import actors
from tests.support.discord_adapter import adapter_of, outgoing, texts
from tests.support.process import until
from tests.support.services.base import File
from tests.support.services.discord import Discord

pytestmark = pytest.mark.filterwarnings("ignore:'audioop' is deprecated")


def mismatch(value, kind, path=""):
    """Where a value departs from a type, if it does. msgspec takes no union of several TypedDicts."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.NotRequired):
        return mismatch(value, arguments[0], path)
    if origin in (typing.Union, types.UnionType):
        found = [mismatch(value, one, path) for one in arguments]
        return " or ".join(found) if all(found) else ""
    if origin is typing.Literal:
        return "" if value in arguments else path
    if origin is list and isinstance(value, list):
        return "".join(mismatch(one, arguments[0], f"{path}[]") for one in value)
    if not typing.is_typeddict(kind) or not isinstance(value, dict):
        return "" if not typing.is_typeddict(kind) and isinstance(value, origin or kind) else path
    if kind.__name__ == "ComponentBase":
        kind = sys.modules["discord.types.components"].ActionRow
    fields = typing.get_type_hints(
        kind, localns=vars(sys.modules["discord.types.message"]), include_extras=True
    )
    required = {
        key for key in kind.__required_keys__ if typing.get_origin(fields[key]) is not typing.NotRequired
    }
    odd = [f"{path}.{key}" for key in (required - set(value)) | (set(value) - set(fields))]
    return " ".join(odd) or "".join(mismatch(one, fields[key], f"{path}.{key}") for key, one in value.items())


async def test_payloads_in_both_directions_are_those_of_discord_py(state, http_server, nursery, monkeypatch):
    import discord as library
    from discord.http import handle_message_parameters

    # The types are written for a type checker, and import each other in a circle.
    with monkeypatch.context() as patch:
        patch.setitem(
            sys.modules, "discord.types.message", types.SimpleNamespace(Message=dict, Attachment=dict)
        )
        importlib.import_module("discord.types.interactions")
    from discord.types import command, components, gateway, interactions, member, message, threads

    await (discord := Discord(http_server)).start(nursery)
    async with adapter_of(state, discord) as adapter:
        asked = await discord.say("room", "hi <@202>", files=[File("a.ogg", "audio/ogg", b"OggS")])
        await discord.say("room", "in a thread", thread=asked)
        await discord.edit("room", asked, "edited")
        buttons = (actors.Button("Allow", "/approve 1"),)
        text = outgoing(reply_to=asked, buttons=buttons, silent=True)
        sent = await adapter.post(text)
        await adapter.post(outgoing(text="", file=actors.Attachment(name="a.txt", data=b"a")))
        await until(lambda: discord.menu)
        await discord.press("room", sent, "Allow")
        await discord.command("ann", "think", "high")
        await texts(adapter, 5)
        await until(lambda: len(discord.acknowledged) == 2)

    kinds = {
        "READY": gateway.ReadyEvent,
        "MESSAGE_CREATE": gateway.MessageCreateEvent,
        "MESSAGE_UPDATE": gateway.MessageUpdateEvent,
        "THREAD_CREATE": threads.Thread,
        "INTERACTION_CREATE": interactions.Interaction,
    }
    checks = [(discord.gateway.entrance(), gateway.GatewayBot)]
    for event in discord.gateway.events:
        data = event["d"]
        if event["t"] == "GUILD_CREATE":  # It has only a few of a guild's fields.
            hints = typing.get_type_hints(gateway.Guild)
            checks += [(one, hints[key]) for key, one in data.items()]
            continue
        if event["t"] == "INTERACTION_CREATE":  # The library reads these three, and its type leaves them out.
            extra = {"member": member.Member, "user": message.User, "message": message.Message}
            checks += [(data.pop(key), kind) for key, kind in extra.items() if key in data]
        if event["t"] == "THREAD_CREATE":
            del data["nsfw"]  # Only the type of a channel has it.
        checks.append((data, kinds[event["t"]]))
    assigned = {"id": "1", "application_id": "1", "version": "1", "contexts": [], "integration_types": []}
    checks += [(one | assigned, command.GlobalApplicationCommand) for one in discord.menu]
    checks += [(one["type"], interactions.InteractionResponseType) for one in discord.acknowledged.values()]
    checks += [(discord.sent[0]["components"][0], components.ActionRow)]
    assert [found for check in checks if (found := mismatch(*check))] == []
    assert mismatch(discord.messages[asked] | {"pinned": 1}, message.Message) == ".pinned"

    reference = library.MessageReference(
        message_id=int(asked), channel_id=400, fail_if_not_exists=False
    ).to_dict()
    theirs = handle_message_parameters(
        "hi",
        nonce=text.key[:25],
        flags=library.MessageFlags(suppress_embeds=True, suppress_notifications=True),
        allowed_mentions=library.AllowedMentions.none(),
        message_reference=reference,
    ).payload
    ours, with_file = discord.sent
    assert set(ours.pop("message_reference")) <= set(reference)
    assert {key: ours[key] for key in ours.keys() - {"channel", "components"}}.items() <= theirs.items()
    upload = handle_message_parameters(file=library.File(io.BytesIO(b"a"), "a.txt")).multipart
    assert [part["name"] for part in upload] == ["payload_json", "files[0]"] and with_file["attachments"] == [
        {"id": 0}
    ]
    intents = library.Intents(guilds=True, guild_messages=True, dm_messages=True, message_content=True)
    assert discord.gateway.identifies[0]["intents"] == intents.value
