"""What the author of a stored job may do today, now that the config or the tokens may have changed."""

from collections.abc import Sequence

import actors
from gateway.access.authors import CLIENTS
from gateway.access.scopes import WRITE, Caller
from gateway.access.tokens import NAMED_FILE, Named, Tokens, decoded
from gateway.channels.adapter import Adapter, Heard
from gateway.channels.gatekeeper import Turned, judge
from gateway.channels.pairing import book
from gateway.channels.pairing.desk import Pairing
from gateway.config.settings import Settings
from gateway.files import read_private


class Standing:
    def __init__(self, settings: Settings, adapters: Sequence[Adapter], *, in_cluster: bool) -> None:
        self._in_cluster = in_cluster
        self.follow(settings, adapters)
        self.tokens: Tokens | None = None
        self.pairing: Pairing | None = None
        """Both are set once they are loaded. A job that is overdue at the start comes before that."""

    def follow(self, settings: Settings, adapters: Sequence[Adapter]) -> None:
        self._settings = settings
        self._adapters = {(adapter.name, adapter.account): adapter for adapter in adapters}

    def of(self, authority: actors.Authority) -> actors.Authority | None:
        """None if they are locked out. A channel that is off says nothing of them, and changes nothing."""
        assert authority.author is not None
        channel, _, sender = authority.author.id.partition(":")
        if channel == CLIENTS and not sender.startswith("("):  # The others are the gateway's own tokens.
            if (named := self._named_tokens()) is None:
                return authority
            callers = (Caller(one.name, one.scopes) for one in named if one.name == sender)
            return next((caller.authority for caller in callers if caller.may(WRITE)), None)
        chat = authority.author.chat
        if chat is None or (adapter := self._adapters.get((channel, chat.account))) is None:
            return authority
        origin = actors.Origin(channel, member_role_ids=authority.author.roles)
        owners = self._settings.config.commands.owner_allow_from
        verdict = judge(
            adapter.config,
            Heard(id="", text="", origin=origin, route=chat, sender=sender, mentioned=True),
            owners,
            listed_admits_members=adapter.listed_groups_admit_members,
            attached=False,
        )
        if not isinstance(verdict, Turned):
            return verdict
        if chat.kind == "direct" and adapter.config.pairs:
            return self._pairing_book().authority(adapter.config, sender, owners)
        return None

    def _pairing_book(self) -> book.Book:
        if self.pairing is None and not self._in_cluster:
            return book.read(self._settings.state_dir)
        return (self.pairing.book if self.pairing else None) or book.Book()

    def _named_tokens(self) -> list[Named] | None:
        if self.tokens is not None:
            return self.tokens.named
        return None if self._in_cluster else decoded(read_private(self._settings.state_dir / NAMED_FILE))
