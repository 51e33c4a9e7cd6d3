"""`trioclaw models`."""

import shutil
import sys
import time
from typing import Any
from urllib.parse import urlsplit

import click
import trio

import actors
from gateway.cli.output import json_option, print_json, say, table
from gateway.config.model_review import named_models
from gateway.config.models import Catalog
from gateway.config.providers import OLLAMA, PROVIDERS
from gateway.config.settings import load_settings
from gateway.demo import DemoBackend
from gateway.migrate.trial import try_tool


@click.group("models")
def command() -> None:
    """List the models, and test one."""


@command.command("list")
@click.option("--all", "everything", is_flag=True, help="Add a model of each built-in provider.")
@json_option
def list_(everything: bool, as_json: bool) -> None:
    """List the models that the config names, with how each is reached. Calls none, and needs no gateway."""
    settings = load_settings()
    catalog = Catalog(settings)
    names = named_models(settings, catalog)
    if everything:
        for provider, known in PROVIDERS.items():
            names.setdefault(f"{provider}/{known.model or 'default'}", ["built-in"])
    rows = [_row(catalog, name) | {"tags": tags} for name, tags in names.items()]
    if as_json:
        print_json({"count": len(rows), "models": rows})
        return
    table(
        ("Model", "API", "Window", "Input", "Ready", "Used as"),
        [
            (
                row["key"],
                row["api"] or "-",
                f"{row['contextWindow']:,}" if row["contextWindow"] else "-",
                "+".join(row["input"]) or "-",
                "yes" if row["available"] else "no",
                ", ".join(row["tags"]),
            )
            for row in rows
        ],
    )
    for row in rows:
        if row["problem"]:
            say(str(row["problem"]))


@command.command()
@click.argument("names", metavar="[MODEL]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Test every model that the config names.")
@json_option
def test(names: tuple[str, ...], everything: bool, as_json: bool) -> None:
    """Make one small call with a tool to each MODEL, or to each agent's own. Exits 1 if something is wrong.

    A MODEL is provider/model or an alias. The call holds no conversation, and needs no gateway.
    """
    settings = load_settings()
    catalog = Catalog(settings)
    chosen = [catalog.full_name(name) for name in names]
    if everything:
        chosen += named_models(settings, catalog)
    elif not chosen:
        chosen = [catalog.full_name(catalog.names_for(agent)[0]) for agent in settings.agents.values()]
    results = []
    for name in dict.fromkeys(chosen):
        results.append(result := try_model(catalog, name))
        if not as_json:
            say(f"{'ok     ' if result['ok'] else 'PROBLEM'} {result['detail']}")
    ok = all(result["ok"] for result in results)
    if as_json:
        print_json({"ok": ok, "models": results})
    sys.exit(not ok)


def _row(catalog: Catalog, name: str) -> dict[str, Any]:
    provider, _, model = name.partition("/")
    row: dict[str, Any] = {"key": name, "provider": provider, "id": model, "api": None, "baseUrl": None}
    backend = catalog.backend(name, "", required=False)
    if backend is None:
        return row | {
            "contextWindow": None,
            "input": [],
            "available": False,
            "problem": catalog.problem(name),
        }
    problem = None
    window: int | None = backend.context_window
    if endpoint := catalog.endpoint(name):
        # A query may hold a key.
        row |= {"api": endpoint.api, "baseUrl": urlsplit(endpoint.base_url)._replace(query="").geturl()}
        problem = f"Cannot use {name}: {endpoint.lacks_key}" if endpoint.lacks_key else None
        entry = catalog.entry(provider, model)
        is_set = entry.context_tokens or entry.context_window or window != actors.Backend.context_window
        if endpoint.api == OLLAMA and not is_set:
            window = None  # It is settled with the server, at the first call.
    elif program := catalog.program(provider):
        row["api"] = "cli"
        if not shutil.which(program):
            problem = f"Cannot use {name}: {program} is not found. Install it, or mend its command."
    inputs = ["text", "image"] if backend.takes_images else ["text"]
    return row | {"contextWindow": window, "input": inputs, "available": not problem, "problem": problem}


def try_model(catalog: Catalog, name: str) -> dict[str, Any]:
    problem, began = _row(catalog, name)["problem"], time.monotonic()
    backend = catalog.backend(name, "", required=False)
    if isinstance(backend, DemoBackend):
        problem = (
            "Only the demo model is set up. Set a key, such as OPENAI_API_KEY, or agents.defaults.model."
        )
    if backend is None or (problem and not backend.self_contained):  # A program may have a PATH of its own.
        return {"model": name, "ok": False, "detail": problem, "status": None, "code": "", "seconds": 0}
    result: dict[str, Any] = {"model": name, "ok": True, "status": None, "code": ""}
    try:
        result["detail"] = trio.run(try_tool, backend)
    except actors.ModelError as error:
        endpoint = catalog.endpoint(name)
        # The reason says in plain words what the provider's own mean.
        reason = "" if error.reason == str(error) else error.reason.partition(". ")[0].rstrip(".") + "."
        detail = " ".join(filter(None, [str(error), reason, endpoint.advice if endpoint else ""]))
        result |= {"ok": False, "detail": detail, "status": error.status, "code": error.code}
    return result | {"seconds": round(time.monotonic() - began, 3)}
