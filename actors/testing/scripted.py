"""A model for tests, ours and yours."""

import inspect
import re
from collections.abc import Awaitable, Callable

import trio

from actors.model.backend import Backend, Completion, Request, Stream
from actors.model.transcript import ToolCall
from actors.runtime.guest import on_trio

Answer = str | ToolCall | list[ToolCall] | Completion | Exception
ScriptStep = Answer | Callable[[Request], Answer | Awaitable[Answer]]

_sleep = on_trio(trio.sleep)


class ScriptedBackend(Backend):
    """Answers each request with its next step, and with the last one from then on. With none it echoes.

    A step is text to stream, one or more tool calls, a `Completion`, an exception to raise, or a function of
    the request, async or not, that returns one of these. `requests` keeps all that it was asked.
    """

    def __init__(
        self,
        *steps: ScriptStep,
        name: str = "scripted/model",
        pace_s: float = 0,
        context_window: int = 128_000,
    ) -> None:
        self.name, self.context_window, self.takes_images = name, context_window, True
        self.steps: list[ScriptStep] = list(steps) or [
            lambda request: f"You said: {request.messages[-1].text}"
        ]
        self.pace_s = pace_s
        self.requests: list[Request] = []

    async def complete(self, request: Request, stream: Stream) -> Completion:
        self.requests.append(request)
        step = self.steps.pop(0) if len(self.steps) > 1 else self.steps[0]
        answer = step(request) if callable(step) else step
        if inspect.isawaitable(answer):
            answer = await answer
        if isinstance(answer, Exception):
            raise answer
        if isinstance(answer, str):
            answer = Completion(answer)
        elif not isinstance(answer, Completion):
            answer = Completion(calls=tuple(answer) if isinstance(answer, list) else (answer,))
        stream.started()
        for word in re.findall(r"\s*\S+|\s+", answer.text):
            stream.text(word)
            await _sleep(self.pace_s)
        return answer


def in_order(*answers: Answer) -> Callable[[Request], Answer]:
    """A step that gives each conversation these answers in order, and the last one from then on.

    It finds its place by counting the replies in the request. So a request that is repeated after a crash gets the
    same answer again, where a `ScriptedBackend` with several steps would move on.
    """
    if not answers:
        raise ValueError("in_order needs at least one answer.")

    def step(request: Request) -> Answer:
        given = sum(one.role == "assistant" and one.stop != "aborted" for one in request.messages)
        return answers[min(given, len(answers) - 1)]

    return step
