"""The checks before a login: where a request comes from, and how often that address has failed to log in."""

import ipaddress
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeVar
from urllib.parse import urlsplit

import trio

from gateway.config import schema
from gateway.config.settings import is_loopback

T = TypeVar("T")

ADDRESSES_KEPT = 10_000


class LockedOut(Exception):
    def __init__(self, wait_s: float) -> None:
        super().__init__(f"unauthorized: too many failed logins. Try again in {wait_s:.0f} s.")
        self.wait_s = wait_s


class Guard:
    def __init__(self, config: schema.Gateway) -> None:
        self._failures: dict[str, tuple[int, float]] = {}
        """For each address, the number of failed logins and the time at which that count expires."""
        self.follow(config)

    def follow(self, config: schema.Gateway) -> None:
        self._limit = config.auth.rate_limit
        self._origins = [origin.strip().rstrip("/").lower() for origin in config.control_ui.allowed_origins]
        self._proxies = [ipaddress.ip_network(proxy, strict=False) for proxy in config.trusted_proxies]

    def allows_origin(self, headers: Mapping[str, str]) -> bool:
        """Whether the calling page, if any, may connect. Only browsers send `Origin`, and a page cannot forge it."""
        origin = headers.get("origin")
        if origin is None or "*" in self._origins or origin.lower() in self._origins:
            return True
        with suppress(ValueError):
            page = urlsplit(origin.lower())
            same = page.netloc == headers.get("host", "").lower()
            return page.scheme in ("http", "https") and (same or is_loopback(page.hostname or ""))
        return False

    def client_address(self, peer: str, headers: Mapping[str, str]) -> str:
        """The last address in `X-Forwarded-For` that is not one of our proxies. Anyone can forge the ones before it.

        A request may reach loopback through an untrusted proxy, or from a remote site's page. It is marked as relayed,
        so that it is counted apart from this machine's own programs and does not share their exemption from lockout.
        """
        address = ipaddress.ip_address(peer)
        with suppress(ValueError):
            for hop in reversed(headers.get("x-forwarded-for", "").split(",")):
                if not any(address in network for network in self._proxies):
                    break
                address = ipaddress.ip_address(hop.strip())
        if address.is_loopback and _is_relayed(headers, trusted=any(address in one for one in self._proxies)):
            return f"{address} (relayed)"
        if address.version == 6 and not address.is_loopback:  # One IPv6 client controls a whole /64.
            return str(
                getattr(address, "ipv4_mapped", None) or ipaddress.ip_network((address, 64), strict=False)
            )
        return str(address)

    def attempt(self, address: str, check: Callable[[], T | None]) -> T | None:
        """Run `check`, and count a failed login if it returns None. Raises `LockedOut` after too many failures.

        On loopback the right token passes during a lockout: one program's mistake must not lock out the operator.
        """
        now, limit = trio.current_time(), self._limit
        count, until = self._failures.get(address, (0, 0))
        count = count if until > now else 0
        locked = count >= limit.max_attempts
        may_try = not locked or (limit.exempt_loopback and is_loopback(address))
        if may_try and (found := check()) is not None:
            return found
        if locked:
            raise LockedOut(until - now)
        if count + 1 >= limit.max_attempts:
            until = now + limit.lockout_ms / 1000
        elif not count:
            until = now + limit.window_ms / 1000
        if address not in self._failures and len(self._failures) >= ADDRESSES_KEPT:
            del self._failures[next(iter(self._failures))]
        self._failures[address] = (count + 1, until)
        return None


def _is_relayed(headers: Mapping[str, str], *, trusted: bool) -> bool:
    if not trusted and any(name in headers for name in ("x-forwarded-for", "forwarded", "x-real-ip")):
        return True
    with suppress(ValueError):
        return "origin" in headers and not is_loopback(urlsplit(headers["origin"]).hostname or "")
    return True
