"""Tools that a message's sender runs itself."""

from actors.model.backend import ToolSchema
from actors.model.value import Value

CLIENT_WAIT = "client-"
"""With the seq of the entry that holds the calls, it makes the id of the wait for their results."""


def is_client_wait(wait_id: str) -> bool:
    return wait_id.startswith(CLIENT_WAIT) and wait_id.removeprefix(CLIENT_WAIT).isdigit()


class ClientTools(Value, frozen=True):
    """Tools that the sender runs itself. A turn that calls them parks until `Run.give_results`.

    With `required`, the model must call one before it answers. Without `parallel`, it may call only one at a time.
    The turn fails if results take longer than `timeout_s`. `client` names the sender: a new message with the same
    name cancels a turn that still waits for results, instead of queueing behind it.
    """

    schemas: tuple[ToolSchema, ...] = ()
    required: bool = False
    parallel: bool = True
    timeout_s: float = 600
    client: str = ""
