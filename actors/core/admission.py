"""From an `Inbound` to the `Input` of one session: checked, routed and made safe."""

import hashlib
from collections.abc import Collection
from typing import Any

import msgspec
from msgspec.structs import replace

from actors.core import files
from actors.core.client_tools import checked_tools
from actors.core.routing import ids
from actors.core.routing.keys import is_incognito
from actors.core.routing.router import Routing, reply_route
from actors.core.turn import quotations
from actors.model import shapes
from actors.model.addresses import Address, Origin, Peer, Route
from actors.model.errors import Refused
from actors.model.inputs import Inbound, Input
from actors.model.overheard import HISTORY_MAX
from actors.model.text import as_label, safe_text
from actors.model.transcript import IMAGE_TYPES
from actors.model.validation import check_names, checked

TEXT_MAX_CHARS = 1 << 20
SENDER_MAX_CHARS = 1000
CONTEXT_MAX_BYTES = 64 << 10
PIECE_WAIT_MAX_MS = 600_000
IMAGES_MAX = 1000
IMAGES_MAX_BYTES = 16 << 20
"""With the files that come with their data. All of it stands in the input's row, and in one frame between nodes."""
FILES_MAX = 100


def prepare(inbound: Inbound, routing: Routing) -> tuple[Address, Input]:
    """The agent's own host later sets the input's time, and redirects it if its thread is attached to a subagent."""
    inbound = _checked_fields(inbound)
    _check_content(inbound)
    ids.valid_id(inbound.id, "idempotency key")
    run_id, route, person, label = inbound.id, inbound.route, "", inbound.sender_name
    person_name = ""
    if (origin := inbound.origin) is not None:
        if inbound.agent is not None:
            routing = replace(routing, default_agent=inbound.agent)
        routed = routing.route(origin)
        if route is None and (route := reply_route(origin)) is not None:
            route = checked(route, Route, "Inbound.origin")
            check_names(route, "Inbound.origin")
        address, run_id = Address(routed.agent, routed.key), routing.run_id(origin, route, run_id)
        if origin.peer is not None and ids.peer_kind(origin.peer.kind) == "direct":
            person = routed.linked_as or f"{ids.channel_name(origin.channel)}:{ids.trimmed(origin.peer.id)}"
            person_name, label = label, ""
        elif inbound.sender:
            label = f"{label} ({inbound.sender})" if label else inbound.sender
    if inbound.overheard is not None and route is None:
        raise Refused("Inbound.overheard is for a message from a chat. Give it an origin or a route.")
    if inbound.session is not None or origin is None:
        key = "main" if inbound.session is None else inbound.session
        address = routing.resolve(key, inbound.agent)
    authority = inbound.authority
    if authority.author is not None and authority.author.session is None:
        authority = replace(authority, author=replace(authority.author, session=address, chat=route))
    text = safe_text(inbound.text)
    digest = hashlib.blake2b(f"{address.key}\0{text}".encode(), digest_size=12)
    for image in inbound.images:
        digest.update(image.data)
    for file in inbound.attachments:
        digest.update(file.data)  # Not its ref, which a service may sign anew when it repeats a message.
    if inbound.context:
        digest.update(msgspec.json.encode(inbound.context, order="sorted"))
    client_tools = None if inbound.client_tools is None else checked_tools(inbound.client_tools)
    if client_tools and client_tools.schemas:
        digest.update(msgspec.json.encode(client_tools, order="sorted"))
    return address, Input(
        run_id,
        address.key,
        digest.hexdigest(),
        text,
        kind=inbound.kind if inbound.overheard is None else "event",
        mode=inbound.queue_mode,
        route=route,
        sender=as_label(label),
        person=person,
        authority=authority,
        scheduled=inbound.scheduled,
        images=tuple(inbound.images),
        attachments=tuple(map(files.tidied, inbound.attachments)),
        quoted=quotations.bounded(inbound.quoted) if inbound.quoted else (),
        message_id=inbound.message_id,
        piece=inbound.piece,
        overheard=inbound.overheard,
        reply_to_mode=inbound.reply_to_mode,
        timeout_s=inbound.timeout_s,
        delegation=inbound.delegation,
        new_thread=inbound.new_thread,
        context=inbound.context or None,
        client_tools=client_tools,
        thinking=inbound.thinking,
        model=inbound.model and safe_text(inbound.model[:SENDER_MAX_CHARS]),
        person_name=as_label(person_name),
        notify=inbound.notify and own_key(routing, inbound.notify, address.agent),
    )


