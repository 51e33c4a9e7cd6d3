"""The Pydantic AI capability that makes one run of an agent repeatable.

The run starts over after each crash or wait. Its model requests, tool calls and output functions are steps, so those
that had finished return their records, and the run comes back to where it was.
"""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import ConfigDict, TypeAdapter
from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry, ToolFailed
from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse, ToolCallPart, ToolReturn
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.output import OutputContext
from pydantic_ai.tools import DeferredToolRequests, DeferredToolResults, ToolDenied
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset
from pydantic_core import ValidationError, to_json, to_jsonable_python

from actors.agent.turn.steps import IN_STEP
from actors.host.tool_context import ToolContext
from actors.model import shapes
from actors.model.tool import ToolError
from actors.model.transcript import Usage

APPROVE = "approve"
"""The argument with which the agent's tool calls itself, to have one of the agent's own calls approved."""

_RETURNS = TypeAdapter(
    list[ToolReturn[Any]], config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
)


def answer_text(output: object) -> str:
    return output if isinstance(output, str) else to_json(output, by_alias=True, bytes_mode="base64").decode()


@dataclass
class Steps(AbstractCapability[Any]):
    """`call` is the context of the tool `tool`, which runs the agent. The answer must fit the schema `output`."""

    call: ToolContext
    tool: str
    output: dict[str, Any] | None = None

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: Callable[[ModelRequestContext], Awaitable[ModelResponse]],
    ) -> ModelResponse:
        """One step holds the request's retries and fallbacks too, since those would not go the same way twice."""

        async def request() -> str:
            await self.call.check_limits()
            response = await handler(request_context)
            await self.call.spend(_model_name(response, request_context), _usage_of(response))
            return ModelMessagesTypeAdapter.dump_json([response]).decode()

        record = await self.call.step("model", request, safe_to_repeat=True)
        [response] = ModelMessagesTypeAdapter.validate_json(record)
        assert isinstance(response, ModelResponse)
        return response

    async def wrap_output_process(
        self,
        ctx: RunContext[Any],
        *,
        output_context: OutputContext,
        output: Any,
        handler: Callable[[Any], Awaitable[Any]],
    ) -> Any:
        if not output_context.has_function:
            return await handler(output)
        made = []

        async def process() -> Any:
            made.append(await handler(output))
            return to_jsonable_python(made[0], by_alias=True, bytes_mode="base64")

        name = _step_name("output", ctx)
        value = _result_of(await self.call.step(name, partial(_outcome_of, process)))
        return made[0] if made else value

    async def after_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any
    ) -> Any:
        if self.output is not None:
            try:
                shapes.parse_output(answer_text(output), self.output)
            except shapes.Mismatch as error:
                raise ModelRetry(f"That does not fit the schema: {error}") from None
        return output

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults:
        """All are asked for at once, so that a person sees them together."""
        async with asyncio.TaskGroup() as group:
            approvals = {
                part.tool_call_id: group.create_task(self._approval(part)) for part in requests.approvals
            }
            calls = {
                part.tool_call_id: group.create_task(self.call.wait_for(part.tool_call_id))
                for part in requests.calls
            }
        return requests.build_results(
            approvals={call_id: task.result() for call_id, task in approvals.items()},
            calls={call_id: task.result() for call_id, task in calls.items()},
        )

    async def _approval(self, part: ToolCallPart) -> bool | ToolDenied:
        try:
            await self.call.call(self.tool, **{APPROVE: part.tool_name, "arguments": part.args_as_dict()})
        except ToolError as error:
            return ToolDenied(str(error))
        return True


@dataclass
class ToolSteps(AbstractCapability[Any]):
    """Apart from `Steps`, as it must be outermost to see the tools that other capabilities add."""

    call: ToolContext

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _RecordedTools(toolset, self.call)


@dataclass
class _RecordedTools(WrapperToolset[Any]):
    call: ToolContext

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if IN_STEP.get():  # One tool calls another, and its step covers both.
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)

        async def run() -> tuple[str, bool]:
            result = await self.wrapped.call_tool(name, tool_args, ctx, tool)
            is_plain = not isinstance(result, ToolReturn)
            returned = ToolReturn(result) if is_plain else result
            return _RETURNS.dump_json([returned], by_alias=True).decode(), is_plain

        safe = (tool.tool_def.metadata or {}).get("safe_to_repeat") is True
        try:
            outcome = await self.call.step(
                _step_name(name, ctx), partial(_outcome_of, run), safe_to_repeat=safe
            )
        except ToolError as error:  # Such as an outcome that a crash has left unknown.
            raise ToolFailed(str(error)) from None
        if outcome[0] == "deferred" and ctx.tool_call_approved and ctx.tool_call_id:
            # Pydantic AI asks `handle_deferred_tool_calls` only once, and that was for the approval.
            return await self.call.wait_for(ctx.tool_call_id)
        record, is_plain = _result_of(outcome)
        [returned] = _RETURNS.validate_json(record)
        return returned.return_value if is_plain else returned


def _model_name(response: ModelResponse, request: ModelRequestContext) -> str:
    """The response's own, since a fallback may have answered."""
    provider = response.provider_name or request.model.system
    return f"{provider}/{response.model_name or request.model.model_name}"


def _usage_of(response: ModelResponse) -> Usage:
    """Pydantic AI's own `cost` is an estimate, which must not come before the host's prices."""
    used = response.usage
    reasoning = used.output_reasoning_tokens or used.details.get("reasoning_tokens", 0)
    return Usage(
        used.input_tokens, used.output_tokens, used.cache_read_tokens, used.cache_write_tokens, reasoning
    )


def _step_name(what: str, ctx: RunContext[Any]) -> str:
    """Parallel calls begin in any order, so each is named for its id, which the model's record holds."""
    digest = hashlib.blake2b(ascii((ctx.run_step, ctx.tool_call_id)).encode(), digest_size=6).hexdigest()
    return f"{what[:100]} {digest}"


async def _outcome_of(function: Callable[[], Awaitable[Any]]) -> tuple[str, Any]:
    """The exceptions that steer a run are recorded as values: a step keeps only an error's class and message."""
    try:
        return "returned", await function()
    except ModelRetry as error:
        return "retry", error.message
    except ValidationError as error:
        return "retry", str(error)
    except ToolFailed as error:
        return "failed", error.message
    except ApprovalRequired as error:
        return "approval", to_jsonable_python(error.metadata)
    except CallDeferred as error:
        return "deferred", (to_jsonable_python(error.metadata), error.kind)


def _result_of(outcome: tuple[str, Any]) -> Any:
    match outcome:
        case "retry", message:
            raise ModelRetry(message)
        case "failed", message:
            raise ToolFailed(message)
        case "approval", metadata:
            raise ApprovalRequired(metadata)
        case "deferred", (metadata, kind):
            raise CallDeferred(metadata, kind=kind)
    return outcome[1]
