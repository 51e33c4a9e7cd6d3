"""The signatures at the end of docs/api.md. To write them again: python -m tests.support.reference"""

import ast
import inspect
import textwrap

import actors
from actors import events
from actors.host.schedule import Schedule
from actors.model.tool import CallContext
from tests.support.process import ROOT

PAGE = ROOT / "docs" / "api.md"
HEADING = "\n## Signatures\n"
MADE_BY_THE_HOST = ("Host", "Loader", "Run", "Schedule", "SessionHandle")


def definition(thing):
    return ast.parse(textwrap.dedent(inspect.getsource(inspect.unwrap(thing)))).body[0]


def wrapped(head, parts, tail, indent=""):
    """Lines break only between two parts."""
    text = head + ", ".join(part.replace(" ", "\0") for part in parts) + tail.replace(" ", "\0")
    lines = textwrap.wrap(
        text,
        118,
        initial_indent=indent,
        subsequent_indent=indent + " " * 8,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace("\0", " ") for line in lines]


def parameter(name, annotation, default):
    text = f"{name}: {ast.unparse(annotation)}" if annotation else name
    return f"{text} = {ast.unparse(default)}" if default else text


def function(node, indent=""):
    arguments = node.args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    parts = [
        parameter(one.arg, one.annotation, default) for one, default in zip(positional, defaults, strict=True)
    ]
    if arguments.vararg:
        parts.append(parameter(f"*{arguments.vararg.arg}", arguments.vararg.annotation, None))
    elif arguments.kwonlyargs:
        parts.append("*")
    for one, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        parts.append(parameter(one.arg, one.annotation, default))
    if arguments.kwarg:
        parts.append(parameter(f"**{arguments.kwarg.arg}", arguments.kwarg.annotation, None))
    returns = ast.unparse(node.returns)
    if any("property" in ast.unparse(decorator) for decorator in node.decorator_list):
        return [f"{indent}{node.name}: {returns}"]
    word = "async def" if isinstance(node, ast.AsyncFunctionDef) else "def"
    parts = [part for part in parts if part not in ("self", "cls")]
    return wrapped(f"{word} {node.name}(", parts, f") -> {returns}", indent)


def class_(kind, prefix=""):
    node = definition(kind)
    body = [*definition(CallContext).body, *node.body] if kind is actors.ToolContext else node.body
    fields = [
        parameter(one.target.id, one.annotation, one.value)
        for one in body
        if isinstance(one, ast.AnnAssign) and one.target.id[0] != "_"
    ]
    if hasattr(kind, "__struct_fields__"):
        keywords = ["*"] if any(one.arg == "kw_only" for one in node.keywords) else []
        lines = wrapped(f"{prefix}{kind.__name__}(", keywords + fields, ")")
    else:
        bases = ", ".join(base.__name__ for base in kind.__bases__ if base.__name__ in actors.__all__)
        lines = [f"class {kind.__name__}({bases})" if bases else f"class {kind.__name__}"]
        lines += [f"    {field}" for field in fields]
    methods = {
        one.name: one
        for one in body
        if isinstance(one, ast.FunctionDef | ast.AsyncFunctionDef)
        and (one.name[0] != "_" or (one.name == "__init__" and kind.__name__ not in MADE_BY_THE_HOST))
    }
    return lines + [line for one in methods.values() for line in function(one, "    ")]


def signatures():
    public = {name: getattr(actors, name) for name in actors.__all__} | {"Schedule": Schedule}
    blocks = [function(definition(thing)) for thing in public.values() if inspect.isfunction(thing)]
    blocks += [class_(thing) for _, thing in sorted(public.items()) if inspect.isclass(thing)]
    kinds = [kind for name, kind in vars(events).items() if inspect.isclass(kind) and name[0] != "_"]
    blocks.append(
        [line for kind in kinds if issubclass(kind, events.Event) for line in class_(kind, "events.")]
    )
    note = "Each event also has `address`, and each `RunEvent` has `run_ids` and `id`."
    return f"{HEADING}\n{note}\n\n```text\n" + "\n\n".join("\n".join(block) for block in blocks) + "\n```\n"


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(HEADING)[0] + signatures())