def _checked_fields(inbound: Inbound) -> Inbound:
    """The ids of an origin and a sender may be numbers, since they are only ever used as text."""
    if not isinstance(inbound, Inbound):
        raise Refused("Give an Inbound, such as Inbound.direct(...) makes.")
    if (origin := inbound.origin) is not None:
        _check_origin(origin)
    _check_ids("Inbound", sender=inbound.sender, sender_name=inbound.sender_name)
    sender, name = (str(part or "")[:SENDER_MAX_CHARS] for part in (inbound.sender, inbound.sender_name))
    plain = replace(inbound, origin=None, context=None, sender=sender, sender_name=name)
    fields = checked(plain, Inbound, "Inbound")
    for field in ("route", "authority", "delegation", "new_thread", "message_id", "piece", "overheard"):
        check_names(getattr(fields, field), f"Inbound.{field}")
    if fields.piece is not None and not 0 <= fields.piece.wait_ms <= PIECE_WAIT_MAX_MS:
        raise Refused(f"Inbound.piece.wait_ms is wrong: give a number from 0 to {PIECE_WAIT_MAX_MS:,}.")
    if fields.overheard is not None and not 0 <= fields.overheard.keep <= HISTORY_MAX:
        raise Refused(f"Inbound.overheard.keep is wrong: give a number from 0 to {HISTORY_MAX}.")
    if fields.timeout_s is not None and not fields.timeout_s >= 0:
        raise Refused("Inbound.timeout_s is wrong: give a number of seconds that is not negative.")
    timeout_s = fields.timeout_s and min(fields.timeout_s, 1e12)
    return replace(fields, origin=origin, context=_checked_context(inbound.context), timeout_s=timeout_s)


def _checked_context(context: object) -> dict[str, Any] | None:
    if context is None:
        return None
    try:
        plain = shapes.to_json(context)
    except shapes.Mismatch as error:
        raise Refused(f"Inbound.context is wrong: {error} Give live objects to the host as deps.") from None
    if not isinstance(plain, dict):
        raise Refused("Inbound.context is wrong: give a dict of JSON values.")
    if len(msgspec.json.encode(plain)) > CONTEXT_MAX_BYTES:
        raise Refused(
            f"Inbound.context has more than {CONTEXT_MAX_BYTES >> 10} KiB. Give ids, and look the rest up."
        )
    return plain


def _check_origin(origin: Origin) -> None:
    if not isinstance(origin, Origin) or not isinstance(origin.member_role_ids, Collection):
        raise Refused("Inbound.origin is wrong: give an Origin, with any member_role_ids in a tuple.")
    for peer in (origin.peer, origin.parent_peer):
        if peer is not None and not isinstance(peer, Peer):
            raise Refused("Inbound.origin is wrong: give each of its peers as a Peer.")
        if peer is not None:
            _check_ids("Inbound.origin.peer", kind=peer.kind, id=peer.id)
    for role in origin.member_role_ids:
        _check_ids("Inbound.origin", member_role_ids=role)
    names = ("channel", "account_id", "guild_id", "team_id", "thread_id")
    _check_ids("Inbound.origin", **{name: getattr(origin, name) for name in names})


def _check_ids(owner: str, **values: object) -> None:
    for name, value in values.items():
        if isinstance(value, dict | list | tuple):
            raise Refused(f"{owner}.{name} is wrong: give text or a number, not a {type(value).__name__}.")


def _check_content(inbound: Inbound) -> None:
    if len(inbound.text) > TEXT_MAX_CHARS:
        raise Refused(f"The message has more than {TEXT_MAX_CHARS:,} characters. Send it in parts.")
    has_content = inbound.text.strip() or inbound.images or inbound.attachments or inbound.quoted
    if not has_content and inbound.kind != "compact":
        raise Refused("message or attachment required")
    _check_files(inbound)
    if inbound.kind == "call":
        raise Refused('Inbound.kind is wrong: "call" is for a session\'s own use.')
    if len(inbound.images) > IMAGES_MAX:
        raise Refused(f"The message has more than {IMAGES_MAX} pictures. Send them in parts.")
    if any(image.media_type not in IMAGE_TYPES or not image.data for image in inbound.images):
        raise Refused(f"An attachment is empty or not a picture. Send one of: {', '.join(IMAGE_TYPES)}.")
    if sum(len(image.data) for image in inbound.images) > IMAGES_MAX_BYTES:
        raise Refused(f"The pictures come to more than {IMAGES_MAX_BYTES >> 20} MiB. Send smaller ones.")


def _check_files(inbound: Inbound) -> None:
    if len(inbound.attachments) > FILES_MAX:
        raise Refused(f"The message has more than {FILES_MAX} files. Send them in parts.")
    room = IMAGES_MAX_BYTES - sum(len(image.data) for image in inbound.images)
    if inbound.attachments and sum(len(file.data) for file in inbound.attachments) > room:
        raise Refused(f"The files come to more than {IMAGES_MAX_BYTES >> 20} MiB. Send smaller ones.")
    for file in inbound.attachments:
        check_names(file.ref, "Attachment.ref")
        if not (file.data or inbound.origin or inbound.route):
            raise Refused("An attachment is empty, and comes from no chat to fetch it from. Give its data.")


def own_key(routing: Routing, key: str, agent: str, field: str = "notify") -> str:
    """The full key of one of the agent's stored sessions."""
    if key.startswith("agent:") and routing.resolve(key).agent != agent:
        raise Refused(f"`{field}` names another agent's session. Name one of the agent {agent}.")
    key = routing.resolve(key, agent).key
    if is_incognito(key):
        raise Refused("An incognito thread cannot be told of a stored run. Name another session.")
    return key
