import json
import random
import re
import threading

import pyjson5
import pytest

import actors
from gateway.config import json5_text
from gateway.config.editing import UNSET, NotSaved, edit_config, key_path, written_config

COMMENTED = """\
// My gateway.
{
    gateway: { port: 0x4965, bind: 'loopback' }, // The port is "odd", {really}.
    /* Tools: */
    tools: {
        enable: [
            "exec", // For builds.
            "web_fetch"
        ],
    },
    logging: {level: "info"} // The last.
}
"""


@pytest.fixture
def file(state):
    state.mkdir(exist_ok=True)
    return state / "openclaw.json"


def edit(file, path, value=UNSET):
    return edit_config(file.parent, {key_path(path): value}, {})


@pytest.mark.parametrize("bom, line_end", [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
@pytest.mark.parametrize(
    "path, value, old, new",
    [
        ("gateway.port", 1, "0x4965", "1"),
        ("gateway.port", UNSET, "port: 0x4965, ", ""),
        ("gateway.bind", UNSET, ", bind: 'loopback'", ""),
        ("gateway.auth.token", "é", "'loopback'", "'loopback', auth: {token: \"é\"}"),
        ("tools.deny", ["write"], "],\n", '],\n        deny: ["write"],\n'),
        ("tools.enable[2]", "message", '"web_fetch"', '"web_fetch",\n            "message"'),
        ("tools.enable", ["exec", "message"], "web_fetch", "message"),
        ("tools.enable.1", UNSET, ', // For builds.\n            "web_fetch"', " // For builds."),
        (
            "commands.text",
            False,
            " // The last.",
            ", // The last.\n    commands: {\n        text: false\n    }",
        ),
    ],
)
def test_an_edit_changes_nothing_else_in_the_file(file, bom, line_end, path, value, old, new):
    file.write_bytes((bom + COMMENTED).replace("\n", line_end).encode())
    edit(file, path, value)
    assert file.read_bytes() == (bom + COMMENTED).replace(old, new).replace("\n", line_end).encode()
    assert file.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("text", [None, "", "// Nothing yet", "{}", "{\n}\n", "{ /* Nothing yet */ }"])
def test_a_config_that_sets_nothing_takes_a_key(file, text):
    if text is not None:
        file.write_text(text)
    edit(file, 'agents.defaults.models["openai/gpt-5.4"].alias', "g")
    assert written_config(file) == {"agents": {"defaults": {"models": {"openai/gpt-5.4": {"alias": "g"}}}}}
    assert ("Nothing yet" in file.read_text()) == ("Nothing yet" in (text or ""))


def test_random_edits_give_the_value_and_keep_every_comment_and_strict_json():
    rng, gaps = random.Random(1), ["", "", " ", "\n", "/*#,*/", " //#]\n"]

    def value(depth):
        if depth and rng.random() < 0.7:
            items = {rng.choice(["a", "b", "c d", "é//"]): value(depth - 1) for _ in range(rng.randrange(4))}
            return items if rng.random() < 0.6 else list(items.values())
        return rng.choice([1, True, None, -2.5, "x", "\"}', /* \\", "\u2028😀"])

    for turn in range(200):
        data = {"a": value(2), "b": value(2)}
        text = json.dumps(data, indent=rng.choice([None, 2, "\t"]))
        if is_json5 := turn % 2:
            text = re.sub(r'"(?:[^"\\]|\\.)*"|[][{},:]', lambda token: rng.choice(gaps) + token[0], text)
        comments, place, parent = text.count("#"), (), data
        while True:
            key = rng.choice([*parent, "new"]) if isinstance(parent, dict) else rng.randrange(len(parent) + 1)
            place += (key,)
            exists = key != "new" and key != len(parent)
            if not (exists and isinstance(parent[key], dict | list) and rng.random() < 0.7):
                break
            parent = parent[key]
        was_plain = not exists or not isinstance(parent[key], dict | list)
        if exists and rng.random() < 0.4:
            del parent[key]
            text, was_plain = json5_text.without(text, place), was_plain and isinstance(key, int)
        else:
            parent[key if exists or key == "new" else slice(key, None)] = (
                (new := value(2)) if exists or key == "new" else [new := value(2)]
            )
            text = json5_text.with_value(text, place, new)
        assert json5_text.is_same((pyjson5.decode if is_json5 else json.loads)(text), data), text
        assert not was_plain or text.count("#") == comments, text


def test_a_key_that_is_written_twice_is_set_where_it_counts_and_removed_everywhere(file):
    file.write_text("{gateway: {port: 1, 'port': 2, \"p\\u006frt\": 3}}")
    edit(file, "gateway.port", 4)
    assert written_config(file) == {"gateway": {"port": 4}}
    edit(file, "gateway.port")
    assert file.read_text() == "{gateway: {}}"


def test_a_key_is_changed_in_the_included_file_that_holds_it(file):
    main = '{$include: "base.json5", tools: {$include: "tools.json5"}, gateway: {port: 2}, bindings: []}'
    file.write_text(main)
    (base := file.with_name("base.json5")).write_text(
        '{gateway: {port: 1, bind: "lan"}, tools: {deny: ["a"]}}'
    )
    (tools := file.with_name("tools.json5")).write_text('{deny: ["b"]} // Mine.')
    assert edit(file, "gateway.bind", "loopback").files == [base]
    edit(file, "tools.enable", ["exec"])
    edit(file, "tools.deny[1]", "c")
    assert (file.read_text(), tools.read_text()) == (main, '{deny: ["c"], enable: ["exec"]} // Mine.')
    with pytest.raises(NotSaved, match="merges it from several files"):
        edit(file, "tools.deny", ["d"])
    with pytest.raises(NotSaved, match="from 0 to 65535"):
        edit(file, "gateway.port", -1)
    edit(file, "gateway.port")
    assert written_config(file)["gateway"] == {"bind": "loopback"}


@pytest.mark.parametrize(
    "path, value, why",
    [
        ("gateway.port", "many", "gateway.port: Expected a whole number"),
        ("channels.telegram.historyLimit", "many", "historyLimit: Expected a whole number"),
        ("session.dmScop", "main", 'Did you mean "dmScope"'),
        ("agents.defaults.model", "antropic/claude", 'Did you mean "anthropic"'),
        ("tools.enable.5", "exec", "Give an index from 0 to 2"),
        ("gateway.port.x", 1, "gateway.port is not an object"),
        ("tools", {"$include": "x"}, "cannot be changed by a command"),
        ("gateway..port", 1, "not a key's path"),
        ("gateway.auth.token", "\udcff", "not UTF-8"),
    ],
)
def test_an_edit_that_would_be_a_mistake_is_not_saved(file, path, value, why):
    file.write_text(COMMENTED)
    with pytest.raises(actors.Refused, match=why):
        edit(file, path, value)
    assert (file.read_text(), list(file.parent.iterdir())) == (COMMENTED, [file])


def test_a_config_with_two_mistakes_is_mended_one_at_a_time(file):
    file.write_text('{gateway: {port: "x", bind: "y"}}')
    assert len(edit(file, "gateway.port", 1).settings.findings.errors) == 1
    assert not edit(file, "gateway.bind").settings.findings.errors


def test_a_fallback_can_be_added_to_a_model_that_is_only_a_name(file):
    file.write_text('{agents: {defaults: {model: "openai/a"}}}')
    edit(file, "agents.defaults.model.fallbacks.0", "openai/b")
    assert written_config(file)["agents"]["defaults"]["model"] == {
        "primary": "openai/a",
        "fallbacks": ["openai/b"],
    }


def test_a_linked_config_stays_linked_and_edits_at_once_all_count(file, tmp_path):
    (real := tmp_path / "dotfiles.json").write_text("{}")
    file.symlink_to(real)
    threads = [threading.Thread(target=edit, args=(file, f"env.vars.V{n}", "x")) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert file.is_symlink()
    assert len(json.loads(real.read_text())["env"]["vars"]) == 4
