"""A gateway and a model as real processes on loopback, and a client that costs little."""

import asyncio
import itertools
import json
import os
import shlex
import socket
import subprocess
import sys
import time
import uuid
from collections import defaultdict
from contextlib import asynccontextmanager, contextmanager, suppress

import psutil
import trustme
import websockets

from gateway import locator
from tests.support.process import ROOT, TOKEN, TRIOCLAW, write_config


@contextmanager
def model_server(*certificate):
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as port:
        command = [sys.executable, ROOT / "benchmarks" / "model.py", str(port.fileno()), *certificate]
        with subprocess.Popen(command, pass_fds=[port.fileno()]) as server:
            try:
                yield f"http{'s' * len(certificate)}://127.0.0.1:{port.getsockname()[1]}/v1"
            finally:
                server.kill()


class Refused(Exception):
    pass


class Client:
    def __init__(self, link):
        self.link, self._ids, self._answers, self._ends = link, itertools.count(), {}, {}
        self.deltas = defaultdict(list)
        """When each delta came, for the runs that have not ended."""
        self._reader = asyncio.create_task(self._read())

    async def _read(self):
        with suppress(websockets.ConnectionClosed):
            async for text in self.link:
                frame = json.loads(text)
                if frame["type"] == "res":
                    waiter, value = self._answers.pop(frame["id"]), frame
                elif frame["event"] == "chat" and (value := frame["payload"])["state"] != "delta":
                    waiter = self._ends.pop(value["runId"], None)
                    value |= {"deltas at": self.deltas.pop(value["runId"], []), "at": time.monotonic()}
                else:
                    if frame["event"] == "chat":
                        self.deltas[value["runId"]].append(time.monotonic())
                    continue
                if waiter and not waiter.done():
                    waiter.set_result(value)
        for waiter in (*self._answers.values(), *self._ends.values()):
            waiter.cancel("The gateway closed the socket.")

    async def call(self, method, /, **params):
        answer = self._answers[name := str(next(self._ids))] = asyncio.Future()
        await self.link.send(json.dumps({"type": "req", "id": name, "method": method, "params": params}))
        if not (frame := await answer)["ok"]:
            raise Refused(frame["error"])
        return frame["payload"]

    async def send(self, key, text):
        """Returns at the acknowledgement, with the future of the run's last event."""
        end = self._ends[run_id := str(uuid.uuid4())] = asyncio.Future()
        try:
            await self.call("chat.send", sessionKey=key, message=text, idempotencyKey=run_id)
        except Refused:
            del self._ends[run_id]
            raise
        return end

    async def turn(self, key, text="Please look at my order."):
        """Returns the last event, with the times of the whole turn."""
        began = time.monotonic()
        last = await (await self.send(key, text))
        assert last["state"] == "final", last
        return last | {"sent at": began}


async def connect(url, scoped):
    client = Client(await websockets.connect(url, proxy=None, ping_interval=None, max_size=None))
    await client.call(
        "connect",
        minProtocol=4,
        maxProtocol=4,
        client={"id": "test"},
        auth={"token": TOKEN},
        scopes=["operator.admin"],
        caps=["session-scoped-events"] * scoped,
    )
    return client


class Gateway:
    """Everything is at its default, unless `config` says otherwise."""

    def __init__(self, state, model_url, config, command=TRIOCLAW):
        self.state, self.process, self.command, self.environ = state, None, command, {}
        models = {"providers": {"local": {"baseUrl": model_url, "models": [{"id": "bench"}]}}}
        write_config(state, {"gateway": {"port": 0, "auth": {"token": TOKEN}}, "models": models} | config)

    async def start(self):
        """Returns a client, once one can log in."""
        locator.withdraw(self.state)
        environ = os.environ | self.environ | {"TRIOCLAW_STATE_DIR": str(self.state)}
        with (self.state.parent / "gateway.log").open("ab") as log:
            self.process = psutil.Popen([*self.command, "gateway"], env=environ, cwd=ROOT, stderr=log)
        while not (found := locator.find(self.state)):
            assert self.process.poll() is None, (self.state.parent / "gateway.log").read_text()
            await asyncio.sleep(0.01)
        self.url = found.url
        return await self.connect()

    async def connect(self, scoped=False):
        return await connect(self.url, scoped)

    def kill(self):
        if self.process is not None and self.process.poll() is None:
            self.process.kill()
            self.process.wait()

    def cpu_s(self):
        return sum(self.process.cpu_times()[:2])

    def mb(self):
        return round(self.process.memory_info().rss / 2**20)


@asynccontextmanager
async def running(state, command=TRIOCLAW, tls=False, **config):
    authority, files = trustme.CA(), [state.parent / "model.pem"] * tls
    authority.cert_pem.write_to_path(trusted := state.parent / "authority.pem")
    for file in files:
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(file)
    with model_server(*files) as url:
        gateway = Gateway(state, url, config, command)
        gateway.environ["SSL_CERT_FILE"] = str(trusted)
        try:
            yield gateway, await gateway.start()
        finally:
            gateway.kill()


def beside_the_release():
    """The commands to compare: ours, and the last release's if it is installed."""
    released = os.environ.get("TRIOCLAW_BENCH_RELEASED")
    return {"trioclaw": TRIOCLAW} | ({"the last release": shlex.split(released)} if released else {})


async def timed(awaitable):
    began = time.perf_counter()
    await awaitable
    return time.perf_counter() - began


async def closed_loop(gateway, client, sessions, turns, name="agent:main:s{session}", **more):
    async def converse(session):
        for turn in range(turns):
            await client.turn(name.format(session=session, turn=turn), **more)

    cpu = gateway.cpu_s()
    seconds = await timed(asyncio.gather(*map(converse, range(sessions))))
    return {
        "turns a second": round(sessions * turns / seconds),
        "CPU ms a turn": round((gateway.cpu_s() - cpu) * 1000 / (sessions * turns), 2),
    }
