"""Checks JSON against an SDK's TypedDicts. Unlike pydantic, it refuses a key that the type does not have."""

from collections import abc
from types import NoneType, UnionType
from typing import Annotated, Literal, Required, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict


def misfits(value, kind, path="body"):
    origin, args = get_origin(kind), get_args(kind)
    if origin in (Required, Annotated):
        return misfits(value, args[0], path)
    if origin in (Union, UnionType):
        return min((misfits(value, one, path) for one in args), key=lambda found: _distance(found, path))
    if is_typeddict(kind) and isinstance(value, dict):
        hints = get_type_hints(kind, include_extras=True)
        found = [f"{path}.{key} is unknown" for key in value.keys() - hints.keys()]
        found += [
            f"{path}.{k} is missing" for k in hints if get_origin(hints[k]) is Required and k not in value
        ]
        return found + [m for k in value if k in hints for m in misfits(value[k], hints[k], f"{path}.{k}")]
    if origin in (list, abc.Iterable, abc.Sequence) and isinstance(value, list):
        return [m for index, item in enumerate(value) for m in misfits(item, args[0], f"{path}.{index}")]
    if origin is Literal:
        fits = value in args
    elif kind in (str, int, bool, object, NoneType):
        fits = isinstance(value, kind)
    else:
        fits = isinstance(value, int | float) if kind is float else origin is dict and isinstance(value, dict)
    return [] if fits else [f"{path} does not fit"]


def _distance(found, path):
    """Prefer the choice that fits, and then the one that fails deepest."""
    return bool(found), f"{path} does not fit" in found, len(found)
