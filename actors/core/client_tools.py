"""Checks on the tools that a sender declares, and on what tools return."""

import re
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from actors.model.backend import ToolSchema
from actors.model.client_tools import ClientTools
from actors.model.errors import Refused
from actors.model.text import cut_middle, safe_text
from actors.model.transcript import IMAGE_TYPES, ToolResult
from actors.model.validation import check_names, checked, is_shallow, safe_json

TOOLS_MAX = 128
TOOLS_MAX_BYTES = 1 << 20
TIMEOUT_MAX_S = 1e9
RESULT_MAX_CHARS = 100_000
RESULT_MAX_IMAGES = 20
IMAGES_MAX_BYTES = 8 << 20
"""A result travels in two events, which must fit one frame between the nodes of a cluster."""
IMAGE_LEFT_OUT = "[An image is left out, since it is too large or of a type that models do not take]"

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def checked_tools(given: ClientTools) -> ClientTools:
    tools = checked(given, ClientTools, "ClientTools")
    check_names(tools.client, "ClientTools.client")
    if not tools.timeout_s > 0:
        raise Refused("ClientTools.timeout_s is wrong: give a number of seconds above 0.")
    if tools.required and not tools.schemas:
        raise Refused("A call is required, but no tool is given. Give one.")
    try:
        size = len(msgspec.json.encode(tools))
    except UnicodeError:
        raise Refused(
            "A tool's description or parameters hold half a surrogate pair. Use valid text."
        ) from None
    if len(tools.schemas) > TOOLS_MAX or size > TOOLS_MAX_BYTES:
        raise Refused(f"Give at most {TOOLS_MAX} tools, which come to at most {TOOLS_MAX_BYTES >> 20} MiB.")
    if not all(_NAME.fullmatch(schema.name) for schema in tools.schemas):
        raise Refused("A tool's name must be 1 to 64 of A-Z, a-z, 0-9, _ and -. Rename it.")
    if len({schema.name for schema in tools.schemas}) < len(tools.schemas):
        raise Refused("Two tools have one name. Rename one.")
    if not all(is_shallow(schema.parameters) for schema in tools.schemas):
        raise Refused("A tool's parameters nest too deeply. Simplify them.")
    schemas = tuple(
        ToolSchema(one.name, safe_text(one.description), safe_json(one.parameters)) for one in tools.schemas
    )
    return replace(tools, schemas=schemas, timeout_s=min(tools.timeout_s, TIMEOUT_MAX_S))


def checked_results(given: Sequence[str | ToolResult]) -> tuple[ToolResult, ...]:
    if not isinstance(given, list | tuple) or not given:
        raise Refused("Give a list with one result for each call, in the order of the calls.")
    results = tuple(bounded(ToolResult(one) if isinstance(one, str) else one) for one in given)
    if sum(len(image.data) for result in results for image in result.images) > IMAGES_MAX_BYTES:
        raise Refused(f"The pictures come to more than {IMAGES_MAX_BYTES >> 20} MiB. Send smaller ones.")
    return results


def bounded(given: ToolResult) -> ToolResult:
    """The tool has taken effect, so what cannot be kept is left out, and the result is not refused."""
    result = checked(given, ToolResult, "ToolResult")
    text, images, room = safe_text(cut_middle(result.text, RESULT_MAX_CHARS)), [], IMAGES_MAX_BYTES
    for image in result.images[:RESULT_MAX_IMAGES]:
        if image.media_type in IMAGE_TYPES and 0 < len(image.data) <= room:
            images.append(image)
            room -= len(image.data)
    if len(images) < len(result.images):
        text = f"{text}\n{IMAGE_LEFT_OUT}"
    return ToolResult(text, tuple(images))
