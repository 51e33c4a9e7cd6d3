"""Full-text search."""

import apsw
import pytest

from actors import StoreView
from tests.support.rig import ask, lines

TEXTS = [
    "Café in Việt Nam",
    "我在北京用Python写代码",
    "東京タワーへ行く",
    'say "AND" OR NOT-this*',
    "Straße ПРИВЕТ",
]


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("CAFE viet", [0]),
        ("caf", []),
        ("北京", [1]),
        ("京", [1, 2]),
        ("python", [1]),
        ("タワー", [2]),
        ("京北", []),
        ('"AND" OR', [3]),
        ("NOT-this*", [3]),
        ("cafe OR 北京", []),
        ("text:cafe", []),
        ('"', []),
        ("( ^ *", []),
        ("привет", [4]),
        ("strasse", [4]),
        ("private", []),
        ("\0\ud800", []),
    ],
    ids=range(17),
)
async def test_a_query_is_words_in_any_script_and_never_syntax(autojump_clock, rig, query, found):
    rig.script("ok")
    async with rig.open() as host:
        for text in TEXTS:
            await ask(host, f"/new {text}")
        assert sorted(TEXTS.index(hit.snippet) for _, hit in await host.search(query)) == found


async def test_the_filter_applies_before_the_limit(autojump_clock, rig):
    async with rig.open() as host:
        await ask(host, "zebra", "mine")
        for number in range(150):
            await ask(host, f"zebra zebra {number}", "theirs")
        assert [hit.key for _, hit in await host.search("zebra", keys=["agent:main:mine"], limit=1)] == [
            "agent:main:mine"
        ]


@pytest.mark.parametrize(
    "damage",
    ["UPDATE search_data SET block = x'ffffffff'", "DROP TABLE search_idx", "DELETE FROM search_config"],
)
async def test_a_damaged_index_blocks_no_write_and_is_rebuilt(autojump_clock, rig, damage):
    async with rig.open() as host:
        await ask(host, "zebra")
        await host.search("zebra")
    db = apsw.Connection(str(StoreView(rig.state, "main").path))
    db.execute(damage)
    db.close()
    async with rig.open() as host:
        for number in range(140):
            await ask(host, str(number))
        assert len(await lines(host)) == 282 and len(await host.search("zebra")) == 2
