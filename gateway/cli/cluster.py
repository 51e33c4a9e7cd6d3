"""`trioclaw cluster`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

import actors
from gateway.cli.output import json_option, print_json, say, size, table
from gateway.config.settings import load_settings
from gateway.protocol.shapes import Json

if TYPE_CHECKING:
    from gateway.cluster.database import Database


@click.group("cluster")
def command() -> None:
    """Look at the cluster that the config names, or take an agent out of it. No node need be running."""


def _open() -> tuple["Database", Json]:
    settings = load_settings()
    if settings.config.cluster is None:
        raise actors.Refused(f"{settings.findings.file} has no `cluster`. Add one, as docs/cluster.md shows.")
    from gateway.cluster.database import Database
    from gateway.cluster.status import status

    database = Database(settings)
    database.prepare()
    with database.connection() as db:
        return database, status(db)


@command.command()
@json_option
def status(as_json: bool) -> None:
    """Show the nodes, who owns each agent and channel, and the size of each log."""
    _, found = _open()
    if as_json:
        print_json(found)
        return
    if nodes := [(one["address"], one["id"], f"{one['leaseSeconds']} s") for one in found["nodes"]]:
        table(("Node", "Id", "Lease left"), nodes)
    else:
        say("No node is running.")
    if len({one["roster"] for one in found["nodes"]}) > 1:
        say("Warning: the nodes' configs name different agents or channels. Make them alike.")
    agents = [
        (
            agent["id"],
            agent["owner"] or "none",
            agent["epoch"],
            size(agent["logBytes"]),
            size(agent["snapshotBytes"] or 0),
        )
        for agent in found["agents"]
    ]
    channels = [(one["id"], one["owner"]) for one in found["channels"]]
    for head, rows in (
        (("Agent", "Owner", "Epoch", "Log", "Snapshot"), agents),
        (("Channel", "Owner"), channels),
    ):
        if rows:
            say()
            table(head, rows, cut=False)


@command.command()
@click.argument("agent")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--remove", is_flag=True, help="Also remove it from the cluster. No node may be running it.")
@json_option
def export(agent: str, folder: Path, remove: bool, as_json: bool) -> None:
    """Write AGENT's store and archive files into the state folder FOLDER, for a gateway that runs alone."""
    database, found = _open()
    agent, folder = actors.slug(agent), folder.absolute()
    from gateway.cluster import history

    if agent not in [one["id"] for one in found["agents"]]:
        raise actors.NotFound(f'The cluster has no agent "{agent}". See: trioclaw cluster status')
    with actors.open_loader(folder):  # Opened only to lock the folder.
        path = actors.StoreView(folder, agent).path
        if path.parents[1].exists():
            raise actors.Refused(f"{path.parents[1]} exists. Move it away, or name another folder.")
        write_out = history.take_out if remove else history.export
        write_out(database, agent, folder)
    if as_json:
        print_json({"ok": True, "path": str(path), "removed": remove})
    else:
        say(f"Wrote {path}. The agent is {'no longer' if remove else 'still'} in the cluster.")
