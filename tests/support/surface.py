"""What a program can rely on: Python names, commands, config keys, methods and routes.

Each has a list of traits. A later release may add names and traits, except a trait that begins with "needs":
an argument, key or method that a program must now give.

At a release, record it: python -m tests.support.surface > tests/fixtures/released-N.json
"""

import dataclasses
import dis
import inspect
import json
import re
from types import SimpleNamespace

import click
import msgspec
from msgspec import inspect as kinds

import actors
import gateway.rpc.methods  # noqa: F401 - this fills METHODS
from gateway.cli import main
from gateway.config.schema import Config
from gateway.http.app import make_app
from gateway.protocol.broadcast import EVENTS
from gateway.rpc.registry import METHODS

ANY_TEXT = "may be any text"
TEXT_CHOICE = re.compile(r"may be (?!(True|False|None|-?\d+)$).*")
MADE_BY_THE_HOST = ("Host", "Loader", "Run", "SessionHandle")
"""No program calls these classes, so their arguments are private."""
PROTOCOL_METHODS = ("__aenter__", "__aiter__", "__call__", "__enter__", "__iter__")


def surface():
    parts = (
        python_names(),
        commands(main, "trioclaw"),
        fields("config", kinds.type_info(Config)),
        protocol(),
    )
    found = {}
    for part in parts:
        for name, traits in part:
            found.setdefault(name, []).extend(traits)
    return {name: list(dict.fromkeys(traits)) for name, traits in found.items()}


def broken(released, present):
    """What would stop a program that was written against `released`."""
    for name, traits in released.items():
        if name not in present:
            yield f"{name} is gone"
            continue
        lost = [t for t in traits if t not in present[name] and not is_need(t)]
        if ANY_TEXT in present[name]:
            lost = [t for t in lost if not TEXT_CHOICE.fullmatch(t)]
        yield from (f"{name} has lost: {t}" for t in lost)
        yield from (f"{name} now {t}" for t in present[name] if t not in traits and is_need(t))


def is_need(trait):
    return trait.startswith("needs ")


def python_names():
    public = {name: getattr(actors, name) for name in actors.__all__}
    for name, value in vars(actors.events).items():
        if inspect.isclass(value) and issubclass(value, actors.events.Event):
            public[f"events.{name}"] = value
    names = {value: name for name, value in public.items() if inspect.isclass(value)}
    for name, value in public.items():
        if inspect.isclass(value):
            yield from members(name, value, names)
        else:
            yield name, list(arguments(value)) if inspect.isfunction(value) else []
    yield "chat commands", list(actors.COMMANDS)
    for made in (*actors.SESSION_TOOLS, *actors.FILE_TOOLS):
        schema = made.schema.parameters
        yield f"tool {made.schema.name}", list(schema.get("properties", ()))
        yield f"tool {made.schema.name}", [f"needs {name}" for name in schema.get("required", ())]


def members(name, cls, names):
    yield name, [f"is a {names[base]}" for base in cls.__mro__[1:] if base in names]
    yield name, [f"needs a method {method}" for method in sorted(getattr(cls, "__abstractmethods__", ()))]
    is_value = issubclass(cls, msgspec.Struct) or dataclasses.is_dataclass(cls)
    if name not in MADE_BY_THE_HOST and (is_value or is_ours(cls.__init__)):
        yield name, list(arguments(cls))
    for base in filter(is_ours, cls.__mro__):
        if not is_value:
            yield name, [f"has {field}" for field in attributes(base) if field[0] != "_"]
        for member in vars(base):
            value = getattr(cls, member, None)
            if member[0] == "_" and member not in PROTOCOL_METHODS:
                continue
            if inspect.isfunction(value) or inspect.ismethod(value):
                yield f"{name}.{member}", list(arguments(value))
            elif member not in getattr(cls, "__struct_fields__", ()):
                yield name, [f"has {member}"]


def is_ours(value):
    return getattr(value, "__module__", "").startswith("actors")


def attributes(cls):
    """Those that it declares, and those that its constructor sets."""
    steps = dis.get_instructions(cls.__init__) if is_ours(cls.__init__) else ()
    return [*inspect.get_annotations(cls), *(step.argval for step in steps if step.opname == "STORE_ATTR")]


def arguments(function):
    yield "async" if inspect.iscoroutinefunction(function) else "sync"
    given = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    for place, one in enumerate(given):
        if one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            yield "*" if one.kind == one.VAR_POSITIONAL else "**"
            continue
        if one.kind != one.KEYWORD_ONLY:
            yield f"{one.name} at {place}"
        if one.default is one.empty:
            yield f"needs {one.name}"
        if one.kind != one.POSITIONAL_ONLY:
            yield f"{one.name}="
        if isinstance(one.default, str | int | float | None):
            yield f"{one.name}={one.default!r}"


def commands(command, name):
    yield name, []
    for place, one in enumerate(one for one in command.params if isinstance(one, click.Argument)):
        yield name, [f"argument {place}", *[f"needs argument {place}"] * one.required]
    for one in command.params:
        if isinstance(one, click.Option):
            flags = [flag if one.is_flag else f"{flag} VALUE" for flag in (*one.opts, *one.secondary_opts)]
            choices = [f"{one.opts[0]} {choice}" for choice in getattr(one.type, "choices", ())]
            yield name, [*flags, *choices, *[f"needs {one.opts[0]}"] * one.required]
    if isinstance(command, click.Group):
        context = click.Context(command)
        for below in command.list_commands(context):
            yield from commands(command.get_command(context, below), f"{name} {below}")


def fields(name, kind):
    """The keys of a JSON value and of all that it holds, and the choices for each."""
    match kind:
        case kinds.StructType():
            yield name, [field.encode_name for field in kind.fields]
            yield name, [f"needs {field.encode_name}" for field in kind.fields if field.required]
            yield name, list(getattr(kind.cls, "unused", ()))
            for field in kind.fields:
                yield from fields(f"{name}.{field.encode_name}", field.type)
        case kinds.UnionType():
            for one in kind.types:
                yield from fields(name, one)
        case kinds.Metadata():
            yield from fields(name, kind.type)
        case kinds.CollectionType():
            yield from fields(f"{name}[]", kind.item_type)
        case kinds.DictType():
            yield from fields(f"{name}.*", kind.value_type)
        case kinds.LiteralType():
            yield name, [f"may be {value}" for value in kind.values]
        case kinds.BoolType():
            yield name, ["may be True", "may be False"]
        case kinds.StrType(pattern=None, min_length=None, max_length=None):
            yield name, [ANY_TEXT]


def protocol():
    for name, method in METHODS.items():
        yield f"method {name}", [method.scope]
        yield from fields(f"method {name}", kinds.type_info(method.params.type))
    yield "protocol events", list(EVENTS)
    everything = {
        "gateway": {"http": {"endpoints": {"chatCompletions": {"enabled": True}}}},
        "hooks": {"enabled": True},
    }
    app = make_app(SimpleNamespace(settings=SimpleNamespace(config=msgspec.convert(everything, Config))))
    for route in app.routes:
        yield f"route {route.path}", sorted(route.methods)


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(traits)}" for name, traits in sorted(surface().items())]
    print("{", ",\n".join(lines), "}", sep="\n")
