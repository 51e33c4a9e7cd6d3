"""Who is alive and who owns what, by PostgreSQL's clock.

A node renews one row, however much it owns. Its leases are freed only by deleting that row, so a renewal and a
takeover cannot both succeed. Each takeover raises the lease's epoch, which fences the earlier owner's writes.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence

import msgspec

from gateway.access.tokens import NAMED_FILE
from gateway.cluster.database import Connection, fact

CHANNEL = "channel:"
"""The prefix of a channel's lease name. An agent's lease is named by its id, which has no colon."""


class Member(msgspec.Struct, frozen=True):
    """A node. `roster` is a digest of the agents and channels in its config, and `channels` their health as JSON."""

    id: str
    address: str
    roster: str
    channels: str


class Survey(msgspec.Struct, frozen=True):
    nodes: dict[str, Member] = {}
    owners: dict[str, str] = {}
    tokens: bytes = b""


def enter(db: Connection, me: Member, lease_s: float, names: Sequence[str]) -> None:
    db.execute("INSERT INTO leases (name) SELECT unnest(%s::text[]) ON CONFLICT DO NOTHING", [sorted(names)])
    insert = "INSERT INTO nodes VALUES (%s, %s, %s, clock_timestamp() + make_interval(secs => %s))"
    db.execute(insert, [me.id, me.address, me.roster, lease_s])


def renew(db: Connection, node: str, lease_s: float, channels: str) -> bool:
    update = "UPDATE nodes SET expires = clock_timestamp() + make_interval(secs => %s), channels = %s WHERE id = %s"
    return db.execute(update, [lease_s, channels, node]).rowcount == 1


def leave(db: Connection, node: str) -> None:
    db.execute("DELETE FROM nodes WHERE id = %s", [node])


def survey(db: Connection) -> Survey:
    db.execute("DELETE FROM nodes WHERE expires < clock_timestamp()")
    nodes = {row[0]: Member(*row) for row in db.execute("SELECT id, address, roster, channels FROM nodes")}
    owners = {row[0]: row[1] for row in db.execute("SELECT name, owner FROM leases WHERE owner IS NOT NULL")}
    return Survey(nodes, owners, fact(db, NAMED_FILE))


def take(db: Connection, name: str, node: str) -> int | None:
    """Take the lease `name` for `node`. Returns its new epoch, or None if another node holds it."""
    update = """
    UPDATE leases SET owner = %(node)s, epoch = epoch + 1, attempt = 0
    WHERE name = %(name)s AND (owner IS NULL OR owner = %(node)s) AND EXISTS (SELECT FROM nodes WHERE id = %(node)s)
    RETURNING epoch
    """
    row = db.execute(update, {"name": name, "node": node}).fetchone()
    return row[0] if row else None


def release(db: Connection, name: str, node: str) -> None:
    db.execute("UPDATE leases SET owner = NULL WHERE name = %s AND owner = %s", [name, node])


def balance(seen: Survey, me: str, names: Collection[str], neglected: int) -> int:
    """How many of the leases `names` this node should take or, if negative, give up.

    `neglected` of them have been free for a while. Only nodes with the same roster count, since a node with
    another roster might never take what we give up.
    """
    peers = [one.id for one in seen.nodes.values() if one.roster == seen.nodes[me].roster]
    counts = Counter(seen.owners[name] for name in names if name in seen.owners)
    mine, free, even = counts[me], len(names) - counts.total(), len(names) / len(peers)
    fewest = min(counts[peer] for peer in peers)
    if free:
        return max(neglected, math.floor(even) - mine, 1 if mine == fewest else 0)
    return -max(1, mine - math.ceil(even)) if mine > fewest + 1 else 0
