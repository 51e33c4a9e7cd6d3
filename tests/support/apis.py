"""A stand-in for five model APIs. It checks each request, and streams a scripted answer in that API's own form."""

import itertools
import json
from dataclasses import dataclass

from tests.support import api_rules
from tests.support.api_rules import seal
from tests.support.model import ModelServer, event

_numbers = itertools.count()


@dataclass
class Answer:
    """`calls` are (name, arguments). `stop` is `stop`, `length` or `filter`."""

    text: str = ""
    reasoning: str = ""
    calls: tuple = ()
    stop: str = "stop"


def _halves(text):
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def named(events):
    return [f"event: {one['type']}\n".encode() + event(one) for one in events]


def message_item(text, **more):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    item = {"type": "message", "id": f"msg_{next(_numbers)}", "role": "assistant", "status": "completed"}
    return item | {"content": content} | more


def reasoning_item(text):
    item = {"type": "reasoning", "id": f"rs_{next(_numbers)}", "encrypted_content": seal("responses")}
    return item | {"summary": [{"type": "summary_text", "text": text}]}


def call_item(name, arguments):
    number = next(_numbers)
    item = {"type": "function_call", "id": f"fc_{number}", "call_id": f"call_{number}", "status": "completed"}
    return item | {"name": name, "arguments": json.dumps(arguments)}


def response_events(items, status="completed", **final):
    response = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "output": []}
    response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    events = [{"type": "response.created", "response": response | {"status": "in_progress"}}]
    for index, item in enumerate(items):
        at = {"item_id": item["id"], "output_index": index}
        empty = {"message": {"content": []}, "reasoning": {"summary": [], "encrypted_content": "partial"}}
        begun = item | empty.get(item["type"], {"arguments": ""})
        events.append({"type": "response.output_item.added", "output_index": index, "item": begun})
        if item["type"] == "function_call":
            kind, text = "function_call_arguments", item["arguments"]
        elif item["type"] == "reasoning":
            kind, text, at = "reasoning_summary_text", item["summary"][0]["text"], at | {"summary_index": 0}
        else:
            part, at = item["content"][0], at | {"content_index": 0}
            kind, field = part["type"], "refusal" if "refusal" in part else "text"
            events.append({"type": "response.content_part.added", **at, "part": part | {field: ""}})
            text, at = part[field], at | ({} if kind == "refusal" else {"logprobs": []})
        events += [{"type": f"response.{kind}.delta", **at, "delta": half} for half in _halves(text)]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    usage = {"input_tokens": 100, "output_tokens": 30, "total_tokens": 130}
    usage["input_tokens_details"] = {"cached_tokens": 60, "cache_write_tokens": 10}
    usage["output_tokens_details"] = {"reasoning_tokens": 20}
    response = response | {"status": status, "output": items, "usage": usage} | final
    events.append({"type": f"response.{status}", "response": response})
    return named(one | {"sequence_number": number} for number, one in enumerate(events))


def responses(answer):
    items = [reasoning_item(answer.reasoning)] if answer.reasoning else []
    items += [message_item(answer.text)] if answer.text else []
    items += [call_item(*call) for call in answer.calls]
    if reason := {"length": "max_output_tokens", "filter": "content_filter"}.get(answer.stop):
        return response_events(items, "incomplete", incomplete_details={"reason": reason})
    return response_events(items)


def chat(answer):
    deltas = [{"role": "assistant"}, *({"content": half} for half in _halves(answer.text))]
    for index, (name, arguments) in enumerate(answer.calls):
        function = {"name": name, "arguments": json.dumps(arguments)}
        # Ids like Kimi's, which repeat in every answer and which Anthropic refuses.
        call = {"index": index, "id": f"functions.{name}:{index}", "type": "function", "function": function}
        deltas.append({"tool_calls": [call]})
    finish = {"length": "length", "filter": "content_filter"}.get(answer.stop)
    choices = [{"index": 0, "delta": one} for one in deltas]
    choices.append(
        {"index": 0, "delta": {}, "finish_reason": finish or ("tool_calls" if answer.calls else "stop")}
    )
    chunk = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    chunks = [chunk | {"choices": [choice]} for choice in choices]
    usage = {"prompt_tokens": 100, "completion_tokens": 30, "total_tokens": 130}
    chunks[-1]["usage"] = usage | {"prompt_tokens_details": {"cached_tokens": 60}}
    return [*map(event, chunks), event("[DONE]")]


