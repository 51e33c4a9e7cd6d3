"""Text of awkward shapes at the size limit, sent, echoed, delivered, recalled and searched.

`growth` is the CPU time at the limit over that at a quarter of it: 4 is linear, and 16 quadratic.
"""

import time

import trio

from actors import AgentSpec, Backend, Channel, Completion, Inbound, Route, open_host

LIMIT_CHARS = (1 << 20) - 100
SHAPES = {
    "letters": "a",
    "spaces": " ",
    "line ends": "\n",
    "combining marks": "\u0301\u0316",
    "Hebrew marks": "\u05b0\u0591",
    "marks that decompose": "\u0f73\uff9e",
    "one character that folds to 18": "\ufdfa",
    "Chinese": "北",
    "emoji": "😀",
    "NULs": "\0",
    "backslashes": "\\",
    "open brackets": "<[",
    "tags begun": "<think ",
    "tags": "<final>",
    "reasoning": "<think></think>",
    "backticks": "<`a``b```c````",
    "open fences": "\n```<",
    "tokens of silence": "NO_REPLY ",
    "stars": "*<",
}


class Echo(Backend):
    context_window = 1 << 30

    async def complete(self, request, stream):
        text = request.messages[-1].text
        for start in range(0, len(text), 1000):
            stream.text(text[start : start + 1000])
        return Completion(text)


class Sink(Channel):
    name, idempotent, max_chars = "sink", True, 100_000

    async def send(self, route, text, key):
        pass


async def use(state, text):
    """CPU seconds, and the longest that the loop stood still."""
    stalls = []

    async def watch():
        while True:
            await trio.sleep_until(due := trio.current_time() + 0.005)
            stalls.append(trio.current_time() - due)

    agent = AgentSpec("main", Echo(), recall=True)
    async with open_host(state, [agent], channels=[Sink()]) as host, trio.open_nursery() as nursery:
        nursery.start_soon(watch)
        began = time.process_time()
        for key, said in (("a", f"zebra <final>{text}"), ("b", "the zebra?"), ("a", f"/queue {text}")):
            await (await host.send(Inbound.to(key, said, route=Route("sink", key)))).result()
        for query in ("zebra", text[:4000]):
            await host.search(query)
        nursery.cancel_scope.cancel()
        return time.process_time() - began, max(stalls, default=0)


def measure(folder):
    figures = {}
    for name, unit in SHAPES.items():
        runs = []
        for chars in (LIMIT_CHARS // 4, LIMIT_CHARS):
            count = chars // len(unit)
            text = "".join(mark * count for mark in unit) if "marks" in name else unit * count
            runs.append(trio.run(use, folder / f"{name} {chars}", text))
        (quarter_s, _), (whole_s, stall_s) = runs
        figures[name] = {
            "CPU s": round(whole_s, 2),
            "growth": round(whole_s / quarter_s, 1),
            "stall s": round(stall_s, 2),
        }
    return figures
