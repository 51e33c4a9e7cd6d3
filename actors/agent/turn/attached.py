"""The files that a turn's tools can reach under `/attachments`."""

from functools import partial

from msgspec.structs import replace

from actors.agent.turn.attempt import Attempt
from actors.core import files
from actors.core.delivery import lane_of
from actors.core.session.waits import chat_of
from actors.model.attachments import Attachment
from actors.model.media import Reach
from actors.model.tool import ToolError
from actors.store import blobs


async def listed(attempt: Attempt) -> list[Attachment]:
    store = attempt.services.store_for(attempt.address.key)
    found = await store.read("files", partial(blobs.listed, reach=_reach(attempt)))
    return [replace(file, ref=files.path_of(file)) for file in found]


async def load(attempt: Attempt, path: str) -> bytes:
    store, data = attempt.services.store_for(attempt.address.key), None
    if start := files.id_in(path):
        data = await store.read("file", partial(blobs.find, reach=_reach(attempt), digest_start=start))
    if data is None:
        raise ToolError(
            f"This conversation has no such file, or it is another person's. Read {files.FOLDER} for a list."
        )
    return data


def _reach(attempt: Attempt) -> Reach:
    """A subagent or a job works for the conversation that it came from, and so may read that one's files too."""
    lead, author = attempt.lead, attempt.lead.authority.author
    sessions = [attempt.address, *attempt.row.lineage, author and author.session]
    keys = [one.key for one in sessions if one and one.agent == attempt.address.agent]
    # A job's reply may go to another chat than the one in which it was asked for.
    chat = author.chat if author else None
    if chat is None and (waiting := chat_of(lead)):
        _, chat = waiting
    if chat is not None:
        return Reach(keys, lane_of(chat), lead.person)
    return Reach(keys, "" if lead.authority.role == "guest" else None, lead.person)
