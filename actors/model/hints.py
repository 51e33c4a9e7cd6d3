"""Which library can enforce all that a type annotation says: msgspec or Pydantic.

Each ignores the other's constraints without a word, so a type is read to its leaves before either gets it.
Pydantic and annotated_types are looked up in `sys.modules`: a type cannot use one that was never imported.
"""

import dataclasses
import inspect
import operator
import re
import sys
import types
import typing
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec

NO_DEFAULT: Any = inspect.Parameter.empty

_NUMBER_BOUNDS = ("gt", "ge", "lt", "le", "multiple_of")
_LENGTH_BOUNDS = ("min_length", "max_length")
_BOUNDS = (*_NUMBER_BOUNDS, *_LENGTH_BOUNDS, "pattern")
_BOUND_WORDS = (
    *_BOUNDS,
    "min",
    "max",
    "minimum",
    "maximum",
    "minLength",
    "maxLength",
    "regex",
    "choices",
    "enum",
)
_SHARED = ("Gt", "Ge", "Lt", "Le", "MultipleOf", "MinLen", "MaxLen")
_PYDANTIC_MARKS = ("__get_pydantic_core_schema__", "__pydantic_config__", "__pydantic_validator__")
_WORDS_ONLY = {"description", "title", "examples"}
_UNIONS = (typing.Union, types.UnionType)
# Pydantic accepts these pairs at definition, and fails at every call.
_MISFITS: tuple[tuple[tuple[type, ...], tuple[str, ...]], ...] = (
    ((int, float, bool), (*_LENGTH_BOUNDS, "pattern")),
    ((list, tuple, set, frozenset, dict), (*_NUMBER_BOUNDS, "pattern")),
    ((str,), _NUMBER_BOUNDS),
)


def is_a(value: object, module: str, *names: str) -> bool:
    """`isinstance`, for classes of a module that may not be imported."""
    loaded = sys.modules.get(module)
    return any(isinstance(value, getattr(loaded, name, ())) for name in names)


def is_field(value: object) -> bool:
    """Whether `pydantic.Field` made it."""
    return is_a(value, "pydantic.fields", "FieldInfo")


class Reading:
    """What one annotation and its default need. Raises `ValueError` if a constraint would be dropped."""

    def __init__(self, hint: Any, default: Any = NO_DEFAULT) -> None:
        self.descriptions: dict[tuple[str, str], str] = {}
        """Plain strings in `Annotated`, by class name and field."""
        self._seen: set[int] = set()
        self._needs: dict[str, str] = {}
        """An example of what needs each of "msgspec", "pydantic" and "either"."""
        self._read_field(hint, default, in_class=False)
        if "msgspec" in self._needs and "pydantic" in self._needs:
            raise ValueError(
                f"It mixes {self._needs['msgspec']}, which only msgspec checks, with {self._needs['pydantic']}, "
                "which only Pydantic checks. Use one library in one type."
            )
        has_pydantic = "pydantic" in sys.modules
        if "pydantic" in self._needs and not has_pydantic:
            raise ValueError(
                f"Only Pydantic checks {self._needs['pydantic']}. Import it, or use msgspec.Meta."
            )
        self.uses_pydantic = has_pydantic and bool(self._needs) and "msgspec" not in self._needs
        self.hint = self._rewritten(hint)
        """The annotation, in the terms of the library that is to check it."""

    def _read_field(self, hint: Any, default: Any, *, in_class: bool) -> None:
        if is_field(default):
            self._needs.setdefault("pydantic", "pydantic.Field")
            hint = Annotated[hint, default]
        elif isinstance(default, msgspec.Meta) or is_a(
            default, "annotated_types", "BaseMetadata", "Interval", "Len"
        ):
            raise ValueError(f"{default!r} is a default value here, and checks nothing. Put it in Annotated.")
        elif is_a(default, "pydantic.v1.fields", "FieldInfo"):
            raise ValueError("Pydantic 1 is not supported. Use the Field of Pydantic 2.")
        self._read(hint, in_class)

    def _read(self, hint: Any, in_class: bool) -> None:
        origin, arguments = get_origin(hint), get_args(hint)
        if origin is Annotated:
            for note in _flattened(arguments[1:]):
                self._read_note(note, arguments[0], in_class)
            self._read(arguments[0], in_class)
        elif origin is not None and origin is not Literal:
            for inner in (origin, *arguments):
                self._read(inner, in_class)
        elif origin is None and id(hint) not in self._seen:
            self._seen.add(id(hint))
            if isinstance(hint, type):
                self._read_class(hint)
            # An alias, a NewType or a TypeVar. What it stands for cannot be rewritten, as with a class.
            for link in ("__value__", "__supertype__", "__bound__"):
                if hasattr(hint, link):
                    self._read(getattr(hint, link), in_class=True)

    def _read_class(self, kind: Any) -> None:
        is_struct = issubclass(kind, msgspec.Struct)
        if is_struct:
            self._needs.setdefault("msgspec", kind.__name__)
        elif any(hasattr(kind, mark) for mark in _PYDANTIC_MARKS) or kind.__module__.startswith("pydantic"):
            self._needs.setdefault("pydantic", kind.__name__)
        for name, hint, default in _fields(kind):
            self._read_field(hint, default, in_class=True)
            if get_origin(hint) is Annotated and (words := _description(get_args(hint)[1:])):
                self.descriptions[kind.__name__, name] = words

    def _read_note(self, note: Any, base: Any, in_class: bool) -> None:
        if isinstance(note, msgspec.Meta):
            if _bounds(note) or note.tz is not None:
                self._needs.setdefault("msgspec", repr(note))
        elif is_field(note) and _only_describes(note):
            self._needs.setdefault("either", "pydantic.Field")
        elif is_a(note, "annotated_types", *_SHARED):
            _check_fit(note, base)
            self._needs.setdefault("pydantic" if in_class else "either", f"{note!r} in a class's field")
        elif is_a(note, "pydantic.v1.fields", "FieldInfo"):
            raise ValueError("Pydantic 1 is not supported. Use the Field of Pydantic 2.")
        elif (
            type(note).__module__.startswith("pydantic.")
            or hasattr(note, "__get_pydantic_core_schema__")
            or is_a(note, "annotated_types", "Predicate", "Not")
        ):
            _check_fit(note, base)
            self._needs.setdefault("pydantic", "pydantic.Field" if is_field(note) else type(note).__name__)
        elif _looks_like_constraint(note):
            raise ValueError(f"Nothing would enforce {note!r}. Use msgspec.Meta or pydantic.Field.")

    def _rewritten(self, hint: Any) -> Any:
        origin, arguments = get_origin(hint), get_args(hint)
        if origin is Annotated:
            base, notes = self._rewritten(arguments[0]), list(arguments[1:])
            if not self.uses_pydantic:
                for note in _flattened(notes):
                    if is_a(note, "annotated_types", *_SHARED):
                        base = _bounded(base, msgspec.Meta(**_bounds(note)))
            native = [
                note
                for note in notes
                if (is_field(note) if self.uses_pydantic else isinstance(note, msgspec.Meta))
            ]
            described = any(note.description for note in native)
            if (words := _description(notes)) and not described:
                describe = sys.modules["pydantic"].Field if self.uses_pydantic else msgspec.Meta
                notes.append(describe(description=words))
            return Annotated[(base, *notes)]
        if origin is None or origin is Literal:
            return hint
        rewritten = tuple(self._rewritten(inner) for inner in arguments)
        if all(map(operator.is_, rewritten, arguments)):
            return hint
        return reduce(operator.or_, rewritten) if origin in _UNIONS else origin[rewritten]


