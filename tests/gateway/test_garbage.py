"""The gateway freezes long-lived objects, so whatever lives long must leave no cycle behind."""

import gc
import subprocess
import sys
from collections import Counter

import pytest
import trio

from actors import OpenAIBackend
from actors.agent import session
from tests.support.model import ModelServer, delta, echo
from tests.support.process import ROOT, until
from tests.support.served import serve

CLIENT = """
import sys, urllib.request, trio
from tests.support.process import TOKEN
from tests.support.served import connect, turn

async def main(url, name):
    for number in range(5):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http{url[2:]}/healthz").close()
        async with connect(url, TOKEN) as client:
            assert "contextWindow" in await turn(client, f"{name}{number}", "hi")

trio.run(main, *sys.argv[1:])
"""

LEAK = """
import gc, weakref
from gateway import garbage

class Node: pass

garbage.SLOW_S = 0
(collector := garbage.Collector()).install()
collector.look(load=1)
node = Node(); node.me = node; watched = weakref.ref(node)
gc.collect()
del node
gc.collect()
assert watched() is not None, "it was not frozen"
kept = [Node() for _ in range(2 * __import__("sys").getallocatedblocks())]
collector.look(load=2)
assert watched() is not None, "more load explains more memory"
kept += [Node() for _ in range(2 * len(kept))]
collector.look(load=2)
assert watched() is None
"""


def model(body):
    if body["messages"][-1]["role"] == "tool":
        return echo(body)
    call = {"index": 0, "id": "1", "function": {"name": "session_status", "arguments": "{}"}}
    return [delta("tool_calls", tool_calls=[call])]


@pytest.fixture
def no_collections():
    gc.disable()
    yield
    gc.set_debug(0)
    gc.garbage.clear()
    gc.enable()


async def test_sockets_requests_turns_and_sessions_leave_no_cycles(state, monkeypatch, no_collections):
    async def use(name):
        await trio.run_process([sys.executable, "-c", CLIENT, served.url, name], cwd=ROOT)
        await until(lambda: not served.host.inspect().agents[0].live_sessions)
        await until(lambda: not served.gateway.broadcast.subscribers)

    monkeypatch.setattr(session, "LEAVE_AFTER_S", 0.01)
    with ModelServer() as server:
        server.steps, server.keeps_alive = [model], False
        async with serve(state, None, OpenAIBackend("m", base_url=server.url)) as served:
            await use("first")
            gc.collect()
            await use("again")
            gc.set_debug(gc.DEBUG_SAVEALL)
            gc.collect()
    assert Counter(type(one).__name__ for one in gc.garbage) == {}


def test_frozen_cycles_are_collected_once_memory_has_doubled_without_more_load():
    subprocess.run([sys.executable, "-c", LEAK], cwd=ROOT, check=True)
