"""Changes to JSON5 text that leave every other character where it was.

pyjson5 decodes values, but does not say where they stand. So this finds the places, in text that pyjson5 has
accepted, and writes what is new in the style of its neighbours. A file of strict JSON stays strict JSON.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pyjson5

Place = tuple[str | int, ...]
"""The keys and list indexes that lead to a value within one text."""

_TOKEN = re.compile(
    r"""(?:[\s\ufeff]+|//[^\r\n\u2028\u2029]*|/\*.*?\*/)*+
    ("(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[{}\[\]:,]|[^\s\ufeff{}\[\]:,/]+)""",
    re.DOTALL | re.VERBOSE,
)
_LINE_END = re.compile(r"\r\n|\r|\n")
_BARE_KEY = re.compile(r"[A-Za-z_$][A-Za-z0-9_$]*")
_ONE_LINE_MAX_CHARS = 80


@dataclass
class _Node:
    start: int
    end: int
    items: list["_Item"] = field(default_factory=list)


@dataclass
class _Item:
    key: str | int
    start: int
    value: _Node
    comma: int | None


def with_value(text: str, place: Place, value: Any) -> str:
    """Replace the value at `place`, or add it to its container, which must exist.

    An object or list that replaces another is changed item by item, which keeps the comments within it.
    """
    if _TOKEN.match(text) is None:
        line_end, is_mid_line = _line_end(text), text.lstrip("\ufeff")[-1:] not in ("", "\r", "\n")
        text += f"{line_end if is_mid_line else ''}{{}}{line_end}"
    if (node := _find(text, place)) is None:
        return _with_new_item(text, place, value)
    old = pyjson5.decode(text[node.start : node.end])
    if is_same(old, value):
        return text
    if isinstance(old, dict) and isinstance(value, dict):
        for key, item in value.items():
            text = with_value(text, (*place, key), item)
        for key in old.keys() - value.keys():
            text = without(text, (*place, key))
        return text
    if isinstance(old, list) and isinstance(value, list) and old:
        return _with_items(text, place, old, value)
    indent = None
    if not place or _begins_line(text, _items_at(text, place)[-1].start):
        indent = _indent_at(text, node.start)
    return text[: node.start] + _Style.of(text).write(value, indent) + text[node.end :]


def without(text: str, place: Place) -> str:
    """Remove a key or a list's item. The comments around it stay."""
    # A key may be written twice, and the earlier value must not take over.
    for _ in _items_at(text, place):
        container = _find(text, place[:-1])
        assert container is not None
        item = _items_at(text, place)[-1]
        if item.comma is not None:
            text = _cut(text, item.comma, item.comma + 1, tidy=text[item.value.end] != ",")
        text = _cut(text, item.start, item.value.end)
        if item.comma is None and len(container.items) > 1:
            comma = container.items[-2].comma
            assert comma is not None
            text = _cut(text, comma, comma + 1, tidy=False)
    return text


def renamed(text: str, place: Place, key: str) -> str:
    """Give a key another name, wherever it is written."""
    for item in reversed(_items_at(text, place)):
        written = _TOKEN.match(text, item.start)
        assert written is not None
        text = text[: item.start] + _Style.of(text).key(key) + text[written.end() :]
    return text


def has(text: str, place: Place) -> bool:
    return _TOKEN.match(text) is not None and _find(text, place) is not None


def is_same(one: Any, other: Any) -> bool:
    """Unlike `==`, this tells true from 1, and takes NaN to be itself."""
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


def _with_items(text: str, place: Place, old: list[Any], new: list[Any]) -> str:
    kept, dropped = 0, []
    for index, item in enumerate(old):
        if kept < len(new) and is_same(item, new[kept]):
            kept += 1
        else:
            dropped.append(index)
    # Adding comes first, while there are neighbours whose layout can be copied.
    for index, item in enumerate(new[kept:], len(old)):
        text = _with_new_item(text, (*place, index), item)
    for index in reversed(dropped):
        text = without(text, (*place, index))
    return text


def _with_new_item(text: str, place: Place, value: Any) -> str:
    container, key, style = _find(text, place[:-1]), place[-1], _Style.of(text)
    assert container is not None
    label = f"{style.key(key)}: " if isinstance(key, str) else ""
    closer = container.end - 1
    after_comments = len(text[:closer].rstrip())
    if container.items:
        last = container.items[-1]
        end = last.value.end
        if not any(_begins_line(text, item.start) for item in container.items):
            return f"{text[:end]}, {label}{style.write(value, None)}{text[end:]}"
        indent = _indent_at(text, last.start)
        line = f"{style.line_end}{indent}{label}{style.write(value, indent)}"
        if last.comma is not None:
            return f"{text[:after_comments]}{line},{text[after_comments:]}"
        return f"{text[:end]},{text[end:after_comments]}{line}{text[after_comments:]}"
    is_open = _LINE_END.search(text, container.start, closer) is not None
    has_own_line = len(place) == 1 or _begins_line(text, _items_at(text, place[:-1])[-1].start)
    if not is_open and not (label and has_own_line):
        return f"{text[:closer]}{label}{style.write(value, None)}{text[closer:]}"
    outer = _indent_at(text, container.start)
    indent = outer + style.step
    line = f"{style.line_end}{indent}{label}{style.write(value, indent)}"
    return f"{text[:after_comments]}{line}{style.line_end}{outer}{text[closer:]}"


@dataclass(frozen=True)
class _Style:
    line_end: str
    step: str
    quotes_keys: bool

    @classmethod
    def of(cls, text: str) -> "_Style":
        items = _root(text).items
        steps = [_indent_at(text, item.start) for item in items if _begins_line(text, item.start)]
        return cls(_line_end(text), steps[0] if steps else "  ", not items or text[items[0].start] in "\"'")

    def key(self, key: str) -> str:
        return key if _BARE_KEY.fullmatch(key) and not self.quotes_keys else self.write(key, None)

    def write(self, value: Any, indent: str | None) -> str:
        """`indent` is that of the line on which the value begins. With None, the value stays on that line."""
        if not isinstance(value, dict | list):
            written = json.dumps(value, ensure_ascii=False)
            return re.sub("[\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", written)
        inner = None if indent is None else indent + self.step
        if isinstance(value, dict):
            opener, closer = "{}"
            parts = [f"{self.key(key)}: {self.write(item, inner)}" for key, item in value.items()]
        else:
            opener, closer = "[]"
            parts = [self.write(item, inner) for item in value]
        one_line = f"{opener}{', '.join(parts)}{closer}"
        is_short_list = opener == "[" and len(one_line) <= _ONE_LINE_MAX_CHARS and one_line.isprintable()
        if indent is None or not parts or is_short_list:
            return one_line
        lines = ",".join(f"{self.line_end}{inner}{part}" for part in parts)
        return f"{opener}{lines}{self.line_end}{indent}{closer}"


def _cut(text: str, start: int, end: int, *, tidy: bool = True) -> str:
    """With `tidy`, also remove the blanks that the cut leaves, or its whole line if nothing else is on it."""
    before, after = text[:start], text[end:]
    if not tidy:
        return before + after
    rest = after.lstrip(" \t")
    line_end = _LINE_END.match(rest)
    if line_end and _begins_line(text, start):
        return before.rstrip(" \t") + rest[line_end.end() :]
    if line_end or (rest[0] in "}]" and not _begins_line(text, start)):
        return before.rstrip(" \t") + (rest if line_end else after)
    return before + rest


def _line_end(text: str) -> str:
    found = _LINE_END.search(text)
    return found[0] if found else "\n"


def _line_before(text: str, at: int) -> str:
    return text[max(text.rfind("\n", 0, at), text.rfind("\r", 0, at)) + 1 : at]


def _begins_line(text: str, at: int) -> bool:
    return not _line_before(text, at).strip()


def _indent_at(text: str, at: int) -> str:
    line = _line_before(text, at)
    return line[: len(line) - len(line.lstrip())]


def _find(text: str, place: Place) -> _Node | None:
    node = _root(text)
    for key in place:
        if not (found := [item.value for item in node.items if item.key == key]):
            return None
        node = found[-1]
    return node


def _items_at(text: str, place: Place) -> list[_Item]:
    container = _find(text, place[:-1])
    return [item for item in container.items if item.key == place[-1]] if container else []


def _root(text: str) -> _Node:
    tokens = _TOKEN.finditer(text)
    return _read(next(tokens), tokens)


def _read(first: re.Match[str], tokens: Iterator[re.Match[str]]) -> _Node:
    if first[1] not in ("{", "["):
        return _Node(*first.span(1))
    items: list[_Item] = []
    token = next(tokens)
    while token[1] not in ("}", "]"):
        start, key = token.start(1), len(items)
        if first[1] == "{":
            [key] = pyjson5.decode(f"{{{token[1]}:0}}")
            next(tokens)  # The colon.
            token = next(tokens)
        value, token, comma = _read(token, tokens), next(tokens), None
        if token[1] == ",":
            comma, token = token.start(1), next(tokens)
        items.append(_Item(key, start, value, comma))
    return _Node(first.start(1), token.end(), items)
