"""A Pydantic AI agent inside a session, where a kill repeats none of its finished calls. See docs/frameworks.md."""

import itertools
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import msgspec
import trio

try:
    from pydantic_ai.agent import AbstractAgent, AgentRunResult
    from pydantic_ai.capabilities import ReinjectSystemPrompt
    from pydantic_ai.exceptions import AgentRunError
    from pydantic_ai.messages import (
        BinaryContent,
        ModelMessage,
        ModelRequest,
        ModelResponse,
        TextPart,
        UserContent,
        UserPromptPart,
    )
    from pydantic_ai.usage import UsageLimits
except ImportError as error:
    raise ImportError(
        "actors.integrations.pydantic_ai needs Pydantic AI. Run: pip install 'trioclaw[pydantic-ai]'"
    ) from error

from actors.core.turn.asides import OUTPUT_RULE
from actors.host.tool_context import ToolContext
from actors.integrations.pydantic_steps import APPROVE, Steps, ToolSteps, answer_text
from actors.integrations.relay import Relay, with_usage
from actors.model.backend import ToolSchema
from actors.model.specs import AgentSpec
from actors.model.tool import Tool, ToolError
from actors.model.transcript import Entry, Usage
from actors.model.value import Value

__all__ = ["as_agent", "as_tool"]

NEEDS_ASYNCIO = (
    "A Pydantic AI agent needs asyncio, and this host's tools run in Trio. "
    "Enter open_host inside asyncio.run, with no AsyncioBridge."
)

_TASK = {
    "type": "object",
    "properties": {"task": {"type": "string", "description": "What to do, with all that is needed for it."}},
    "required": ["task"],
    "additionalProperties": False,
}


def as_tool(
    agent: AbstractAgent[Any, Any],
    *,
    name: str | None = None,
    description: str | None = None,
    deps: Callable[[ToolContext], Any] | None = None,
    usage_limits: UsageLimits | None = None,
    timeout_s: float | None = None,
) -> Tool:
    """A tool that gives `agent` a task and returns its output. It has the agent's name and description by default.

    `deps` makes the agent's deps, each time that the tool runs. Without it, the agent gets `ctx.deps`.
    """
    runner = _Runner(agent, name or agent.name or "", deps, usage_limits)

    async def delegate(arguments: dict[str, Any], ctx: ToolContext) -> str:
        if arguments.keys() != {"task"} or not isinstance(arguments["task"], str):
            raise ToolError("Bad arguments: give only `task`, as text.")
        return answer_text((await runner.run(ctx, arguments["task"])).output)

    return runner.tool(description or agent.description or "", _TASK, delegate, timeout_s)


def as_agent(
    id: str,
    agent: AbstractAgent[Any, Any],
    *,
    deps: Callable[[ToolContext], Any] | None = None,
    usage_limits: UsageLimits | None = None,
    timeout_s: float | None = None,
) -> AgentSpec:
    """An agent whose every turn is a run of `agent`, on the session's conversation. The options are `as_tool`'s."""
    runner, relay = _Runner(agent, id, deps, usage_limits), Relay(f"pydantic-ai/{id}", id)

    async def answer(arguments: dict[str, Any], ctx: ToolContext) -> str:
        prompt, history = _prompt_and_history(await relay.conversation(ctx))
        result = await runner.run(ctx, prompt, history, arguments.get("output"))
        usage = Usage(result.usage.input_tokens, result.usage.output_tokens, result.usage.cache_read_tokens)
        return with_usage(answer_text(result.output), usage)

    return AgentSpec(id, relay, tools=[runner.tool("", {"type": "object"}, answer, timeout_s)])


class _Runner(Value, frozen=True):
    agent: AbstractAgent[Any, Any]
    name: str
    deps: Callable[[ToolContext], Any] | None
    usage_limits: UsageLimits | None

    def tool(
        self,
        description: str,
        parameters: dict[str, Any],
        work: Callable[[dict[str, Any], ToolContext], Awaitable[str]],
        timeout_s: float | None,
    ) -> Tool:
        """Only a tool's call can be approved. So for each approval, this tool makes a call of itself that needs one."""
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise ValueError(
                f"Models refuse the tool name {self.name!r}. Give a name of 1 to 64 letters, digits, _ or -."
            )

        async def is_approval(arguments: dict[str, Any], ctx: ToolContext) -> bool:
            is_nested = "/" in ctx.call_id.rpartition(":")[2]  # A model must not put up a false request.
            return is_nested and APPROVE in arguments

        async def run(arguments: dict[str, Any], ctx: ToolContext) -> str:
            if trio.lowlevel.in_trio_task():
                raise ToolError(NEEDS_ASYNCIO)
            return "Approved." if await is_approval(arguments, ctx) else await work(arguments, ctx)

        schema = ToolSchema(self.name, description, parameters)
        return Tool(schema, run, safe_to_repeat=True, timeout_s=timeout_s, needs_approval=is_approval)

    async def run(
        self,
        ctx: ToolContext,
        prompt: str | Sequence[UserContent],
        history: Sequence[ModelMessage] = (),
        output: dict[str, Any] | None = None,
    ) -> AgentRunResult[Any]:
        needs_rule = output is not None and self.agent.output_type is str
        try:
            return await self.agent.run(
                prompt,
                message_history=history,
                instructions=OUTPUT_RULE + msgspec.json.encode(output).decode() if needs_rule else None,
                deps=ctx.deps if self.deps is None else self.deps(ctx),
                usage_limits=self.usage_limits,
                # With a history, Pydantic AI expects the agent's system prompt to be in it.
                capabilities=[ToolSteps(ctx), Steps(ctx, self.name, output), ReinjectSystemPrompt()],
                infer_name=False,
            )
        except AgentRunError as error:  # Its message may quote a provider's answer, and so a secret.
            status = f" (HTTP {code})" if (code := getattr(error, "status_code", None)) else ""
            raise ToolError(
                f"The agent {self.name} failed with {type(error).__name__}{status}. "
                "Its tools may have taken effect."
            ) from error


def _prompt_and_history(entries: list[Entry]) -> tuple[str | list[UserContent], list[ModelMessage]]:
    history: list[ModelMessage] = []
    for role, group in itertools.groupby(entries[:-1], lambda entry: entry.role):
        if role == "user":
            history.append(ModelRequest([UserPromptPart(_content(entry)) for entry in group]))
        else:
            history.append(ModelResponse([TextPart(entry.text) for entry in group]))
    return _content(entries[-1]), history


def _content(entry: Entry) -> str | list[UserContent]:
    images = [BinaryContent(image.data, media_type=image.media_type) for image in entry.images]
    return [entry.text, *images] if images else entry.text
