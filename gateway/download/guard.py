"""Which hosts and addresses a download may reach. It does no I/O.

The ranges are listed here because `ipaddress.is_global` differs between versions of Python, and passes multicast
and most IPv6 forms that carry an IPv4 address.
"""

import socket
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import msgspec

Address = IPv4Address | IPv6Address

BENCHMARK_RANGE = "198.18.0.0/15"
UNIQUE_LOCAL_RANGE = "fc00::/7"

_NOT_PUBLIC = [
    ip_network(network)
    for network in (
        "0.0.0.0/8",  # Linux takes 0.0.0.0 for this machine.
        "10.0.0.0/8",
        "100.64.0.0/10",  # Carriers' NAT, and Tailscale
        "127.0.0.0/8",
        "168.63.129.16/32",  # Azure's service for its own machines
        "169.254.0.0/16",  # Link-local, where clouds serve credentials
        "172.16.0.0/12",
        "192.0.0.0/24",
        "192.0.2.0/24",
        "192.88.99.0/24",
        "192.168.0.0/16",
        BENCHMARK_RANGE,
        "198.51.100.0/24",
        "203.0.113.0/24",
        "224.0.0.0/3",  # Multicast, reserved and broadcast
        "2001::/23",  # Teredo, among others
        "2001:db8::/32",
        "3fff::/20",
    )
]
_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
_ISATAP = (b"\x00\x00\x5e\xfe", b"\x02\x00\x5e\xfe")
_LOCAL_DOMAINS = (".localhost", ".localdomain", ".local", ".internal", ".home.arpa")


class Guard(msgspec.Struct, frozen=True):
    """By default it admits public addresses only. Hosts are as `plain_host` writes them."""

    allowed_hosts: frozenset[str] = frozenset()
    blocked_hosts: frozenset[str] = frozenset()
    """`*.example.com` stands for every host under that domain."""
    allowed_ranges: tuple[str, ...] = ()
    allows_private: bool = False

    def blocks(self, host: str) -> bool:
        host = str(numeric_address(host) or host)
        domains = tuple(one[1:] for one in self.blocked_hosts if one.startswith("*."))
        return host in self.blocked_hosts or host.endswith(domains)

    def admits(self, host: str, addresses: Iterable[Address] = ()) -> bool:
        """Without `addresses`, it judges by the name alone. One private address among them is enough to refuse."""
        if self.allows_private or host in self.allowed_hosts:
            return True
        if (numeric := numeric_address(host)) is not None:
            addresses = [numeric, *addresses]
        return not f".{host}".endswith(_LOCAL_DOMAINS) and all(map(self._admits_address, addresses))

    def _admits_address(self, address: Address) -> bool:
        return is_public(address) or any(address in ip_network(one) for one in self.allowed_ranges)


def is_public(address: Address) -> bool:
    if isinstance(address, IPv6Address):
        last_four = IPv4Address(address.packed[12:])
        if address.ipv4_mapped is not None or address in _NAT64:
            return is_public(last_four)
        if address.sixtofour is not None and not is_public(address.sixtofour):
            return False
        if address.packed[8:12] in _ISATAP and not is_public(last_four):
            return False
        if address not in _GLOBAL_UNICAST:
            return False
    return not any(address in network for network in _NOT_PUBLIC)


def numeric_address(host: str) -> Address | None:
    """The address that `host` spells, also in the forms that only C reads, such as `2130706433` and `0x7f.1`."""
    with suppress(ValueError):
        return ip_address(host)
    with suppress(OSError, ValueError):
        return IPv4Address(socket.inet_aton(host))
    return None


def plain_host(written: str) -> str:
    """In lower case, without brackets or a final dot, and an IPv6 address in its shortest form."""
    host = written.strip().lower().strip("[]").rstrip(".")
    with suppress(ValueError):
        return str(IPv6Address(host))
    return host
