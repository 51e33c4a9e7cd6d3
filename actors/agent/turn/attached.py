"""The files that a turn's tools can reach under `/attachments`."""

from functools import partial

from msgspec.structs import replace

from actors.agent.turn.attempt import Attempt
from actors.core import files
from actors.model.attachments import Attachment
from actors.model.tool import ToolError
from actors.store import blobs


async def listed(attempt: Attempt) -> list[Attachment]:
    store = attempt.services.store_for(attempt.address.key)
    found = await store.read("files", partial(blobs.of_sessions, keys=_keys_in_reach(attempt)))
    return [replace(file, ref=files.path_of(file)) for file in found]


async def load(attempt: Attempt, path: str) -> bytes:
    store, data = attempt.services.store_for(attempt.address.key), None
    if start := files.id_in(path):
        data = await store.read("file", partial(blobs.find, keys=_keys_in_reach(attempt), digest_start=start))
    if data is None:
        raise ToolError(f"This conversation has no such file. Read {files.FOLDER} to see those that it has.")
    return data


def _keys_in_reach(attempt: Attempt) -> list[str]:
    """A subagent or a job works for the conversation that it came from, and so may read that one's files too."""
    author = attempt.lead.authority.author
    sessions = [attempt.address, *attempt.row.lineage, author and author.session]
    return [one.key for one in sessions if one and one.agent == attempt.address.agent]
