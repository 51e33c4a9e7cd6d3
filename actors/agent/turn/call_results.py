"""What a model is told that a call came to, whether its tool returned, raised or never ran."""

from collections.abc import Awaitable

import msgspec
from msgspec.structs import replace

from actors.core.client_tools import bounded
from actors.model import shapes
from actors.model.backend import ModelError
from actors.model.errors import TrioclawError
from actors.model.redaction import without_secrets
from actors.model.text import safe_text
from actors.model.tool import ToolError
from actors.model.transcript import ToolCall, ToolResult
from actors.runtime.supervision import leaves, report_failure

SKIPPED = "Skipped: a new message arrived before this call started."
DENIED = "The call was denied, and was not run."
EXPIRED = "Nobody approved the call in time, so it was not run."
UNKNOWN = (
    "The gateway was restarted while this call ran, so its outcome is unknown: it may have taken effect. "
    "Check before you repeat it."
)

WITHDRAWN = (
    "This call had begun, but its tool is no longer available, so it was not finished. "
    "What it did so far has taken effect."
)


class NotRun(ToolError):
    """The call gets this result in its tool's place."""

    def __init__(self, text: str, stop: str = "") -> None:
        super().__init__(text)
        self.stop = stop


async def settled(call: ToolCall, work: Awaitable[ToolResult]) -> tuple[ToolResult, bool, str]:
    """The call's result, whether it is an error, and its `stop`."""
    try:
        return await work, False, ""
    except NotRun as error:
        return ToolResult(str(error)), True, error.stop
    except Exception as error:  # noqa: BLE001 - a tool's bug is its call's failure, and the model's to handle
        causes = list(leaves(error))
        if all(isinstance(cause, TrioclawError) for cause in causes):
            cause = causes[0]
            text = without_secrets(cause.reason if isinstance(cause, ModelError) else str(cause))
            return ToolResult(text), True, ""
        report_failure(f"The tool {call.name}", error)
        # Its message was not written for the model, and may hold a secret or another person's data.
        text = f"The tool failed with an internal {type(error).__name__}. It may have taken effect."
        return ToolResult(text), True, ""


def as_result(result: object) -> ToolResult:
    if isinstance(result, ToolResult):
        return bounded(replace(result, text=safe_text(result.text)))
    if isinstance(result, str):
        return ToolResult(result)
    return ToolResult(msgspec.json.encode(shapes.to_json(result, lenient=True)).decode())
