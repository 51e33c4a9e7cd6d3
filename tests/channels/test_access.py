"""Who is let in."""

import msgspec
import pytest

from actors import Authority, Origin, Route
from gateway.channels.adapter import Heard
from gateway.channels.gatekeeper import Turned, judge
from gateway.config.channels import Channels, accounts

OPEN_GROUP = {"groups": {"g": {"requireMention": False}}}


@pytest.mark.parametrize(
    ("keys", "kind", "mentioned", "verdict"),
    [
        ({}, "direct", False, "allowFrom"),
        ({"dmPolicy": "pairing", "allowFrom": ["slack:ann"]}, "direct", False, "owner"),
        ({"dmPolicy": "open", "allowFrom": ["*"]}, "direct", False, "guest"),
        ({"dmPolicy": "open", "allowFrom": ["bob"]}, "direct", False, "allowFrom"),
        ({"allowFrom": ["ann"], "dm": {"enabled": False}}, "direct", False, "allowFrom"),
        ({"allowFrom": ["ann"], "accounts": {"work": {"allowFrom": ["bob"]}}}, "direct", False, "allowFrom"),
        ({}, "group", True, "groupAllowFrom"),
        ({}, "group", False, ""),
        ({"allowFrom": ["ann"]}, "group", True, "owner"),
        ({"allowFrom": ["ann"], "groupPolicy": "disabled"}, "group", True, ""),
        ({"allowFrom": ["ann"], "groups": {"other": {}}}, "group", True, ".groups"),
        ({"groupPolicy": "open"}, "group", True, "guest"),
        (OPEN_GROUP, "group", False, "guest"),
        (OPEN_GROUP | {"groupAllowFrom": ["bob"]}, "group", False, "groupAllowFrom"),
        ({"groupPolicy": "open", "channels": {"*": {"users": ["bob"]}}}, "group", True, "groupAllowFrom"),
    ],
)
def test_who_is_let_in(keys, kind, mentioned, verdict):
    (account,) = accounts(msgspec.convert({"slack": keys}, Channels))
    heard = Heard(
        id="1",
        text="hi",
        origin=Origin("slack"),
        route=Route("slack", "g", kind=kind),
        sender="ann",
        mentioned=mentioned,
    )
    found = judge(account, heard, [], listed_admits_members=True, attached=False)
    if verdict in ("owner", "guest"):
        assert found == Authority(verdict)
    else:
        assert isinstance(found, Turned) and verdict in found.cure and bool(verdict) == bool(found.cure)
