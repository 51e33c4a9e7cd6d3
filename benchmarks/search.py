"""Search over 1,000,000 messages of 20 words, drawn from 50,000 by Zipf's law."""

import itertools
import random
import time

import trio

from actors import AgentSpec, open_host, system_clock
from benchmarks.common import Instant, percentile_ms
from tests.support.stores import fill, row

WORDS = [f"w{rank}" for rank in range(50_000)]
WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
QUERIES = {
    "the commonest word": ("w0", None),
    "a rare word": ("w40000", None),
    "three common words": ("w1 w2 w3", None),
    "words that seldom meet": ("w20 w21 w22 w23 w24", None),
    "a common word in the oldest session": ("w0", ["agent:main:0"]),
}


async def search(state):
    figures = {}
    async with open_host(state, [AgentSpec("main", Instant())], paused=True) as host:
        began = time.perf_counter()
        await host.search("nothing")
        figures["seconds to build the index"] = round(time.perf_counter() - began, 1)
        for name, (query, keys) in QUERIES.items():
            times = []
            for _ in range(20):
                began = time.perf_counter()
                hits = await host.search(query, keys=keys)
                times.append(time.perf_counter() - began)
            figures[name] = {
                "hits": len(hits),
                "median ms": percentile_ms(times, 0.5),
                "worst ms": percentile_ms(times, 1),
            }
    return figures


def measure(folder):
    chance, now = random.Random(1), system_clock()
    rows = [row(str(number), now=now) for number in range(10_000)]
    fill(
        folder,
        rows,
        lambda _: [" ".join(chance.choices(WORDS, cum_weights=WEIGHTS, k=20)) for _ in range(100)],
    )
    return trio.run(search, folder)
