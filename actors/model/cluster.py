"""What a host needs from a cluster: a way to reach the other hosts, and a durable log for each agent."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol, runtime_checkable


class Cluster(Protocol):
    """The other hosts that share a host's agents."""

    async def call(self, agent: str, request: Any) -> Any:
        """Give `request` to `Host.serve` where the agent runs, in the order of the calls. Raises `Unavailable`."""

    def following(self, run_id: str) -> AbstractContextManager[None]:
        """While the block lasts, pass the other hosts' events of this run to `Host.relay`."""


class Replica(Protocol):
    """Where one agent's writes are durable. Its methods block, and raise `Unavailable`."""

    def append(self, seq: int, changes: bytes) -> int:
        """Make `changes` entry `seq` of the log, unless another host has taken over. Returns a stamp unique to it.

        If the last append failed, here or afterwards, it was acknowledged to nobody, and this one replaces it.
        """

    def keep_files(self, paths: list[Path]) -> None:
        """Store these archive files."""

    def drop_files(self, names: list[str]) -> None: ...


@runtime_checkable
class ErasableReplica(Replica, Protocol):
    """A `Replica` that `Host.erase` can clean. With any other, the erasure reports that the log is kept."""

    def fetch_files(self) -> None:
        """Put every stored archive file beside the agent's `StoreCopy`."""

    def snapshot(self) -> None:
        """Replace the log so far, and all earlier snapshots, with the `StoreCopy` as it is now."""
