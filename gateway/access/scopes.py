"""Scopes. Write includes read, and admin includes all.

Approvals stands apart from read and write, so that whoever may ask for a call need not be one who may allow it.
"""

from collections.abc import Iterable

import msgspec

import actors

READ, WRITE, APPROVALS, ADMIN = SCOPES = (
    "operator.read",
    "operator.write",
    "operator.approvals",
    "operator.admin",
)
INCLUDED = {READ: (READ,), WRITE: (READ, WRITE), APPROVALS: (APPROVALS,), ADMIN: SCOPES}
_INCLUDING = {scope: frozenset(held for held in SCOPES if scope in INCLUDED[held]) for scope in SCOPES}


def widest(scopes: Iterable[str]) -> list[str]:
    """These scopes, without any that another of them includes."""
    held = set(scopes)
    return [scope for scope in SCOPES if held & _INCLUDING[scope] == {scope}]


class Caller(msgspec.Struct, frozen=True):
    """A client that has logged in. `token` is the name of the token that it used."""

    token: str
    scopes: tuple[str, ...]

    def may(self, scope: str) -> bool:
        return not _INCLUDING[scope].isdisjoint(self.scopes)

    def narrowed(self, asked: Iterable[str]) -> "Caller":
        """This caller with only the scopes asked for. Of one that the token lacks, it gets the parts that it has."""
        granted = (part for scope in asked for part in widest(filter(self.may, INCLUDED.get(scope, ()))))
        return Caller(self.token, tuple(dict.fromkeys(granted)))

    @property
    def authority(self) -> actors.Authority:
        return _OWNER if self.may(ADMIN) else _OPERATOR


_OWNER, _OPERATOR = actors.Authority("owner"), actors.Authority("operator")
LOCAL = Caller("(local)", (ADMIN,))
"""A command run by someone who can read the state folder."""
PEER = Caller("(peer)", (ADMIN,))
"""Another node of the cluster."""
