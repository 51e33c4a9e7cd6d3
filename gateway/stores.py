"""How a command reads an agent's store."""

import tempfile
import weakref
from pathlib import Path

import actors
from gateway.config.settings import Settings


def view_of(settings: Settings, agent: str) -> actors.StoreView:
    """In a cluster, this is a copy from PostgreSQL that lasts as long as the view."""
    if settings.config.cluster is None:
        return actors.StoreView(settings.state_dir, agent)
    from gateway.cluster import history
    from gateway.cluster.database import Database

    (database := Database(settings)).prepare()
    scratch = tempfile.TemporaryDirectory(prefix="trioclaw-")
    copy = history.export(database, agent, Path(scratch.name), files=False)
    weakref.finalize(copy, scratch.cleanup)
    database.close()
    return copy
