"""Tokens: the shared one, which may do everything, and named ones with a ceiling on their scopes.

A named token is 256 random bits, so a plain hash of it is as hard to reverse as the token is to guess.
"""

import hashlib
import re
import secrets
from collections.abc import Callable
from pathlib import Path

import msgspec

import actors
from gateway.access.scopes import ADMIN, LOCAL, Caller
from gateway.config.settings import Settings
from gateway.files import StateFiles, read_private, write_private

SHARED = Caller("(shared)", (ADMIN,))
GENERATED_FILE = "gateway-token"
NAMED_FILE = "tokens.json"
STRONG_MIN_CHARS = 24


class Named(msgspec.Struct, frozen=True, rename="camel"):
    name: str
    scopes: tuple[str, ...]
    created_at: int
    sha256: str


def configured_token(settings: Settings) -> str | None:
    """The shared token from the environment or the config. A reference to an unset variable is a finding."""
    auth = settings.config.gateway.auth
    if token := settings.environ.get("TRIOCLAW_GATEWAY_TOKEN", "").strip():
        return token
    key, written = ("password", auth.password) if auth.mode == "password" else ("token", auth.token)
    if not written:
        return settings.environ.get(f"OPENCLAW_GATEWAY_{key.upper()}", "").strip() or None
    if (secret := settings.secret(written)) is None:
        settings.findings.error(f"gateway.auth.{key}", settings.why_missing(written))
    return secret


def generated_token(state_dir: Path) -> str:
    """The generated shared token, which the first call creates. The caller holds the state folder's lock."""
    path = state_dir / GENERATED_FILE
    if not (token := read_private(path).decode(errors="replace").strip()):
        token = secrets.token_urlsafe(32)
        write_private(path, f"{token}\n".encode())
    return token


def is_weak(token: str) -> bool:
    return len(token) < STRONG_MIN_CHARS or len(set(token)) < 8


class Tokens:
    """The tokens that can log in. `revoked` is called with the name of each named token that is removed."""

    def __init__(self, files: StateFiles, revoked: Callable[[str], None]) -> None:
        self._files, self._revoked = files, revoked
        self.named: list[Named] = []
        self.local = secrets.token_urlsafe(32)
        """The token for local commands, which read it from the state folder. It lasts only as long as this process."""
        self._fixed = {_hash(self.local): LOCAL}

    def load(self, data: bytes) -> None:
        before, self.named = self.named, decoded(data)
        for gone in set(before) - set(self.named):
            self._revoked(gone.name)

    def share(self, token: str, caller: Caller = SHARED) -> None:
        self._fixed[_hash(token)] = caller

    def find(self, token: str) -> Caller | None:
        """Hashes are compared, so the time that this takes says nothing about a token."""
        digest = _hash(token.strip())
        named = (Caller(one.name, one.scopes) for one in self.named if one.sha256 == digest)
        return self._fixed.get(digest) or next(named, None)

    async def create(self, name: str, scopes: tuple[str, ...], now: int) -> str:
        if not re.fullmatch(r"\w[\w.@-]{0,63}", name):
            raise actors.Refused("A token's name is 1 to 64 letters, digits, _ . @ or -. Choose another.")
        token = "tc_" + secrets.token_urlsafe(32)

        def add(named: list[Named]) -> list[Named]:
            if any(one.name == name for one in named):
                raise actors.Refused(
                    f"There is a token called {name} already. Revoke it, or choose another name."
                )
            return [*named, Named(name, scopes, now, _hash(token))]

        await self._change(add)
        return token

    async def revoke(self, name: str) -> None:
        def remove(named: list[Named]) -> list[Named]:
            kept = [token for token in named if token.name != name]
            if len(kept) == len(named):
                raise actors.NotFound("There is no token of that name. See: trioclaw token list")
            return kept

        await self._change(remove)

    async def _change(self, change: Callable[[list[Named]], list[Named]]) -> None:
        self.load(
            await self._files.change(NAMED_FILE, lambda data: msgspec.json.encode(change(decoded(data))))
        )


def decoded(data: bytes) -> list[Named]:
    try:
        return msgspec.json.decode(data or b"[]", type=list[Named])
    except (msgspec.DecodeError, UnicodeError):
        raise actors.StateError(
            f"{NAMED_FILE} in the state folder is damaged. Restore it, or delete it and make new tokens."
        ) from None


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
