"""The doctor, and backups."""

import itertools
import json
import subprocess
from contextlib import closing

import apsw
import pyjson5
import pytest
import trio

from actors import StoreView
from gateway.migrate import retired
from tests.support.openclaw import bytes_in, said, write_legacy
from tests.support.process import trioclaw, write_config
from tests.support.rig import ask
from tests.support.served import transcript, turn
from tests.support.stores import everything_in, fill, row


def problems(*options):
    result = trioclaw("doctor", "--json", *options)
    found = {check["name"] for check in json.loads(result.stdout)["checks"] if not check["ok"]}
    assert result.returncode == bool(found)
    return found


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("{idleMinutes: 90 /* keep */}", {"reset": {"mode": "idle", "idleMinutes": 90}}),
        (
            "{idleMinutes: 90, reset: {mode: 'daily'} /* keep */}",
            {"reset": {"mode": "daily", "idleMinutes": 90}},
        ),
        ("{reset: {/* keep */}, 'idleMinutes': +90}", {"reset": {"idleMinutes": 90}}),
        ("{reset: {idleMinutes: 5}, /* keep */ idleMinutes: 90,}", {"reset": {"idleMinutes": 5}}),
        (
            "{resetByType: {dm: {atHour: 1}}, /* keep dm: */ store: 'dm: //'}",
            {"resetByType": {"direct": {"atHour": 1}}, "store": "dm: //"},
        ),
        (
            "{resetByType: {dm: {}, /* keep */ direct: {atHour: 2}}}",
            {"resetByType": {"direct": {"atHour": 2}}},
        ),
        ("{maintenance: {pruneDays: 7, rotateBytes: '1mb'}} // keep\r\n", {"maintenance": {"pruneAfter": 7}}),
    ],
)
@pytest.mark.parametrize("included", [False, True])
def test_retired_keys_are_replaced_and_comments_stay(state, before, after, included):
    write_config(
        state,
        "{session: {$include: 's.json5'}}" if included else f"\ufeff{{x: [{{dm: 1}}], session: {before}}}",
    )
    (state / "s.json5").write_text(before)
    (text,) = (content.decode("utf-8-sig") for content in retired.migrated(state / "openclaw.json").values())
    assert "keep" in text and (pyjson5.decode(text) if included else pyjson5.decode(text)["session"]) == after


def test_the_recorded_migration(compat, state):
    folder = compat / "oracle/configs/legacy-reset"
    write_config(state, (folder / "openclaw.json").read_text())
    assert "config" not in problems("--fix", "--no-model")
    wanted = json.loads((folder / "expected.json").read_text())["afterDoctor"]
    assert pyjson5.decode((state / "openclaw.json").read_text())["session"] == wanted.get("session", wanted)


async def test_it_finds_everything_and_repairs_what_it_can_after_a_backup(autojump_clock, rig, state, model):
    async with rig.open() as host:
        await ask(host, "zebra")
        await host.search("zebra")
    with closing(apsw.Connection(str(StoreView(state, "main").path))) as db:
        db.execute("UPDATE search_data SET block = x'ffffffff'")
    provider = {"baseUrl": model.url, "models": [{"id": "m"}]}
    write_config(
        state,
        {
            "session": {"idleMinutes": 5},
            "gateway": {"port": model.server_port},
            "models": {"providers": {"p": provider}},
        },
    )
    state.chmod(0o755)
    assert problems() == {"config", "file modes", "search index"} and not (state / "backups").exists()
    assert problems("--session-sqlite", "inspect", "--session-sqlite-all-agents") == {"search index"}
    assert problems("--fix") == {"port"}
    (saved,) = (state / "backups").iterdir()
    assert b'{"idleMinutes": 5}' in subprocess.check_output(["tar", "xzOf", saved, "openclaw.json"])
    model.steps = [(401, {}, {"error": "no"})]
    assert problems() == {"port", "model"} and "zebra" in trioclaw("sessions", "search", "zebra").stdout


def test_a_damaged_store_is_found_and_is_not_backed_up_as_sound(state):
    fill(state, [row(str(number)) for number in range(200)], lambda _: ["word " * 500])
    with StoreView(state, "main").path.open("r+b") as file:
        file.seek(400_000)
        file.write(b"\xff" * 20_000)
    assert "store" in problems("--no-model")
    assert "damaged" in trioclaw("backup", "create").stderr and not list(state.glob("backups/*"))


async def test_the_gateway_waits_for_the_doctor_to_import_legacy_files(process, state):
    folder = write_legacy(
        state, [("agent:main:main", {}, [said("user", "old")]), ("agent:main:lost", {}, [])]
    )
    (folder / "s1.jsonl").unlink()
    write_config(state, process.config)
    before, refused = bytes_in(folder), trioclaw("gateway")
    assert (
        refused.returncode == 1
        and f"Back up {state} first, then run: TRIOCLAW_STATE_DIR={state} trioclaw doctor --fix"
        in refused.stderr
    )
    assert bytes_in(folder) == before and not StoreView(state, "main").path.exists()
    assert "agent:main:lost" in trioclaw("doctor", "--fix").stdout
    assert problems("--fix") == set() and before.items() <= bytes_in(folder).items()
    await process.start()
    async with process.connect() as client:
        assert await transcript(client, "main") == ["user: old"]
    (state / "openclaw.json").chmod(0o666)
    assert "owns it" in trioclaw("doctor", "--fix").stderr and problems() == {"file modes"}


async def test_a_backup_under_load_holds_all_that_was_acknowledged_before_it(process, state, tmp_path):
    async def chatter(key):
        for number in itertools.count():
            await turn(client, key, str(number))
            answered[key] = number + 1

    answered, file = {}, tmp_path / "saved.tar.gz"
    await process.start()
    async with process.connect(caps=["session-scoped-events"]) as client, trio.open_nursery() as nursery:
        for key in "abcd":
            await turn(client, key, "first")
            nursery.start_soon(chatter, key)
        (state / "link").symlink_to(tmp_path)
        while len(before := dict(answered)) < 4:
            await trio.sleep(0.01)
        made = await trio.to_thread.run_sync(trioclaw, "backup", "create", file)
        nursery.cancel_scope.cancel()
    assert "verified" in made.stdout and "link" in made.stdout and answered != before
    assert "owns it" in trioclaw("backup", "restore", file, "--force").stderr
    process.kill()
    assert "--force" in trioclaw("backup", "restore", file).stderr
    (torn := tmp_path / "torn").write_bytes(file.read_bytes()[:-200])
    latest = everything_in(state)
    assert (
        "damaged" in trioclaw("backup", "restore", torn, "--force").stderr and everything_in(state) == latest
    )
    assert trioclaw("backup", "restore", file, "--force").returncode == 0
    assert everything_in(next(state.glob("backups/replaced-*"))) == latest
    await process.start()
    async with process.connect() as client:
        for key, count in before.items():
            await turn(client, key, "last")
            lines = (await transcript(client, key))[2:-2]
            assert len(lines) >= 2 * count and lines[1::2] == [
                f"assistant: re: {n}" for n in range(len(lines) // 2)
            ]
