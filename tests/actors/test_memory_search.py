"""`memory_search` finds the right passage of the notes, and only for those who may see them."""

import json
import os

import pytest

from actors import Authority
from actors.tools import memory
from tests.support.file_tools import Bench


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def search(query, **more):
    return "memory_search", {"query": query, **more}


def places(result):
    return [(hit["path"], hit["startLine"], hit["endLine"]) for hit in json.loads(result)["results"]]


async def test_the_best_passage_comes_first_in_any_script(bench):
    bench.put("MEMORY.md", "# Talk\nWhat is the plan? It is the usual.\n\n# Home\n\nWifi password: otter\n")
    bench.put(
        "memory/2027-01-02.md", "# Trip\r\nMet Zoë at the café.\r\n# Home\r\nwifi is slow".encode("utf-16")
    )
    bench.put(
        "memory/people/li.md", "李明住在北京，喜欢喝茶。\n# 日本\n東京で会議があります\n# Москва\nвстреча\n"
    )
    bench.put("memory/long.md", "filler " * 500 + "booked flights\n")
    bench.put("memory/other.txt", "otter")
    wanted = {
        "What is the wifi password?": ("MEMORY.md", 4, 6),
        "ZOE cafe": ("memory/2027-01-02.md", 1, 2),
        "2027-01-02 home": ("memory/2027-01-02.md", 3, 4),
        "谁住在北京": ("memory/people/li.md", 1, 1),
        "茶": ("memory/people/li.md", 1, 1),
        "会議はどこ": ("memory/people/li.md", 2, 3),
        "москва": ("memory/people/li.md", 4, 5),
        "booking a flight": ("memory/long.md", 1, 1),
        'otter" OR NEAR(* text:': ("MEMORY.md", 4, 6),
    }
    results = await bench.run(*map(search, wanted))
    assert [places(result)[0] for result in results] == list(wanted.values())
    assert json.loads(results[0])["results"][0]["snippet"] == "# Home\n\nWifi password: otter"
    assert len(places(results[-1])) == 1 and len(results[-2]) < 1000


async def test_the_limits_of_a_call_hold_and_a_bad_one_is_explained(bench):
    bench.put("MEMORY.md", "# green tea\n" + "# tea\n" * 99)
    *found, wordless, corpus = await bench.run(
        search("tea"),
        search("tea", maxResults=1000),
        search("green tea", minScore=0.9),
        search("coffee"),
        search("?!"),
        search("tea", corpus="sessions"),
    )
    assert [len(places(result)) for result in found] == [6, 50, 1, 0]
    assert "no words" in wordless and "sessions_search" in corpus


async def test_what_was_not_searched_is_named_and_no_link_leads_outside(bench, monkeypatch):
    monkeypatch.setattr(memory, "FILE_MAX_BYTES", 100)
    secret = bench.put("../private/a.md", "tea")
    bench.put("memory/big.md", "tea " * 100)
    os.mkfifo(bench.workspace / "memory/pipe.md")
    for name, target in (("MEMORY.md", secret), ("memory/out", secret.parent), ("memory/loop", ".")):
        (bench.workspace / name).symlink_to(target)
    (result,) = await bench.run(search("tea"))
    assert places(result) == [("memory/big.md", 1, 1)]
    assert json.loads(result)["warning"].endswith("MEMORY.md, memory/big.md.")


@pytest.mark.parametrize(
    "sender",
    [
        {"key": "irc:group:#a"},
        {"key": "cron:daily"},
        {"key": "subagent:1"},
        {"authority": Authority("owner", ("read",))},
    ],
)
async def test_the_notes_are_not_searched_where_they_are_withheld(bench, sender):
    bench.put("MEMORY.md", "Wifi password: otter")
    (result,) = await bench.run(search("wifi"), **sender)
    assert "otter" not in result and ("private" in result or "no tool called" in result)
