"""Pairing. The methods and their fields are OpenClaw's, with `code`, `paired`, `dmScope` and `revoke` added."""

from datetime import UTC, datetime

import actors
from gateway.access.scopes import ADMIN
from gateway.channels.pairing.book import LASTS_MS, PENDING_MAX, Person, Request
from gateway.config.channels import accounts
from gateway.protocol.shapes import Json
from gateway.rpc.registry import Call, Params, method


class Where(Params, frozen=True):
    channel: str | None = None
    account_id: str | None = None

    @property
    def place(self) -> tuple[str | None, str | None]:
        channel = None if self.channel is None else self.channel.strip().lower()
        return channel, None if self.account_id is None else actors.slug(self.account_id)


class Which(Where, frozen=True):
    request_id: str = ""
    code: str = ""


class Approve(Which, frozen=True):
    notify: bool = False
    bootstrap_command_owner: bool = False


class Revoke(Where, frozen=True, kw_only=True):
    sender_id: str | int


@method("channels.pairing.list", ADMIN)
async def list_pairing(call: Call, params: Where) -> Json:
    book = await call.gateway.pairing.read()
    requests = [one for one in book.requests if one.person.is_on(*params.place)]
    paired = [one for one in book.paired if one.person.is_on(*params.place)]
    pairing = [
        Person(*account.channel_and_account, "")
        for account in accounts(call.gateway.settings.config.channels)
        if account.pairs
    ]
    chosen = [one for one in pairing if one.is_on(*params.place)]
    if params.place != (None, None) and not (chosen or requests or paired):
        known = ", ".join(f"{one.channel} (account {one.account})" for one in pairing) or "none"
        raise actors.Refused(f'That channel or account does not have dmPolicy: "pairing". These do: {known}.')
    return {
        "accounts": [_account_shape(one) for one in chosen],
        "requests": [
            _person_shape(one.person, one.name)
            | {
                "requestId": one.id,
                "code": one.code,
                "createdAt": _date(one.at),
                "lastSeenAt": _date(one.at),
                "expiresAt": _date(one.at + LASTS_MS),
            }
            for one in requests
        ],
        "paired": [
            _person_shape(one.person, one.name) | {"pairedAt": _date(one.at), "owner": one.is_owner}
            for one in paired
        ],
        "commandOwnerConfigured": call.gateway.pairing.has_owner(book),
        "dmScope": call.host.routing.dm_scope,
        "limits": {"pendingPerAccount": PENDING_MAX, "ttlMs": LASTS_MS},
    }


@method("channels.pairing.approve", ADMIN)
async def approve(call: Call, params: Approve) -> Json:
    request = await _find(call, params)
    paired = await call.gateway.pairing.approve(
        request, notify=params.notify, first_owner=params.bootstrap_command_owner
    )
    bootstrap = "configured" if paired.is_owner else "already-configured"
    return {
        "requestId": request.id,
        "senderId": request.person.sender,
        "notification": "sent" if params.notify else "not-requested",
        "commandOwnerBootstrap": bootstrap if params.bootstrap_command_owner else "not-requested",
    }


@method("channels.pairing.dismiss", ADMIN)
async def dismiss(call: Call, params: Which) -> Json:
    request = await _find(call, params)
    await call.gateway.pairing.dismiss(request)
    return {"requestId": request.id, "senderId": request.person.sender}


@method("channels.pairing.revoke", ADMIN)
async def revoke(call: Call, params: Revoke) -> Json:
    if params.channel is None:
        raise actors.Refused("The same id may be another person's on another channel. Give `channel`.")
    book, sender = await call.gateway.pairing.read(), str(params.sender_id)
    known = {one.person for one in book.paired} | {one.person for one in book.requests}
    people = [one for one in known if one.is_on(*params.place) and one.sender == sender]
    if not people:
        raise actors.NotFound("Nobody with that id is paired there. See: trioclaw pairing list")
    for person in people:
        await call.gateway.pairing.forget(person)
    return {"ok": True, "senderId": sender, "accounts": sorted(person.account for person in people)}


async def _find(call: Call, params: Which) -> Request:
    code = params.code.strip().upper()
    for request in (await call.gateway.pairing.read()).requests:
        if request.person.is_on(*params.place) and (request.code == code or request.id == params.request_id):
            return request
    raise actors.NotFound(
        "No such pairing request is pending there. A code lasts for an hour, after which the sender's next "
        "message gets a new one. See: trioclaw pairing list"
    )


def _account_shape(person: Person) -> Json:
    return {
        "channel": person.channel,
        "channelLabel": person.channel.title(),
        "accountId": person.account,
        "notifySupported": True,
    }


def _person_shape(person: Person, name: str) -> Json:
    metadata = {"name": name} if name else {}
    return _account_shape(person) | {"senderId": person.sender, "senderLabel": "id", "metadata": metadata}


def _date(moment: int) -> str:
    return datetime.fromtimestamp(moment // 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
