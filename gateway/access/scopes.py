"""Scopes. Each includes those before it: read, write, admin."""

from collections.abc import Iterable

import msgspec

import actors

READ, WRITE, ADMIN = SCOPES = ("operator.read", "operator.write", "operator.admin")


class Caller(msgspec.Struct, frozen=True):
    """A client that has logged in. `token` is the name of the token that it used."""

    token: str
    scopes: tuple[str, ...]

    def may(self, scope: str) -> bool:
        return any(held in self.scopes for held in SCOPES[SCOPES.index(scope) :])

    def narrowed(self, asked: Iterable[str]) -> "Caller":
        """This caller with only the scopes asked for. A scope that the token lacks is lowered to its highest one."""
        known = [scope for scope in asked if scope in SCOPES]
        granted = (scope if self.may(scope) else max(self.scopes, key=SCOPES.index) for scope in known)
        return Caller(self.token, tuple(dict.fromkeys(granted)))

    @property
    def authority(self) -> actors.Authority:
        return _OWNER if self.may(ADMIN) else _OPERATOR


_OWNER, _OPERATOR = actors.Authority("owner"), actors.Authority("operator")
LOCAL = Caller("(local)", (ADMIN,))
"""A command run by someone who can read the state folder."""
PEER = Caller("(peer)", (ADMIN,))
"""Another node of the cluster."""
