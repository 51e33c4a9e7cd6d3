"""A node's start: the state that it built up as a standalone gateway moves into the cluster."""

import secrets
from pathlib import Path

import actors
from gateway.access import tokens
from gateway.channels.pairing import book
from gateway.cluster import history
from gateway.cluster.database import Database, settle_fact
from gateway.config.settings import Settings
from gateway.files import read_private, write_private
from gateway.logs import log

SET_ASIDE = "before-cluster"


def peer_secret(database: Database) -> str:
    """The secret with which the nodes log in to each other. Creates the tables if need be."""
    database.prepare()
    with database.connection() as db:
        return settle_fact(db, "secret", secrets.token_urlsafe(32).encode()).decode()


def bring_in(database: Database, settings: Settings) -> None:
    """Move the state folder's agents, tokens and channel state into the cluster. Blocking.

    The caller holds the folder's lock. Nothing is deleted, and after a crash the move is simply repeated.
    """
    state = settings.state_dir
    (state / actors.StoreCopy.FOLDER).mkdir(0o700, exist_ok=True)
    # Check the token file first: once shared, a damaged one would stop every node.
    tokens.decoded(read_private(state / tokens.NAMED_FILE))
    book.read(state)  # Nor could anyone mend a damaged list of paired senders there.
    for agent in settings.agents.keys() & actors.StoreView.agents_in(state):
        store = actors.StoreCopy(state, agent)
        history.join(database, agent, store)
        kept = _set_aside(state, store.path.parents[1])
        log.info("The agent %s has joined the cluster. Its old files are in %s, and can go.", agent, kept)
    with database.connection() as db:
        for path in (
            *state.glob(tokens.NAMED_FILE),
            *state.glob("channels/*.json"),
            *state.glob("exec/*.json"),
        ):
            data = path.read_bytes()
            if settle_fact(db, path.relative_to(state).as_posix(), data) != data:
                log.warning("The cluster has its own %s, so this node's is not used.", path.name)
            _set_aside(state, path)
        shared = settle_fact(db, tokens.GENERATED_FILE, tokens.generated_token(state).encode())
        write_private(state / tokens.GENERATED_FILE, shared + b"\n")


def _set_aside(state: Path, path: Path) -> Path:
    (state / SET_ASIDE).mkdir(0o700, exist_ok=True)
    return path.rename(state / SET_ASIDE / f"{path.name}.{actors.system_clock()}")
