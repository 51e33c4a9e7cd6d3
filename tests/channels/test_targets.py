"""Chats as OpenClaw's syntax names them."""

import pytest

import actors
from gateway.config.targets import Target, parse

READ = [
    ("telegram", "42", Target("42", "", "direct")),
    ("telegram", " TG:user:42", Target("42", "", "direct")),
    ("telegram", "telegram:group:-1001:topic:5", Target("-1001", "5", "group")),
    ("telegram", "-1001:5", Target("-1001", "5", "group")),
    ("telegram", "@news:topic:5", Target("@news", "5", "group")),
    ("telegram", "https://t.me/news", Target("@news", "", "group")),
    ("slack", "channel:C2", Target("C2", "", "channel")),
    ("slack", "slack:channel:c2ab", Target("C2AB", "", "channel")),
    ("slack", "team:T1:user:W2", Target("W2", "", "direct")),
    ("slack", "<@U2|ann>", Target("U2", "", "direct")),
    ("slack", "dev-team", Target("dev-team", "", "channel")),
    ("slack", "#general", Target("#general", "", "channel")),
    ("discord", "discord:channel:7", Target("7", "", "channel")),
    ("discord", "user:7", Target("user:7", "", "direct")),
    ("discord", "<@!7>", Target("user:7", "", "direct")),
    ("matrix", "room:!Ab:example.org", Target("!Ab:example.org", "", "channel")),
    ("matrix", "!NoServer", Target("!NoServer", "", "channel")),
    ("matrix", "matrix:user:@ann:example.org:8448", Target("@ann:example.org:8448", "", "direct")),
    ("matrix", "#talk:example.org", Target("#talk:example.org", "", "channel")),
    ("bridge", "user:ann", Target("user:ann")),
]


def test_a_target_is_read_and_reading_it_again_changes_nothing():
    for channel, written, target in READ:
        assert parse(channel, written) == target
        assert parse(channel, target.to, target.thread) == target
    assert parse("telegram", "-1001:topic:5", "6").thread == "6"


def test_what_can_name_no_chat_is_refused_with_the_right_form():
    wrong = {
        "telegram": ["", "Ann", "-1001:topic:", "channel:C2", "slack:42", "٤٢"],
        "slack": ["user:ann", "channel:", "the team", "@ann"],
        "discord": ["#general", "user:ann", "7/../8"],
        "matrix": ["talk", "@ann", "room:"],
    }
    for channel, targets in wrong.items():
        for written in targets:
            with pytest.raises(actors.Refused, match=f"On {channel}, name a chat"):
                parse(channel, written)
    with pytest.raises(actors.Refused, match="number of a forum's topic"):
        parse("telegram", "-1001", "news")
