"""The events of an entry's calls, which are the same when it is stored and when they are rebuilt from it."""

from actors.events import ClientCalled, RunEvent, ToolStarted
from actors.model.addresses import Address
from actors.model.client_tools import CLIENT_WAIT
from actors.model.transcript import Entry


def call_events(address: Address, run_ids: tuple[str, ...], entry: Entry) -> list[RunEvent]:
    found: list[RunEvent] = []
    for index, call in enumerate(entry.calls):
        text, usage = ("", None) if index else (entry.text, entry.usage)
        found.append(ToolStarted(address, run_ids, call, entry.parent_call, entry.seq, index, text, usage))
    if entry.client_calls:
        calls = tuple(call for call in entry.calls if call.id in entry.client_calls)
        found.append(ClientCalled(address, run_ids, f"{CLIENT_WAIT}{entry.seq}", calls, entry.seq))
    return found
