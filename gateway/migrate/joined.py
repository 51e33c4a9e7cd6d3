"""An import into a node that has joined a cluster. It writes local stores, which the node brings in as it starts."""

from contextlib import closing
from pathlib import Path

import actors
from gateway.config.settings import read_settings


def refuse_second_history(source: Path, state_dir: Path) -> None:
    """A store of an agent that the cluster has already would keep the node from starting. Raises `Refused`."""
    if not (state_dir / actors.StoreCopy.FOLDER).is_dir():
        return
    if (settings := read_settings(state_dir)).config.cluster is None:
        return
    from gateway.cluster.database import Database
    from gateway.cluster.history import agents_with_history

    theirs = {actors.slug(folder.name) for folder in source.glob("agents/*/")} or {"main"}
    with closing(Database(settings)) as database:
        database.prepare()
        both = sorted(theirs & agents_with_history(database))
    if both:
        raise actors.Refused(
            f"The cluster has a history of {', '.join(both)}, to which an import cannot add. Stop the nodes, run "
            f"`trioclaw cluster export {both[0]} {state_dir} --remove` for each such agent, and import again. "
            "They join again when this node starts."
        )
