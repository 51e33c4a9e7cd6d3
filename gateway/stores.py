"""How a command reads an agent's store."""

import tempfile
import weakref
from contextlib import ExitStack
from pathlib import Path

import actors
from gateway.config.settings import Settings
from gateway.files import scratch_folder


def view_of(settings: Settings, agent: str) -> actors.StoreView:
    """Open the store for reading. In a cluster, the view reads a copy from PostgreSQL that is removed with the view."""
    if settings.config.cluster is None:
        return actors.StoreView(settings.state_dir, agent)
    from gateway.cluster import history
    from gateway.cluster.database import Database

    database = Database(settings)
    database.prepare()
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder(Path(tempfile.gettempdir()), "trioclaw-view-"))
        copy = history.export(database, agent, scratch, files=False)
        weakref.finalize(copy, stack.pop_all().close)
    database.close()
    return copy
