"""Checks plain data against the schema. msgspec would stop at the first mistake; this finds them all."""

import functools
import math
import re
from itertools import takewhile
from typing import Any

import msgspec
from msgspec import inspect as kinds

from gateway.config.openclaw_keys import keys_at
from gateway.config.problems import Findings, child, did_you_mean
from gateway.config.schema import Config
from gateway.config.section import S, Section, Strict, Switch

# A misspelling of one of these sections is an error: ignoring it would silently drop the restrictions in it.
_MUST_NOT_BE_MISSED = ("session", "bindings", "tools")
_BAD = object()
_SCALAR = re.compile(r" *(true|false|(0|[1-9][0-9]{0,17})(\.[0-9]+)?) *", re.IGNORECASE | re.ASCII)
_UNSAFE = "[\0\ud800-\udfff]"
_kind_of = functools.cache(kinds.type_info)  # It takes far longer than the check itself.


def check_config(data: Any, findings: Findings) -> Config:
    """The config without whatever is wrong in it, so that later checks can add their findings."""
    value = _check(data, _kind_of(Config), "", findings)
    return Config() if value is _BAD else msgspec.convert(value, Config)


def check_later(section: type[S], data: Any, path: str, findings: Findings, *, only_warn: bool = False) -> S:
    """Check a part that the schema takes as `Any`, because a config with a mistake in it has always been accepted.

    What is wrong in it is left out, so all fields of `section` need defaults.
    """
    own = findings.apart()
    value = _BAD if data is None else _check(data, _kind_of(section), path, own)
    for problem in own.errors:
        (findings.warn if only_warn else findings.error)(problem.path, problem.message)
    findings.adopt(own)
    return section() if value is _BAD else msgspec.convert(value, section)


def _check(value: Any, expected: kinds.Type, path: str, findings: Findings) -> Any:
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # JSON5 has one kind of number: 2e4 is an integer.
    options = expected.types if isinstance(expected, kinds.UnionType) else (expected,)
    for option in options:
        kind = option.type if isinstance(option, kinds.Metadata) else option
        if isinstance(kind, kinds.StructType) and isinstance(value, dict):
            return _check_section(value, kind, path, findings)
        if isinstance(kind, kinds.DictType) and isinstance(value, dict):
            checked = {
                key: _check(item, kind.value_type, child(path, key), findings) for key, item in value.items()
            }
            return {key: item for key, item in checked.items() if item is not _BAD}
        if isinstance(kind, kinds.ListType) and isinstance(value, list):
            items = [_check(item, kind.item_type, child(path, i), findings) for i, item in enumerate(value)]
            # Later checks name an item by its index, so only those before the first bad one are kept.
            return list(takewhile(lambda item: item is not _BAD, items))
        if _fits(value, kind):
            return value
        if (meant := _meant(value, kind)) is not None:
            return meant
    if path in findings.filled and isinstance(value, str) and _SCALAR.fullmatch(value):
        return _check(msgspec.json.decode(value.lower()), expected, path, findings)
    wanted = " or ".join(_wanted(option) for option in options if not isinstance(option, kinds.NoneType))
    findings.error(path, f"Expected {wanted}.{_hint(value, options)}")
    return _BAD


def _meant(value: Any, kind: kinds.Type) -> Any:
    """The one thing that a value which does not fit can stand for, or None."""
    if isinstance(kind, kinds.StructType) and kind.cls is Switch and isinstance(value, bool):
        return {"enabled": value}
    if isinstance(kind, kinds.LiteralType) and isinstance(value, str):
        choices = {_folded(choice): choice for choice in kind.values if isinstance(choice, str)}
        return choices.get(_folded(value))
    return None


def _folded(word: str) -> str:
    return re.sub(r"[-_\s]", "", word.lower())


def _check_leniently(value: Any, expected: kinds.Type, path: str, findings: Findings) -> Any:
    own = findings.apart()
    checked = _check(value, expected, path, own)
    for problem in own.errors:
        findings.warn(problem.path, f"{problem.message} Until then, {path} is ignored.")
    findings.adopt(own)
    return _BAD if own.errors else checked


