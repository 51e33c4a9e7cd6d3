"""Takes strangers' requests and the operator's decisions, and sends the notices that follow from them."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import msgspec
import trio

import actors
from gateway.channels.adapter import Adapter, Heard
from gateway.channels.gatekeeper import Turned
from gateway.channels.pairing.book import FILE, PENDING_MAX, Book, Notice, Paired, Person, Request, decoded
from gateway.config.channels import accounts
from gateway.config.settings import Settings
from gateway.files import StateFiles
from gateway.logs import log

ID_MAX_CHARS = 256
LOOK_EVERY_S = 2
"""How often a notice is tried, and how soon a cluster's node sees what another has changed."""
EXPIRE_EVERY_S = 60
APPROVED = "You are paired now. Send your message."


class Pairing:
    def __init__(
        self, settings: Settings, files: StateFiles, now: Callable[[], int], *, in_cluster: bool
    ) -> None:
        self._files, self._now, self._in_cluster = files, now, in_cluster
        self.follow(settings)
        self.book: Book | None = None
        """As it was last read. A gateway that runs alone is its only writer, so there it is always current."""
        self._changed = trio.Event()
        self._unsure_sends = Counter[str]()

    def follow(self, settings: Settings) -> None:
        self._owners = settings.config.commands.owner_allow_from
        self._accounts = list(accounts(settings.config.channels))

    async def load(self) -> None:
        """A damaged book pairs nobody, and does not keep the gateway from starting. `serve` reports it."""
        if any(account.pairs for account in self._accounts):
            with suppress(actors.StateError):
                await self.read()

    async def read(self) -> Book:
        if self.book is None or self._in_cluster:
            book = decoded(await self._files.read(FILE))
            if self.book is None or self._in_cluster:  # Otherwise a change has overtaken this read.
                self.book = book
        return self.book.current(self._now())

    async def _change(self, change: Callable[[Book], Book]) -> Book:
        """Cancelling it leaves the whole change or none."""
        now = self._now()
        data = await self._files.change(
            FILE, lambda data: msgspec.json.encode(change(decoded(data).current(now)))
        )
        self.book = decoded(data)
        self._changed.set()
        self._changed = trio.Event()
        return self.book

    async def judge(self, adapter: Adapter, heard: Heard, turned: Turned) -> actors.Authority | Turned:
        """A second look at a message that the config has turned away. A stranger's request is stored on return."""
        account = adapter.config
        if heard.route.kind != "direct" or not turned.cure or not account.pairs:
            return turned
        try:
            book = await self.read()
        except actors.StateError as error:
            return Turned(str(error))
        if authority := book.authority(account, heard.sender, self._owners):
            return authority
        if heard.from_bot or heard.edited or not _can_be_stored(heard):
            return turned
        person, now = Person(adapter.name, adapter.account, heard.sender), self._now()
        name = actors.one_line(actors.safe_text(heard.sender_name), 80)

        def ask(book: Book) -> Book:
            return book.with_request(person, name, heard.route, now)

        if ask(book) is not book:
            try:
                book = await self._change(ask)
            except (actors.Unavailable, actors.StateError) as error:
                return Turned(str(error))  # A retry would hold up everyone else's messages, for a stranger's.
            log.info("A stranger asks to be paired on %s. See: trioclaw pairing list", adapter.name)
        if book.waits_for(person):
            return Turned()
        full = f"{PENDING_MAX} others wait to be paired on {account.path}. See: trioclaw pairing list"
        return book.authority(account, heard.sender, self._owners) or Turned(full)

    def has_owner(self, book: Book) -> bool:
        named = any(set(account.allow_from) - {"*"} for account in self._accounts)
        return bool(self._owners) or named or any(one.is_owner for one in book.paired)

    async def approve(self, request: Request, *, notify: bool, first_owner: bool) -> Paired:
        """With `first_owner`, they become an owner if nobody on any channel is one."""
        now = self._now()

        def pair(book: Book) -> Book:
            _check_pending(book, request)
            is_owner = first_owner and not self.has_owner(book)
            book = book.with_paired(Paired(request.person, request.name, now, is_owner))
            return book.with_notice(request, APPROVED, now) if notify else book

        return (await self._change(pair)).paired[-1]

    async def dismiss(self, request: Request) -> None:
        def drop(book: Book) -> Book:
            _check_pending(book, request)
            return book.without(request.person)

        await self._change(drop)

    async def forget(self, person: Person) -> None:
        await self._change(lambda book: book.without(person))

    async def serve(self, adapter: Adapter, listens_here: Callable[[Adapter], bool]) -> None:
        """Send an account's notices until cancelled. In a cluster, the node that holds its connection does that."""
        problem = ""
        while True:
            changed, wait_s = self._changed, float(LOOK_EVERY_S)
            try:
                book = await self.read()
                if book != self.book:
                    await self._change(lambda current: current)  # It leaves out what has expired.
                notices = [one for one in book.notices if one.person.is_on(adapter.name, adapter.account)]
                if not notices and not self._in_cluster:
                    wait_s = EXPIRE_EVERY_S
                if listens_here(adapter):
                    for notice in notices:
                        await self._send(adapter, notice)
            except actors.TrioclawError as error:
                if str(error) != problem:
                    log.warning("Pairing on %s is held up: %s", adapter.config.path, problem := str(error))
                await trio.sleep(getattr(error, "retry_after_s", None) or 0)
            with trio.move_on_after(wait_s):
                await changed.wait()

    async def _send(self, adapter: Adapter, notice: Notice) -> None:
        """As with a reply, a send of unknown outcome is repeated once where the service would not spot a repeat."""
        if self._unsure_sends[notice.key] < 2:
            try:
                await adapter.post(
                    actors.Outgoing(route=notice.route, key=notice.key, text=notice.text, verbatim=True)
                )
            except actors.DeliveryError as error:
                if error.kind == "unknown" and not adapter.idempotent:
                    self._unsure_sends[notice.key] += 1
                if error.kind != "permanent":
                    raise
                log.warning("A pairing message on %s was refused: %s", adapter.name, error)
            except Exception as error:  # noqa: BLE001 - an adapter's bug must not end the gateway
                actors.report_failure(adapter.config.path, error)
        self._unsure_sends[notice.key] = 2  # If it cannot be struck off now, it must still not be sent again.
        await self._change(lambda book: book.without_notice(notice))
        del self._unsure_sends[notice.key]


def _can_be_stored(heard: Heard) -> bool:
    ids = (heard.sender, heard.route.to, heard.route.thread)
    are_sound = all(len(one) <= ID_MAX_CHARS and one.isprintable() for one in ids)
    return are_sound and heard.sender not in ("", "*") and bool(heard.route.to)


def _check_pending(book: Book, request: Request) -> None:
    if request not in book.requests:
        raise actors.NotFound("That request has just expired or been decided. See: trioclaw pairing list")
