"""From JSON to a user's type or a function's arguments, by msgspec or Pydantic, with the schema that says so."""

import inspect
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import msgspec

from actors.model.errors import Refused
from actors.model.hints import NO_DEFAULT, Reading, is_a, is_field
from actors.model.text import one_line

FAULTS_SHOWN = 5
FAULT_CHARS = 300


class Mismatch(Refused):
    """A value does not fit its type or schema. The message says where, in words that a model can act on."""


def mismatch(faults: Iterable[tuple[str, Iterable[object]]]) -> Mismatch:
    """One error for some faults, each a message and a path, in the form that msgspec uses."""
    lines = []
    for (message, path), _ in zip(faults, range(FAULTS_SHOWN), strict=False):
        where = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
        lines.append(f"{one_line(message, FAULT_CHARS)} - at `${one_line(where, FAULT_CHARS)}`")
    return Mismatch("; ".join(lines))


class Converter:
    """For one type. Raises `ValueError` if the type cannot be enforced."""

    def __init__(self, kind: Any) -> None:
        self.kind = kind
        self._label = f"The type {kind.__name__ if isinstance(kind, type) else kind}"
        with _defining(self._label):
            self._reading = Reading(kind)
            self._adapter: Any = None
            if self._reading.uses_pydantic:
                self._adapter = _pydantic().TypeAdapter(self._reading.hint)
            else:
                self._decoder = msgspec.json.Decoder(self._reading.hint)

    def schema(self) -> dict[str, Any]:
        with _defining(self._label):
            schema = self._adapter.json_schema() if self._adapter else msgspec.json.schema(self._reading.hint)
            return _with_sets_sorted(_described(_rooted(schema), [self._reading]))

    def decode(self, data: bytes) -> Any:
        """Raises `Mismatch`."""
        with _converting():
            if not self._adapter:
                return self._decoder.decode(data)
            # A model is written under its fields' names, so it must be read back under them despite an alias.
            can_by_name = "by_name" in inspect.signature(self._adapter.validate_json).parameters
            return self._adapter.validate_json(data, **({"by_name": True} if can_by_name else {}))


class Arguments:
    """For a tool's parameters, each a name, an annotation and a default. Each may use either library."""

    def __init__(self, tool: str, parameters: list[tuple[str, Any, Any]]) -> None:
        self.names = [name for name, _, _ in parameters]
        readings = []
        plain: list[Any] = []
        modelled: dict[str, Any] = {}
        self._modelled_names: dict[str, str] = {}
        for name, hint, default in parameters:
            with _defining(f"The parameter {name} of the tool {tool}"):
                readings.append(reading := Reading(hint, default))
                if not reading.uses_pydantic:
                    plain.append((name, reading.hint, *(() if default is NO_DEFAULT else (default,))))
                    continue
                # Under an alias, since a model's own field cannot be called `schema` or `_id`.
                field = f"field_{len(modelled)}"
                self._modelled_names[field] = name
                notes = [default] if is_field(default) else []
                hint = Annotated[(reading.hint, *notes, _pydantic().Field(alias=name))]
                modelled[field] = hint if notes or default is NO_DEFAULT else (hint, default)
        with _defining(f"A parameter of the tool {tool}"):
            self._struct = msgspec.defstruct("Arguments", plain, kw_only=True)
            self.schema = _rooted(msgspec.json.schema(self._struct))
            del self.schema["title"]
            self._model = _pydantic().create_model("Arguments", **modelled) if modelled else None
            if self._model:
                self._add_to_schema(self._model)
            _with_sets_sorted(_described(self.schema, readings))

    def _add_to_schema(self, model: Any) -> None:
        ours = self.schema.get("$defs", {})
        # Both libraries may define a class of one name, each in its own way.
        suffix = "" if ours.keys().isdisjoint(model.model_json_schema().get("$defs", ())) else "_2"
        theirs = model.model_json_schema(ref_template="#/$defs/{model}" + suffix)
        properties = self.schema["properties"] | theirs["properties"]
        for name in theirs["properties"]:
            properties[name].pop("title", None)
        required = {*self.schema.get("required", ()), *theirs.get("required", ())}
        self.schema["properties"] = (
            dict.fromkeys(name for name in self.names if name in properties) | properties
        )
        self.schema["required"] = [name for name in self.schema["properties"] if name in required]
        if definitions := ours | {name + suffix: rule for name, rule in theirs.get("$defs", {}).items()}:
            self.schema["$defs"] = definitions

    def convert(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The value of every parameter, with defaults filled in. Raises `Mismatch`."""
        with _converting():
            values = msgspec.structs.asdict(msgspec.convert(arguments, self._struct, strict=False))
            if self._model:
                # As JSON, because a strict model takes a date as a string from JSON alone.
                checked = self._model.model_validate_json(msgspec.json.encode(arguments))
                values |= {name: getattr(checked, field) for field, name in self._modelled_names.items()}
        return values


def _pydantic() -> Any:
    pydantic = sys.modules["pydantic"]
    if pydantic.VERSION.startswith("1."):
        raise ValueError("Pydantic 1 is not supported. Upgrade to Pydantic 2.")
    return pydantic


@contextmanager
def _defining(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        ordinary = isinstance(error, TypeError | ValueError | NameError | RuntimeError)
        if ordinary or is_a(error, "pydantic_core", "SchemaError"):
            raise ValueError(f"{what} cannot be checked. {error}") from error
        raise


@contextmanager
def _converting() -> Iterator[None]:
    try:
        yield
    except msgspec.DecodeError as error:
        raise Mismatch(one_line(str(error), 2 * FAULT_CHARS)) from None
    except RecursionError:
        raise Mismatch("The value is nested too deeply.") from None
    except ValueError as error:
        if not is_a(error, "pydantic_core", "ValidationError"):
            raise
        faults: Any = error
        raise mismatch((fault["msg"], fault["loc"]) for fault in faults.errors()) from None


def _rooted(schema: dict[str, Any]) -> dict[str, Any]:
    """`schema` with a reference at its root replaced by the definition, as providers want it."""
    if "$ref" not in schema:
        return schema
    reference, definitions = schema.pop("$ref"), schema.pop("$defs")
    name = reference.rpartition("/")[2]
    root: dict[str, Any] = definitions[name] | schema
    if msgspec.json.encode(reference) not in msgspec.json.encode(definitions):
        del definitions[name]
    return _rooted(root | {"$defs": definitions}) if definitions else root


def _with_sets_sorted(schema: dict[str, Any]) -> dict[str, Any]:
    """A set's order differs in each process, so a default that is one would change a request's prefix at a restart."""
    for rule in (schema, *schema.get("$defs", {}).values()):
        for field in rule.get("properties", {}).values():
            if isinstance(field, dict) and isinstance(field.get("default"), list):
                choices = (field, *field.get("anyOf", ()))
                if any(isinstance(one, dict) and one.get("uniqueItems") for one in choices):
                    field["default"] = sorted(field["default"], key=repr)
    return schema


def _described(schema: dict[str, Any], readings: list[Reading]) -> dict[str, Any]:
    rules = [schema, *schema.get("$defs", {}).values()]
    for reading in readings:
        for (title, field), words in reading.descriptions.items():
            for rule in rules:
                if rule.get("title") == title and field in rule.get("properties", ()):
                    rule["properties"][field].setdefault("description", words)
    return schema
