"""Importing, on folders made here."""

import json
import random
import subprocess
import time
from contextlib import closing

import apsw
import pytest

from actors import Origin, Peer, Route, Routing, StoreView
from tests.support.openclaw import AT, bytes_in, said, write_current, write_legacy
from tests.support.process import ROOT, TRIOCLAW, trioclaw, write_config
from tests.support.rig import ask, text_in
from tests.support.stores import everything_in

TALK = [said("user", "hi"), said("assistant", "hello")]


@pytest.fixture
def source(tmp_path):
    return tmp_path / ".openclaw"


def imported(source, *options):
    result = trioclaw("import", source, "--json", *options)
    assert "Traceback" not in result.stderr
    return json.loads(result.stdout)


def texts(state, key):
    return [
        [entry.text for entry in entries] for entries in everything_in(state)[f"agent:main:{key}"][1].values()
    ]


@pytest.mark.parametrize("write", [write_legacy, write_current])
async def test_compactions_rewinds_resets_and_settings_come_over(autojump_clock, rig, state, source, write):
    compacted = [
        *TALK,
        said("user", "kept"),
        said("assistant", "too"),
        {"type": "compaction", "summary": "S", "firstKeptEntryId": "3"},
    ]
    rewound = [
        *TALK,
        said("user", "regret"),
        {"type": "leaf", "targetId": "2"},
        said("user", "better", parentId="2"),
    ]
    reset = [
        *TALK,
        said("user", "carried"),
        {"type": "reset", "firstKeptEntryId": "3"},
        said("assistant", "new"),
    ]
    locked = {
        "modelSelectionLocked": True,
        "modelProvider": "p",
        "model": "m",
        "spawnedBy": "agent:main:main",
        "pinnedAt": AT,
    }
    sessions = [
        ("agent:main:compacted", {"label": "L"}, compacted),
        ("agent:main:rewound", {"label": "L"}, rewound),
    ]
    write(
        source,
        [*sessions, ("agent:main:reset", {}, reset), ("agent:main:dashboard:incognito-1", locked, TALK)],
    )
    assert imported(source)["problems"] == 0
    assert texts(state, "rewound") == [["regret"], ["hi", "hello", "better"]]
    assert texts(state, "reset") == [["hi", "hello", "carried"], ["carried", "new"]]
    row, _ = everything_in(state)["agent:main:dashboard:legacy-incognito-1"]
    assert (row.model, row.model_locked, row.parent_key, row.pinned_at) == (
        "p/m",
        True,
        "agent:main:main",
        None,
    )
    assert row.started_at == row.interacted_at == AT
    async with rig.open() as host:
        await ask(host, "next", "compacted")
        assert len(await host.search("regret")) == 1
    assert text_in(rig.backend.requests[0]).split("\n")[2:] == ["S", "kept", "too", "next"]


@pytest.mark.parametrize(
    ("key", "row", "origin"),
    [
        ("agent:main:telegram:dm:42", {}, Origin("telegram", Peer("direct", "42"))),
        ("slack:direct:u1", {"origin": {"from": "slack:U1"}}, Origin("slack", Peer("direct", "U1"))),
        (
            "agent:main:matrix:direct:@ann:x.org",
            {"origin": {"from": "matrix:@Ann:x.org"}},
            Origin("matrix", Peer("direct", "@Ann:x.org")),
        ),
        (
            "agent:main:matrix:channel:!abc:x.org",
            {"lastTo": "room:!AbC:x.org"},
            Origin("matrix", Peer("channel", "!AbC:x.org")),
        ),
        ("agent:main:telegram:direct:4:thread:4:7", {}, Origin("telegram", Peer("direct", "4"), thread_id=7)),
    ],
)
def test_an_imported_chat_has_the_key_of_its_next_message(state, source, key, row, origin):
    write_legacy(source, [(key, row, TALK)])
    imported(source)
    assert list(everything_in(state)) == [Routing(default_agent="main").route(origin).key]


