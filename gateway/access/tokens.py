"""Tokens: the shared one, which may do everything, and named ones with a ceiling on their scopes.

A named token is 256 random bits, so a plain hash of it is as hard to reverse as the token is to guess.
"""

import hashlib
import re
import secrets
from pathlib import Path

import msgspec
import trio

import actors
from gateway.access.scopes import ADMIN, LOCAL, Caller
from gateway.config.settings import Settings
from gateway.files import write_private

SHARED = Caller("(shared)", (ADMIN,))
GENERATED_FILE = "gateway-token"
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
        settings.findings.error(
            f"gateway.auth.{key}", "It is blank, or its variable is not set. Set or remove it."
        )
    return secret


def generated_token(state_dir: Path) -> str:
    """Made at the first call. The caller holds the state folder's lock."""
    path = state_dir / GENERATED_FILE
    if not (token := _read(path).decode(errors="replace").strip()):
        token = secrets.token_urlsafe(32)
        write_private(path, f"{token}\n".encode())
    return token


def is_weak(token: str) -> bool:
    return len(token) < STRONG_MIN_CHARS or len(set(token)) < 8


class Tokens:
    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / "tokens.json"
        try:
            self.named = msgspec.json.decode(_read(self._path) or b"[]", type=list[Named])
        except (msgspec.DecodeError, UnicodeError):
            raise actors.StateError(
                f"{self._path} is damaged. Restore it, or delete it and make new tokens."
            ) from None
        self.local = secrets.token_urlsafe(32)
        """For this process only. Commands find it in the state folder."""
        self._fixed = {_hash(self.local): LOCAL}
        self._saving = trio.Lock()

    def share(self, token: str) -> None:
        self._fixed[_hash(token)] = SHARED

    def find(self, token: str) -> Caller | None:
        """Hashes are compared, so the time that this takes says nothing about a token."""
        digest = _hash(token.strip())
        named = (Caller(one.name, one.scopes) for one in self.named if one.sha256 == digest)
        return self._fixed.get(digest) or next(named, None)

    async def create(self, name: str, scopes: tuple[str, ...], now: int) -> str:
        if not re.fullmatch(r"\w[\w.@-]{0,63}", name):
            raise actors.Refused("A token's name is 1 to 64 letters, digits, _ . @ or -. Choose another.")
        token = "tc_" + secrets.token_urlsafe(32)
        async with self._saving:
            if any(one.name == name for one in self.named):
                raise actors.Refused(
                    f"There is a token called {name} already. Revoke it, or choose another name."
                )
            await self._save([*self.named, Named(name, scopes, now, _hash(token))])
        return token

    async def revoke(self, name: str) -> None:
        async with self._saving:
            if len(kept := [one for one in self.named if one.name != name]) == len(self.named):
                raise actors.NotFound("There is no token of that name. See: trioclaw token list")
            await self._save(kept)

    async def _save(self, named: list[Named]) -> None:
        await trio.to_thread.run_sync(write_private, self._path, msgspec.json.encode(named))
        self.named = named


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise actors.StateError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
