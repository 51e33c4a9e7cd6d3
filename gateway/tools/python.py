"""Tools written in Python, from the modules, files and entry points that `tools.python` names."""

import functools
import importlib.util
import os
import pkgutil
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

import actors
from gateway.config import tools
from gateway.config.sandbox import agents_holding
from gateway.config.settings import Settings

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINTS = "trioclaw.tools"


class _Unusable(Exception):
    pass


def python_tools(settings: Settings) -> dict[str, list[actors.Tool]]:
    """By agent, those that its policy allows. This runs the user's code, and adds what is wrong to the findings."""
    load = functools.cache(functools.partial(_load, settings))
    return {agent_id: _tools_of(settings, agent_id, load) for agent_id in settings.agents}


def check_python_tools(settings: Settings) -> None:
    python_tools(settings)


def _tools_of(
    settings: Settings, agent_id: str, load: Callable[[str], list[actors.Tool]]
) -> list[actors.Tool]:
    found: dict[str, actors.Tool] = {}
    for path, part in tools.sections(settings, agent_id):
        for index, source in enumerate(part.python):
            try:
                for one in load(source.strip()):
                    name = one.schema.name
                    if name in tools.BUILT_IN or found.setdefault(name, one).function is not one.function:
                        raise _Unusable(f'Another tool is named "{name}". Rename it with @tool(name=...).')
            except _Unusable as error:
                settings.findings.error(f"{path}.python.{index}", str(error))
    if not found:
        return []
    return [_as_plugin(one) for one in tools.allowed_tools(settings, agent_id, found.values(), python=True)]


def _load(settings: Settings, source: str) -> list[actors.Tool]:
    location, _, attribute = source.partition(":")
    try:
        if location.endswith(".py"):
            file = _safe_file(settings, location)
            module = _run_file(file, file.read_bytes())
            loaded = getattr(module, attribute) if attribute else module
        elif entry := _entry_point(source):
            _check_module(settings, entry.module)
            loaded = entry.load()
        else:
            _check_module(settings, location)
            loaded = pkgutil.resolve_name(source if attribute else f"{source}:")
        found = _tools_in(loaded)
    except _Unusable:
        raise
    except (Exception, SystemExit) as error:  # noqa: BLE001 - the user's code may raise anything
        raise _Unusable(_explain(settings, source, error)) from None
    if not found:
        raise _Unusable(
            f'{source} has no tool. Mark a function with @actors.tool, or name it: "{location}:my_function".'
        )
    return found


def _entry_point(name: str) -> "EntryPoint | None":
    from importlib.metadata import entry_points

    return next(iter(entry_points(group=ENTRY_POINTS, name=name)), None)


def _check_module(settings: Settings, name: str) -> None:
    """Only the outermost package is looked up, since looking inside it would run it."""
    if (spec := importlib.util.find_spec(name.partition(".")[0])) is None:
        return
    for folder in spec.submodule_search_locations or ():
        _refuse_in_workspace(settings, Path(folder))
    if spec.has_location and spec.origin:
        _refuse_in_workspace(settings, Path(spec.origin))


def _safe_file(settings: Settings, written: str) -> Path:
    named = settings.path(written)
    if not named.is_file():
        raise _Unusable(f"There is no file {named}. A relative path starts at the config's folder.")
    _refuse_in_workspace(settings, named)
    return named.resolve()


def _refuse_in_workspace(settings: Settings, path: Path) -> None:
    """The gateway runs this code with all of its own rights, so no agent may be able to change it."""
    if holders := agents_holding(settings, path):
        raise _Unusable(
            f"{path} is in the workspace of {holders[0]}, where the model could rewrite it. Move it out."
        )


@functools.cache
def _run_file(file: Path, source: bytes) -> ModuleType:
    """A reload runs a file again only if it has changed, so an unchanged one keeps its state."""
    # A file may be named like an installed module, and must not take its place.
    spec = importlib.util.spec_from_file_location(f"trioclaw_tools_{len(sys.modules)}_{file.stem}", file)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # Not through the loader, whose bytecode cache misses an edit of the same length within a second.
    exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    return module


def _tools_in(loaded: Any) -> list[actors.Tool]:
    if isinstance(loaded, ModuleType):
        names = getattr(loaded, "__all__", [name for name in vars(loaded) if not name.startswith("_")])
        values = [getattr(loaded, name) for name in names]
        return [one for one in values if isinstance(one, actors.Tool) and not _is_ours(one)]
    listed = loaded if isinstance(loaded, list | tuple) else [loaded]
    if not all(callable(one) for one in listed):
        raise _Unusable("This is not a tool. Name a module, a function, or a list of functions.")
    return [one if isinstance(one, actors.Tool) else actors.tool(one) for one in listed]


def _is_ours(tool: actors.Tool) -> bool:
    """A module may import a built-in tool in order to call it."""
    return getattr(tool.function, "__module__", "").partition(".")[0] == "actors"


def _explain(settings: Settings, source: str, error: BaseException) -> str:
    name = str(error).strip("'")
    if isinstance(error, KeyError) and name in settings.environ and name not in os.environ:
        return (
            f"Cannot load {source}: it needs {name}, and os.environ lacks the variables of .env and env.vars. "
            "Set it for the process, or read it with dotenv.dotenv_values()."
        )
    if isinstance(error, ModuleNotFoundError):
        return (
            f"Cannot load {source}: there is no module {error.name}. Install it for {sys.executable}. "
            "A file's name must end in .py."
        )
    if isinstance(error, SyntaxError):
        return f"Cannot load {source}: {error.msg}, at {error.filename}:{error.lineno}. Mend that line."
    frames = [one for one in traceback.extract_tb(error.__traceback__) if one.name == "<module>"]
    place = f", at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    message = actors.without_secrets(str(error)).rstrip(".")
    return f"Cannot load {source}: {type(error).__name__}: {message}{place}. Mend it, or remove the entry."


def _as_plugin(tool: actors.Tool) -> actors.Tool:
    """A group that denies `group:plugins` denies a pattern, which only this tool's longer name fits."""

    def refuse_if_denied(context: actors.ToolContext) -> None:
        if not context.authority.allows(tools.PYTHON_PREFIX + tool.schema.name):
            raise actors.ToolError(f"The tool {tool.schema.name} is not allowed in this chat.")

    async def run(arguments: dict[str, Any], context: actors.ToolContext) -> object:
        refuse_if_denied(context)
        return await tool.run(arguments, context)

    async def needs_approval(
        arguments: dict[str, Any], context: actors.ToolContext
    ) -> actors.Approval | bool:
        refuse_if_denied(context)  # Or an owner would be asked about a call that cannot run.
        rule = tool.needs_approval
        return rule if isinstance(rule, bool) else await rule(arguments, context)

    return replace(tool, run=run, needs_approval=needs_approval if tool.needs_approval else False)
