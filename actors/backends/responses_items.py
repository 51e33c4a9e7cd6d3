"""Between a transcript and the items of the Responses API. Pure.

The API wants an answer's items back in their order. It refuses a reasoning item without the item that followed it,
and an item's id without the reasoning that led to it. So `Entry.signed` keeps an outline of the answer: each
reasoning item whole, and a placeholder for each message and call. The text and the calls come from the entry
itself, since a hook may have changed them. An entry that no longer fits its outline goes back bare.
"""

import base64
from collections.abc import Sequence
from typing import Any

import msgspec

from actors.model.backend import Request
from actors.model.transcript import Entry, ToolCall

BETWEEN_MESSAGES = "\n\n"


class Item(msgspec.Struct):
    """An item of an answer. The loose types are those of fields that other kinds of item use differently."""

    type: str = ""
    id: str | None = None
    status: str | None = None
    phase: str | None = None
    content: Any = None
    summary: Any = None
    encrypted_content: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None

    @property
    def text(self) -> str:
        if self.type != "message":
            return ""
        return "".join(str(part.get("text") or part.get("refusal") or "") for part in _parts(self.content))

    @property
    def is_refusal(self) -> bool:
        return any(part.get("type") == "refusal" for part in _parts(self.content))

    @property
    def arguments_text(self) -> str:
        written = self.arguments or "{}"
        return written if isinstance(written, str) else msgspec.json.encode(written).decode()


def _parts(content: Any) -> list[dict[str, Any]]:
    return [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []


def outline(items: Sequence[Item]) -> tuple[dict[str, Any], ...]:
    """What to keep of an answer's items. Nothing, if the entry alone says it all."""
    blocks: list[dict[str, Any]] = []
    for item in items:
        if item.type == "reasoning":
            block = {"type": "reasoning", "id": item.id, "summary": _parts(item.summary)}
            if item.encrypted_content:
                block["encrypted_content"] = item.encrypted_content
            elif content := _parts(item.content):  # Servers of open models do not seal it.
                block["content"] = content
            else:  # Its id alone would refer to a stored response, and there is none.
                return ()
            blocks.append(block)
        elif item.type == "function_call":
            blocks.append({"type": "function_call", "id": item.id})
        elif text := item.text:
            blocks.append({"type": "message", "id": item.id, "phase": item.phase, "chars": len(text)})
    while blocks and blocks[-1]["type"] == "reasoning":
        blocks.pop()
    if not any(block["type"] == "reasoning" or block.get("phase") for block in blocks):
        return ()
    return tuple({name: value for name, value in block.items() if value is not None} for block in blocks)


def input_items(request: Request, *, alternating: bool) -> list[dict[str, Any]]:
    # Not `instructions`, which some models read after the input, and so outside the cached prefix.
    items = [_message("system", request.system)] if request.system else []
    for entry in _joined(request.messages) if alternating else request.messages:
        if entry.role == "assistant":
            items += _outlined(entry) or _bare(entry)
        elif entry.role == "tool":
            items.append({"type": "function_call_output", "call_id": entry.call_id, "output": entry.text})
        else:
            items.append(_message("user", _with_images(entry) if entry.images else entry.text))
    return items


def _joined(messages: Sequence[Entry]) -> list[Entry]:
    """For a chat template that refuses two user messages in a row."""
    joined: list[Entry] = []
    for entry in messages:
        if joined and joined[-1].role == entry.role == "user":
            earlier = joined.pop()
            entry = Entry("user", f"{earlier.text}\n\n{entry.text}", images=earlier.images + entry.images)
        joined.append(entry)
    return joined


def _message(role: str, content: object) -> dict[str, Any]:
    return {"type": "message", "role": role, "content": content}


def _with_images(entry: Entry) -> list[dict[str, Any]]:
    parts = [{"type": "input_text", "text": entry.text}] if entry.text else []
    for image in entry.images:
        url = f"data:{image.media_type};base64,{base64.b64encode(image.data).decode()}"
        parts.append({"type": "input_image", "image_url": url, "detail": "auto"})
    return parts


def _call(call: ToolCall) -> dict[str, Any]:
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}


def _bare(entry: Entry) -> list[dict[str, Any]]:
    said = [_message("assistant", entry.text)] if entry.text.strip() else []
    return said + [_call(call) for call in entry.calls]


def _outlined(entry: Entry) -> list[dict[str, Any]] | None:
    # One model name may have been served by another API before, whose blocks mean nothing here.
    kinds = [block.get("type") for block in entry.signed]
    if not kinds or any(kind not in ("reasoning", "message", "function_call") for kind in kinds):
        return None
    texts = _split(
        entry.text, [block.get("chars", 0) for block in entry.signed if block["type"] == "message"]
    )
    if texts is None or kinds.count("function_call") != len(entry.calls):
        return None
    items, calls = [], list(entry.calls)
    for block in entry.signed:
        kept = {name: block[name] for name in ("id", "phase") if name in block}
        if block["type"] == "reasoning":
            items.append(block)
        elif block["type"] == "function_call":
            items.append(_call(calls.pop(0)) | kept)
        elif "id" in kept:
            content = [{"type": "output_text", "text": texts.pop(0), "annotations": []}]
            items.append(_message("assistant", content) | kept | {"status": "completed"})
        else:
            items.append(_message("assistant", texts.pop(0)) | kept)
    return items


def _split(text: str, lengths: list[int]) -> list[str] | None:
    """The messages that `text` was joined from, or None if it has changed too much to tell."""
    if len(lengths) < 2:
        texts = [text] if text.strip() else []
        return texts if len(texts) == len(lengths) else None
    texts = []
    for length in lengths[:-1]:
        if not text.startswith(BETWEEN_MESSAGES, length):
            return None
        texts.append(text[:length])
        text = text[length + len(BETWEEN_MESSAGES) :]
    return [*texts, text] if text else None