def _check_section(value: dict[str, Any], kind: kinds.StructType, path: str, findings: Findings) -> Any:
    section: Any = kind.cls
    assert issubclass(section, Section)
    fields = {field.encode_name: field for field in kind.fields}
    result = {}
    for key, item in value.items():
        where = child(path, key)
        if key in fields:
            check = _check_leniently if key in section.lenient else _check
            if (checked := check(item, fields[key].type, where, findings)) is not _BAD:
                result[key] = checked
            if key in section.unused:
                findings.ignored.append(where)
        elif key in section.retired:
            cure = f"Run `trioclaw doctor --fix`, which puts {section.retired[key]} in its place."
            findings.error(where, f"This key is retired. {cure}")
        elif key in section.unused or key in keys_at(path):
            findings.ignored.append(where)
        elif issubclass(section, Strict):
            hint = did_you_mean(key, fields) or f" Remove it, or use one of: {', '.join(fields)}."
            findings.error(where, f"Unknown key.{hint}")
        elif section is Config and (hint := did_you_mean(key, _MUST_NOT_BE_MISSED, 0.85)):
            findings.error(where, f"Unknown key.{hint}")
        else:
            findings.ignored.append(where)
            # A typo of a key that is ignored anyway must not be pointed at one that is read.
            hint = did_you_mean(key, fields, 0.88)
            if hint and hint == did_you_mean(key, [*keys_at(path), *fields], 0.88):
                findings.warn(where, f"Unknown key, ignored.{hint}")
    missing = [name for name, field in fields.items() if field.required and name not in result]
    for name in missing:
        if name not in value:
            findings.error(child(path, name), f"Missing. Add it, as {_wanted(fields[name].type)}.")
    return _BAD if missing else result


def _fits(value: Any, kind: kinds.Type) -> bool:
    match kind:
        case kinds.AnyType():
            return True
        case kinds.NoneType():
            return value is None
        case kinds.BoolType():
            return isinstance(value, bool)
        case kinds.LiteralType():
            return any(value == choice and type(value) is type(choice) for choice in kind.values)
        case kinds.StrType():
            valid = isinstance(value, str) and not re.search(_UNSAFE, value)
            return valid and bool(re.search(kind.pattern or "", value))
        case kinds.IntType() | kinds.FloatType():
            if type(value) not in ((int,) if isinstance(kind, kinds.IntType) else (int, float)):
                return False
            least = -math.inf if kind.ge is None else kind.ge
            most = math.inf if kind.le is None else kind.le
            return bool(least <= value <= most and (kind.gt is None or value > kind.gt))
    return False


def _wanted(kind: kinds.Type) -> str:
    match kind:
        case kinds.Metadata(extra_json_schema={"description": str(description)}):
            return description
        case kinds.LiteralType():
            choices = ", ".join(msgspec.json.encode(choice).decode() for choice in kind.values)
            return f"one of {choices}" if len(kind.values) > 1 else choices
        case kinds.IntType() | kinds.FloatType():
            name = "a whole number" if isinstance(kind, kinds.IntType) else "a number"
            if kind.le is not None and kind.le < 1e9:
                return f"{name} from {kind.ge} to {kind.le}"
            return f"{name} above {kind.gt}" if kind.gt is not None else f"{name}, {kind.ge or 0} or more"
        case kinds.ListType():
            return "a list in [ ]"
        case kinds.StrType():
            return "text in quotes"
        case kinds.BoolType():
            return "true or false"
    return "an object in { }"


def _hint(value: Any, options: tuple[kinds.Type, ...]) -> str:
    if isinstance(value, str):
        literals = [option for option in options if isinstance(option, kinds.LiteralType)]
        choices = [choice for literal in literals for choice in literal.values if isinstance(choice, str)]
        if re.search(_UNSAFE, value):
            return " It holds a NUL or half a surrogate pair."
        if "${" in value:
            return " Its environment variable is not set."
        if re.fullmatch(r"\s*(true|false|[0-9.]+)\s*", value) and not choices:
            return " Remove the quotes."
        return did_you_mean(value, choices, 0.5)
    return " Put it in quotes." if type(value) in (int, float) and "text" in _wanted(options[0]) else ""
