"""Who has asked to be paired, who has been, and what they are yet to be told. One file, so each change is atomic."""

import secrets
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

import actors
from gateway.config.channels import Account
from gateway.files import read_private, write_private

FILE = "channels/pairing.json"
CODE_ALPHABET = "ABCDEFGHJKLMNPQRSTUVWXYZ23456789"
CODE_CHARS = 8
LASTS_MS = 3_600_000
PENDING_MAX = 3
"""For each account. It also bounds how many messages strangers can make a bot send."""


class Person(msgspec.Struct, frozen=True):
    """`channel` and `account` are as in a `Route`, and `sender` as the service gives it."""

    channel: str
    account: str
    sender: str

    def is_on(self, channel: str | None, account: str | None) -> bool:
        """None stands for any."""
        return channel in (None, self.channel) and account in (None, self.account)


class Request(msgspec.Struct, frozen=True):
    id: str
    code: str
    person: Person
    name: str
    route: actors.Route
    at: int


class Paired(msgspec.Struct, frozen=True):
    person: Person
    name: str
    at: int
    is_owner: bool = False


class Notice(msgspec.Struct, frozen=True):
    """A message that is still to be sent. A stranger has no session, so no agent's outbox can hold it."""

    key: str
    person: Person
    route: actors.Route
    text: str
    at: int


class Book(msgspec.Struct, frozen=True):
    requests: tuple[Request, ...] = ()
    paired: tuple[Paired, ...] = ()
    notices: tuple[Notice, ...] = ()

    def authority(
        self, account: Account, sender: str, owners: Sequence[str | int]
    ) -> actors.Authority | None:
        """What a paired sender may do in a direct chat. None if they are not paired, or the account does not pair."""
        person = Person(*account.channel_and_account, sender)
        found = next((one for one in self.paired if one.person == person), None)
        if found is None or not account.pairs:
            return None
        is_owner = sender in account.senders(list(owners)) if owners else found.is_owner
        return actors.Authority("owner" if is_owner and sender != "*" else "guest")

    def current(self, now: int) -> "Book":
        """Without what has expired."""
        return replace(
            self,
            requests=tuple(one for one in self.requests if now < one.at + LASTS_MS),
            notices=tuple(one for one in self.notices if now < one.at + LASTS_MS),
        )

    def waits_for(self, person: Person) -> bool:
        return any(one.person == person for one in self.requests)

    def with_request(self, person: Person, name: str, route: actors.Route, now: int) -> "Book":
        """Unchanged if they have a code or are paired, or if their account has no room."""
        pending = sum(one.person.is_on(person.channel, person.account) for one in self.requests)
        if (
            pending >= PENDING_MAX
            or self.waits_for(person)
            or any(one.person == person for one in self.paired)
        ):
            return self
        code = "".join(secrets.choice(CODE_ALPHABET) for _ in range(CODE_CHARS))
        request = Request(secrets.token_hex(16), code, person, name, route, now)
        offer = (
            f"I do not know you yet, so your message was not read. Your pairing code is {code}, and it lasts for "
            f"an hour. Ask this bot's owner to run:\n\ntrioclaw pairing approve {person.channel} {code}\n\n"
            "Then send your message again."
        )
        return replace(self, requests=(*self.requests, request)).with_notice(request, offer, now)

    def with_notice(self, request: Request, text: str, now: int) -> "Book":
        notice = Notice(secrets.token_hex(16), request.person, request.route, text, now)
        return replace(self, notices=(*self.notices, notice))

    def without_notice(self, notice: Notice) -> "Book":
        return replace(self, notices=tuple(one for one in self.notices if one != notice))

    def with_paired(self, paired: Paired) -> "Book":
        rest = self.without(paired.person)
        return replace(rest, paired=(*rest.paired, paired))

    def without(self, person: Person) -> "Book":
        return Book(
            tuple(one for one in self.requests if one.person != person),
            tuple(one for one in self.paired if one.person != person),
            tuple(one for one in self.notices if one.person != person),
        )


def decoded(data: bytes) -> Book:
    try:
        return msgspec.json.decode(data or b"{}", type=Book)
    except (msgspec.DecodeError, UnicodeError):
        raise actors.StateError(
            f"{FILE} in the state folder is damaged. Restore it, or delete it and pair people again."
        ) from None


def read(state_dir: Path) -> Book:
    """Blocking. A cluster's book is not in the state folder."""
    return decoded(read_private(state_dir / FILE))


def store_paired(state_dir: Path, people: Iterable[Person], now: int) -> int:
    """Pair people without a code, and return how many are new. Blocking. The caller holds the folder's lock."""
    book = read(state_dir)
    known = {one.person for one in book.paired}
    new = [person for person in dict.fromkeys(people) if person not in known]
    for person in new:
        book = book.with_paired(Paired(person, "", now))
    if new:
        (state_dir / FILE).parent.mkdir(0o700, exist_ok=True)
        write_private(state_dir / FILE, msgspec.json.encode(book))
    return len(new)
