"""`gateway` uses only the public names of `actors`, and `actors` knows nothing of `gateway`."""

import ast
import subprocess
import sys

import actors
from tests.support.process import ROOT


def names_used(package):
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, path
                yield from (f"{node.module}.{alias.name}" for alias in node.names)
            elif (
                isinstance(node, ast.Attribute)
                and isinstance(node.value, ast.Name)
                and node.value.id == "actors"
            ):
                yield f"actors.{node.attr}"


def test_actors_never_imports_gateway():
    assert not [name for name in names_used("actors") if name.split(".")[0] == "gateway"]


def test_gateway_uses_only_public_names():
    used = {name.removeprefix("actors.") for name in names_used("gateway") if name.startswith("actors.")}
    assert used and used <= set(actors.__all__)


def modules_after(code):
    listed = subprocess.check_output(
        [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], cwd=ROOT, text=True
    )
    return set(listed.split())


def test_importing_actors_loads_no_web_server():
    assert not modules_after("import actors") & {"hypercorn", "starlette", "trio_websocket", "click", "mcp"}


def test_help_loads_nothing_slow():
    code = "from gateway.cli import main; main(['--help'], standalone_mode=False)"
    assert not modules_after(code) & {"trio", "actors", "msgspec"}