def test_each_bad_session_is_named_and_stops_no_other(state, source, tmp_path):
    rows = {
        "windows": {"sessionId": "renamed", "sessionFile": "C:\\Users\\me\\s0.jsonl"},
        "saved": {},
        "torn": {},
        "missing": {},
        "escapes": {"sessionId": "../../../../secret", "sessionFile": "../../../../secret.jsonl"},
        "linked": {},
        "seconds": {"updatedAt": AT // 1000},
        "unknown": {},
        "nothing": {"sessionId": None},
    }
    odd = [TALK[0], {"type": "hologram"}, said("narrator", "x"), TALK[1]]
    folder = write_legacy(
        source,
        [(f"agent:main:{name}", row, odd if name == "unknown" else TALK) for name, row in rows.items()],
    )
    for name in ("s1.jsonl", "sessions.json"):
        (folder / name).write_bytes(b"\xef\xbb\xbf" + (folder / name).read_bytes().replace(b"\n", b"\r\n"))
    (folder / "s2.jsonl").write_bytes((folder / "s2.jsonl").read_bytes()[:-20])
    (folder / "s3.jsonl").unlink()
    (folder / "s5.jsonl").rename(tmp_path / "secret.jsonl")
    (folder / "s5.jsonl").symlink_to(tmp_path / "secret.jsonl")
    assert imported(source, "--dry-run")["notes"] and not state.exists()
    problems = " ".join(
        f"{note['where']} {note['message']}"
        for note in imported(source)["notes"]
        if note["kind"] == "problem"
    )
    for named in (
        "s2.jsonl Line 3",
        ":missing Its",
        ":escapes Its",
        "s5.jsonl It leads",
        ":seconds Its",
        "hologram",
        "narrator",
        ":nothing",
    ):
        assert named in problems
    whole, empty = [["hi", "hello"]], [[]]
    assert {name: texts(state, name) for name in rows if name not in ("seconds", "nothing")} == {
        "windows": whole,
        "saved": whole,
        "torn": [["hi"]],
        "missing": empty,
        "escapes": empty,
        "linked": empty,
        "unknown": whole,
    }


def test_a_live_database_is_read_with_its_wal_and_not_touched_and_a_newer_one_is_named(state, source):
    with closing(apsw.Connection(str(write_current(source, [("agent:main:main", {}, TALK)])))) as db:
        db.execute(
            "INSERT INTO transcript_events VALUES ('s0', 9, ?, NULL)",
            [json.dumps(said("user", "in the WAL"))],
        )
        before = bytes_in(source)
        assert imported(source)["ok"] and bytes_in(source) == before
        assert texts(state, "main") == [["hi", "hello", "in the WAL"]]
        db.execute("UPDATE schema_meta SET schema_version = 24")
        answer = imported(source)
    assert not answer["ok"] and "newer" in answer["notes"][0]["message"]


async def test_a_second_import_follows_openclaw_but_never_overwrites_what_was_said_here(
    autojump_clock, rig, state, source
):
    folder = write_legacy(source, [(f"agent:main:{name}", {}, TALK) for name in ("same", "theirs", "both")])
    imported(source)
    async with rig.open() as host:
        await ask(host, "here", "both")
    for name in ("s1.jsonl", "s2.jsonl"):
        (folder / name).write_text((folder / name).read_text() + json.dumps(said("user", "there")))
    (fates,) = imported(source)["agents"]
    assert [fates[name] for name in ("unchanged", "replaced", "beside")] == [1, 1, 1]
    assert texts(state, "theirs") == [["hi", "hello", "there"]]
    assert texts(state, "both") == [["hi", "hello", "there"], ["hi", "hello", "here", "re: here"]]
    assert imported(source)["agents"][0]["unchanged"] == 3


def spoilt(value, chance):
    """With one value, at any depth, made odd."""
    if value and isinstance(value, dict | list) and chance.random() < 0.85:
        place = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        (value := value.copy())[place] = spoilt(value[place], chance)
        return value
    odd = [
        None,
        True,
        -1,
        1.5,
        10**30,
        1e300,
        "",
        "a\0\ud800",
        "x" * 9000,
        [],
        [[]],
        {},
        "1",
        "2",
        "9999-99-99",
    ]
    return chance.choice(odd)


@pytest.mark.parametrize("write", [write_legacy, write_current])
async def test_whatever_is_imported_from_odd_files_can_be_read_and_sent_to_a_model(
    autojump_clock, rig, state, source, write
):
    chance = random.Random(1)
    usage = {"input": 1, "output": 2, "cacheRead": 3}
    asking = [{"type": "toolCall", "id": "c", "name": "read", "arguments": {"path": "a"}}]
    picture = [{"type": "image", "mimeType": "image/png", "data": "cG5n"}]
    entries = [
        said("user", "hi", id="1", timestamp="2026-01-01T00:00:00Z"),
        {
            "type": "message",
            "message": {"role": "assistant", "content": asking, "usage": usage, "model": "m"},
        },
        {
            "type": "message",
            "message": {"role": "toolResult", "toolCallId": "c", "content": "x", "timestamp": AT},
        },
        {"type": "compaction", "summary": "so far", "firstKeptEntryId": "2", "parentId": "3"},
        {"type": "message", "message": {"role": "user", "content": picture}},
    ]
    row = {"label": "l", "updatedAt": AT, "totalTokens": 5, "pinnedAt": AT, "spawnedBy": "agent:main:main"}
    row |= {"deliveryContext": {"channel": "telegram", "to": "1", "threadId": 2}, "sessionStartedAt": AT}

    def odd(value):
        return (
            changed if isinstance(changed := spoilt(value, chance), dict) and chance.random() < 0.4 else value
        )

    write(source, [(f"agent:main:s{number}", odd(row), [*map(odd, entries)]) for number in range(200)])
    assert "Traceback" not in trioclaw("import", source).stderr
    assert StoreView(state, "main").bad_rows() == []
    assert trioclaw("sessions", "--limit", "all").returncode == 0
    async with rig.open() as host:
        rows = (await host.sessions(limit=1000)).rows
        for _, one in rows:
            assert (await ask(host, "again", one.key, route=Route("chat", "ann"))).text == "re: again"
    assert len(rows) > 100


def test_config_and_workspace_are_copied_only_where_we_have_none(state, source):
    write_legacy(source, [("agent:main:sms:direct:1", {}, TALK)])
    write_config(source, "// theirs\n{session: {$include: 'conf/s.json5'}}")
    for name, text in {"conf/s.json5": "{}", "workspace/SOUL.md": "theirs"}.items():
        (source / name).parent.mkdir()
        (source / name).write_text(text)
    assert 'dmScope is "per-channel-peer"' in trioclaw("import", source.parent).stdout
    assert trioclaw("config", "validate").returncode == 0
    for name in ("openclaw.json", "workspace/SOUL.md"):
        assert "theirs" in (state / name).read_text()
        (state / name).write_text("// ours")
    imported(source)
    assert {(state / name).read_text() for name in ("openclaw.json", "workspace/SOUL.md")} == {"// ours"}


@pytest.mark.parametrize("write", [write_legacy, write_current])
@pytest.mark.long
def test_kills_at_random_points_change_nothing(state, source, tmp_path, monkeypatch, write):
    write(
        source,
        [
            (f"agent:main:{number}", {}, [said("user", f"{number} word " * 2000), *TALK])
            for number in range(1500)
        ],
    )
    chance, store = random.Random(1), state / "agents/main/agent/openclaw-agent.sqlite"
    for megabytes in sorted(chance.uniform(0, 20) for _ in range(4)):
        with subprocess.Popen(
            [*TRIOCLAW, "import", source], cwd=ROOT, stdout=subprocess.DEVNULL
        ) as importing:
            while importing.poll() is None and not (
                store.exists() and store.stat().st_size > megabytes * 2**20
            ):
                time.sleep(0.002)
            importing.kill()
    fates = imported(source)["agents"][0]
    assert fates["added"] and fates["unchanged"]
    monkeypatch.setenv("TRIOCLAW_STATE_DIR", str(tmp_path / "clean"))
    imported(source)
    assert everything_in(state) == everything_in(tmp_path / "clean") and not (state / ".import").exists()