def _fields(kind: Any) -> list[tuple[str, Any, Any]]:
    """The name, annotation and default of each field of a class."""
    if is_a(kind, "pydantic._internal._model_construction", "ModelMetaclass"):
        kind.model_rebuild(raise_errors=False)  # Until then, a model that names a later one hides it.
        return [
            (name, Annotated[(field.annotation, None, *field.metadata)], NO_DEFAULT)
            for name, field in kind.model_fields.items()
        ]
    if issubclass(kind, msgspec.Struct):
        return [(field.encode_name, field.type, field.default) for field in msgspec.structs.fields(kind)]
    if dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind, include_extras=True)
        return [(field.name, hints[field.name], field.default) for field in dataclasses.fields(kind)]
    # A TypedDict, a NamedTuple or an attrs class.
    if any(hasattr(kind, mark) for mark in ("__required_keys__", "_field_defaults", "__attrs_attrs__")):
        hints, defaults = (
            typing.get_type_hints(kind, include_extras=True),
            getattr(kind, "_field_defaults", {}),
        )
        return [(name, hint, defaults.get(name, NO_DEFAULT)) for name, hint in hints.items()]
    return []


def _flattened(notes: Iterable[Any]) -> Iterator[Any]:
    for note in notes:
        if is_field(note):
            yield note
            yield from _flattened(note.metadata)
        elif getattr(note, "__is_annotated_types_grouped_metadata__", False):
            yield from _flattened(note)
        else:
            yield note


def _description(notes: Iterable[Any]) -> str:
    words = (getattr(note, "description", None) or getattr(note, "documentation", note) for note in notes)
    return " ".join(text for text in words if isinstance(text, str))


def _only_describes(field: Any) -> bool:
    return not field.metadata and set(getattr(field, "_attributes_set", ["unknown"])) <= _WORDS_ONLY


def _bounds(note: object) -> dict[str, Any]:
    return {name: value for name in _BOUNDS if (value := getattr(note, name, None)) is not None}


def _bounded(base: Any, bound: msgspec.Meta) -> Any:
    """msgspec takes no bound on a union, so it goes on each member but None."""
    members = get_args(base) if get_origin(base) in _UNIONS else (base,)
    return reduce(operator.or_, (each if each is type(None) else Annotated[each, bound] for each in members))


def _check_fit(note: object, base: Any) -> None:
    if get_origin(base) in _UNIONS:
        for member in get_args(base):
            _check_fit(note, member)
    for kinds, misfits in _MISFITS:
        if (get_origin(base) or base) in kinds and (wrong := sorted(_bounds(note).keys() & misfits)):
            raise ValueError(f"The bound {wrong[0]} does not apply to {base.__name__}. Remove or replace it.")


def _looks_like_constraint(note: object) -> bool:
    if is_a(note, "annotated_types", "Unit"):
        return False
    if isinstance(note, dict):
        return any(word in note for word in _BOUND_WORDS)
    return (
        isinstance(note, range | slice | re.Pattern | types.FunctionType)
        or is_a(note, "annotated_types", "BaseMetadata")
        or any(getattr(note, word, None) is not None for word in _BOUND_WORDS)
    )
