"""A stranger is paired by a gateway that is killed, and what they sent comes back from a backup."""

import re
import shutil

import pytest
import trio

from tests.support.chats import shown_once
from tests.support.model import echo, read_the_file
from tests.support.process import trioclaw, until
from tests.support.services.base import File
from tests.support.services.telegram import Telegram


@pytest.mark.long
async def test_a_pairing_and_a_file_outlive_kills_and_a_restore(
    process, model, http_server, nursery, tmp_path
):
    async def run(*args):
        done = await trio.to_thread.run_sync(trioclaw, *args)
        assert done.returncode == 0, done.stderr

    await (telegram := Telegram(http_server)).start(nursery)
    keys = {"dmPolicy": "pairing", "streaming": {"mode": "off"}}
    process.config["channels"] = {"telegram": telegram.config["telegram"] | keys}
    model.steps = [echo, read_the_file, echo]
    await process.start()
    telegram.on_send = process.kill
    await telegram.say("eve", "Before")
    await process.exit_code()
    telegram.on_send = lambda: None
    await process.start()
    await until(lambda: len(telegram.sent) == 2)
    [offer] = set(await telegram.replies("eve"))
    async with process.connect() as client:
        await client.call("channels.pairing.approve", code=re.search(r"code is (\w+)", offer)[1], notify=True)
    process.kill()
    await process.start()
    await shown_once(telegram, "eve", "You are paired")
    await telegram.say("eve", "Keep this", files=[File("a.txt", "text/plain", b"4711\n")])
    await shown_once(telegram, "eve", "Keep this")

    await run("backup", "create", tmp_path / "saved.tar.gz")
    process.kill()
    shutil.rmtree(process.state)
    await run("backup", "restore", tmp_path / "saved.tar.gz")
    await process.start()
    await telegram.say("eve", "Read it")
    await shown_once(telegram, "eve", "4711")
