"""A program that was written against a release keeps working."""

import json
from typing import get_args

import pytest

import actors
from actors.model.agent_commands import AgentCommand
from actors.model.commands import SessionCommand
from gateway import VERSION
from tests.support.process import ROOT
from tests.support.surface import broken, surface

RELEASED = json.loads((ROOT / "tests/fixtures/released-1.json").read_text())


def test_every_released_name_argument_flag_key_method_and_route_stays():
    assert list(broken(RELEASED, surface())) == []


def test_the_version_is_not_that_of_the_release():
    # From a wheel or a git URL, `pip install --upgrade` does nothing if the version is the same.
    assert VERSION != "0.1.0"


def renamed(text, width): ...
def swapped(limit, text): ...
def demanding(text, limit, style): ...
async def awaited(text, limit): ...


@pytest.mark.parametrize(
    ("changed", "finding"),
    [
        (renamed, "one_line has lost: limit="),
        (swapped, "one_line has lost: text at 0"),
        (demanding, "one_line now needs style"),
        (awaited, "one_line has lost: sync"),
    ],
)
def test_a_changed_signature_is_found(monkeypatch, changed, finding):
    monkeypatch.setattr(actors, "one_line", changed)
    assert finding in broken(RELEASED, surface())


def test_a_missing_method_is_found(monkeypatch):
    monkeypatch.delattr(actors.Host, "drain")
    assert list(broken(RELEASED, surface())) == ["Host.drain is gone"]


def test_a_released_node_and_this_one_name_their_commands_alike():
    released = json.loads((ROOT / "tests/fixtures/links-1.json").read_text())
    present = {
        kind.__struct_config__.tag: set(kind.__struct_encode_fields__)
        for kind in get_args(SessionCommand | AgentCommand)
    }
    assert [tag for tag, fields in released.items() if not present[tag] >= set(fields)] == []
