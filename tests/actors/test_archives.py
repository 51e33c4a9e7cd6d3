"""Archive files are whole and durable before their sessions go."""

import json
import os

import pytest

from actors import Unavailable
from actors.store import ageing, archives
from tests.support.rig import DAY
from tests.support.stores import fates, fill, row


@pytest.fixture
def folder(rig, monkeypatch):
    """Seven sessions are due for deletion. They make several groups of files, and the longer ones several pages."""
    monkeypatch.setattr(archives, "OPEN_FILES_MAX", 3)
    monkeypatch.setattr(archives, "PAGE_BYTES", 300)
    fill(rig.state, [row(f"cron:{number}", 40 * DAY) for number in range(7)], lambda one: said(one.key))
    return rig.state / "agents/main/sessions"


def said(key):
    return [f"é {key} {number}" for number in range(int(key[-1]) * 5)]


async def test_each_file_holds_its_own_whole_transcript(autojump_clock, rig, folder):
    async with rig.open() as host:
        await host.cleanup("main")
    paths = list(folder.iterdir())
    assert len(paths) == 7 and not fates(rig.state)
    for path in paths:
        head, *entries = map(json.loads, archives.zstd.decompress(path.read_bytes()).splitlines())
        assert [entry["text"] for entry in entries] == said(head["row"]["key"])
        assert path.stat().st_mode & 0o777 == 0o600


async def test_every_byte_and_name_is_synced_before_a_row_goes(autojump_clock, rig, folder, monkeypatch):
    synced, durable, apply = {}, [], ageing.apply

    def content(path):
        return sorted(os.listdir(path)) if path.is_dir() else path.read_bytes()

    def sync(descriptor):
        for path in (folder, *folder.iterdir()) if folder.exists() else ():
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                synced[path.stat().st_ino] = content(path)

    def checked(db, **plan):
        durable.extend(
            synced.get(path.stat().st_ino) == content(path) for path in (folder, *folder.iterdir())
        )
        return apply(db, **plan)

    monkeypatch.setattr(os, "fsync", sync)
    monkeypatch.setattr(ageing, "apply", checked)
    async with rig.open() as host:
        await host.cleanup("main")
    assert durable == [True] * 8


@pytest.mark.logs_errors
@pytest.mark.parametrize("fault", ["garbled", "emptied", "removed"])
async def test_a_file_that_is_spoilt_halfway_costs_no_session(
    autojump_clock, rig, folder, monkeypatch, fault
):
    def spoil(descriptor):
        for path in folder.glob("id-cron_6.*.part"):
            if fault == "removed":
                path.unlink()
            else:
                path.write_bytes(b"x" * path.stat().st_size if fault == "garbled" else b"")

    monkeypatch.setattr(os, "fsync", spoil)
    async with rig.open() as host:
        with pytest.raises(Unavailable, match="archive file cannot be written"):
            await host.cleanup("main")
    assert len(fates(rig.state)) == 7 and not list(folder.glob("*.part"))
