"""The cluster as PostgreSQL has it."""

from gateway.cluster.database import Connection
from gateway.cluster.leases import CHANNEL
from gateway.protocol.shapes import Json


def status(db: Connection) -> Json:
    left = "round(extract(epoch FROM expires - clock_timestamp()), 1)::float"
    nodes = db.execute(
        f"SELECT id, address, {left}, roster FROM nodes WHERE expires > now() ORDER BY address"
    )
    held = db.execute("""
        SELECT name, address, epoch, leases.seq, log_bytes, bytes FROM leases
        LEFT JOIN nodes ON id = owner AND expires > now() LEFT JOIN snapshots ON agent = name
        WHERE address IS NOT NULL OR bytes IS NOT NULL ORDER BY name
    """).fetchall()
    fields = ("id", "owner", "epoch", "seq", "logBytes", "snapshotBytes")
    return {
        "nodes": [dict(zip(("id", "address", "leaseSeconds", "roster"), row, strict=True)) for row in nodes],
        "agents": [dict(zip(fields, row, strict=True)) for row in held if not row[0].startswith(CHANNEL)],
        "channels": [
            {"id": row[0].removeprefix(CHANNEL), "owner": row[1]}
            for row in held
            if row[0].startswith(CHANNEL)
        ],
    }
