"""Getting a command to its agent, in this process or on another node of a cluster.

The agent is the shard. On a link, a request is `[tag, key, fields]` and its answer is `[error class, value]`, all in
plain JSON values.
"""

import typing
from typing import Any, TypeVar, get_args

import msgspec

from actors.agent.agent import Agent
from actors.agent.dispatch import dispatch
from actors.model import errors
from actors.model.agent_commands import AgentCommand
from actors.model.commands import Command, SessionCommand
from actors.model.errors import TrioclawError, Unavailable

T = TypeVar("T")

_COMMANDS: dict[object, type[Command[Any]]] = {
    kind.__struct_config__.tag: kind for kind in get_args(SessionCommand | AgentCommand)
}


async def ask(agent: Agent, command: Command[T], key: str = "") -> T:
    """Have the agent answer `command`, wherever it runs. `key` names the session that the command is about."""
    if (cluster := agent.elsewhere) is None:
        return await dispatch(agent, key, command)
    error, value = await cluster.call(
        agent.id, [command.__struct_config__.tag, key, msgspec.to_builtins(command)]
    )
    if error:
        raise getattr(errors, error, errors.Refused)(value)
    answer: T = msgspec.convert(value, _answer_type(type(command)), dec_hook=lambda kind, text: kind(text))
    return answer


async def serve(agent: Agent, request: Any) -> Any:
    """Answer another node's `ask`. It passes no checkpoint before `dispatch`, so commands keep their order."""
    tag, key, fields = request
    try:
        if agent.elsewhere is not None or tag not in _COMMANDS:
            raise Unavailable(f"The agent {agent.id} is moving, or its gateway is older. Try again shortly.")
        answer = await dispatch(agent, key, msgspec.convert(fields, _COMMANDS[tag]))
    except TrioclawError as error:
        return type(error).__name__, str(error)
    return "", msgspec.to_builtins(answer, enc_hook=str)


def _answer_type(kind: Any) -> Any:
    """The `T` of the `Command[T]` that `kind` derives from."""
    (answer,) = typing.get_args(kind.__orig_bases__[0])
    return answer