def anthropic(answer):
    blocks = []
    if answer.reasoning:
        deltas = [{"type": "thinking_delta", "thinking": answer.reasoning}]
        deltas.append({"type": "signature_delta", "signature": seal("anthropic")})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if answer.text:
        blocks.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": answer.text}]))
    for name, arguments in answer.calls:
        block = {"type": "tool_use", "id": f"toolu_{next(_numbers)}", "name": name, "input": {}}
        blocks.append((block, [{"type": "input_json_delta", "partial_json": json.dumps(arguments)}]))
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": []}
    events = [
        {"type": "message_start", "message": message | {"usage": {"input_tokens": 100, "output_tokens": 1}}}
    ]
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": one} for one in deltas]
        events.append({"type": "content_block_stop", "index": index})
    stop = {"stop_reason": "tool_use" if answer.calls else "end_turn"}
    events.append({"type": "message_delta", "delta": stop, "usage": {"output_tokens": 30}})
    return named([*events, {"type": "message_stop"}])


def ollama(answer, prompt_tokens=100):
    pieces = [{"thinking": half} for half in _halves(answer.reasoning)]
    pieces += [{"content": half} for half in _halves(answer.text)]
    pieces += [
        {"tool_calls": [{"function": {"name": name, "arguments": args}}]} for name, args in answer.calls
    ]
    lines = [
        {"message": {"role": "assistant", "content": ""} | piece, "done": False} for piece in [*pieces, {}]
    ]
    lines[-1] |= {
        "done": True,
        "done_reason": answer.stop,
        "prompt_eval_count": prompt_tokens,
        "eval_count": 30,
    }
    return [json.dumps({"model": "m"} | line).encode() + b"\n" for line in lines]


def gemini(answer):
    parts = [{"text": half, "thought": True} for half in _halves(answer.reasoning)]
    parts += [{"text": half} for half in _halves(answer.text)]
    calls = [
        {"functionCall": {"name": name, "args": args, "id": f"g{next(_numbers)}"}}
        for name, args in answer.calls
    ]
    last = calls or [{"text": ""}]
    last[0]["thoughtSignature"] = seal("gemini")
    chunks = [{"candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in parts + last]
    finish = {"stop": "STOP", "length": "MAX_TOKENS", "filter": "SAFETY"}.get(answer.stop, answer.stop)
    chunks[-1]["candidates"][0]["finishReason"] = finish
    usage = {"promptTokenCount": 100, "cachedContentTokenCount": 60, "totalTokenCount": 130}
    chunks[-1]["usageMetadata"] = usage | {"candidatesTokenCount": 10, "thoughtsTokenCount": 20}
    return [event(chunk).replace(b"\n", b"\r\n") for chunk in chunks]


_ROUTES = {
    "/v1/responses": (api_rules.check_responses, responses),
    "/v1/chat/completions": (api_rules.check_chat, chat),
    "/v1/messages": (api_rules.check_anthropic, anthropic),
    "/api/chat": (api_rules.check_ollama, ollama),
    "/v1beta/models/": (api_rules.check_gemini, gemini),
}


class ApiServer(ModelServer):
    """A step may also be an `Answer`. `faults` holds what was wrong with requests, and `missing` answers by path."""

    def __init__(self):
        super().__init__()
        self.root, self.steps = self.url.removesuffix("/v1"), [Answer("ok")]
        self.faults, self.missing, self.checks = [], {}, True
        info = {"general.architecture": "llama", "llama.context_length": 131_072}
        self.shown = {"capabilities": ["completion", "tools", "thinking", "vision"], "model_info": info}

    @property
    def paths(self):
        return [path for path, *_ in self.heads]

    def answer(self, path, headers, data):
        if path in self.missing:
            return self.missing[path]
        if path == "/api/show":
            return 200, {}, self.shown
        check, render = next(route for start, route in _ROUTES.items() if path.startswith(start))
        try:
            if self.checks:
                check(json.loads(data))
        except Exception as error:  # noqa: BLE001 - the test's own thread reports it
            self.faults.append(f"{path}: {error!r}")
        step = super().answer(path, headers, data)
        return render(step) if isinstance(step, Answer) else step

    def __exit__(self, *details):
        super().__exit__(*details)
        assert not self.faults, "\n".join(self.faults)


class Heard:
    """A `Stream` that keeps what it is told."""

    def __init__(self):
        self.said = self.thought = ""

    def alive(self):
        pass

    def started(self):
        pass

    def text(self, added):
        self.said += added

    def reasoning(self, added):
        self.thought += added
