"""The same stream at 50 sessions, beside LiteLLM's proxy, which only relays it and stores nothing."""

import asyncio
import json
import os
import shlex
import socket
import subprocess
from contextlib import suppress

import openai
import psutil

from benchmarks.common import Skipped
from benchmarks.realistic import STREAM, room_for
from benchmarks.rig import closed_loop, model_server, running
from tests.support.process import TOKEN

CHART = "CPU ms a turn"
SESSIONS, TURNS, START_WITHIN_S = 50, 2, 120


async def through_litellm(folder, command, model_url):
    model = {"model": "openai/bench", "api_base": model_url, "api_key": "none"}
    config = {"model_list": [{"model_name": "bench", "litellm_params": model}]}
    (folder / "litellm.yaml").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--config", folder / "litellm.yaml", "--host", "127.0.0.1", "--port", str(port)]
    environ = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MASTER_KEY": f"sk-{TOKEN}"}
    environ["REPEATED_STREAMING_CHUNK_LIMIT"] = "10000"  # Our model says one word again and again.
    proxy = psutil.Popen(
        [*command, *options], env=environ, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    client = openai.AsyncOpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key=f"sk-{TOKEN}")

    async def converse(turns):
        for _ in range(turns):
            messages = [{"role": "user", "content": json.dumps(STREAM)}]
            chunks = await client.chat.completions.create(model="bench", messages=messages, stream=True)
            assert len([chunk async for chunk in chunks]) >= STREAM["chunks"]

    def cpu_s():
        return sum(sum(one.cpu_times()[:2]) for one in (proxy, *proxy.children(recursive=True)))

    try:
        async with asyncio.timeout(START_WITHIN_S):
            while True:
                with suppress(openai.APIConnectionError):
                    await converse(1)
                    break
        cpu = cpu_s()
        await asyncio.gather(*(converse(TURNS) for _ in range(SESSIONS)))
        return {"CPU ms a turn": round((cpu_s() - cpu) * 1000 / (SESSIONS * TURNS), 1)}
    finally:
        for process in (*proxy.children(recursive=True), proxy):
            process.kill()


async def measure(folder):
    if not (command := os.environ.get("TRIOCLAW_BENCH_LITELLM")):
        raise Skipped("set TRIOCLAW_BENCH_LITELLM to the litellm command of litellm[proxy]")
    async with running(folder / "state", agents=room_for(SESSIONS)) as (gateway, client):
        await closed_loop(gateway, client, 5, 2)
        ours = await closed_loop(gateway, client, SESSIONS, TURNS, text=json.dumps(STREAM))
    with model_server() as url:
        return {"trioclaw": ours, "LiteLLM": await through_litellm(folder, shlex.split(command), url)}
