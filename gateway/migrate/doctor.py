"""The doctor's checks. Each only looks, and may offer a repair."""

import socket
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import msgspec
import trio

import actors
from gateway.config import model_review
from gateway.config.agents import agent_specs
from gateway.config.models import Catalog
from gateway.config.problems import ConfigError
from gateway.config.settings import Settings, load_settings
from gateway.files import write_private
from gateway.migrate import legacy, retired
from gateway.migrate.found import Note
from gateway.migrate.importing import Import
from gateway.migrate.trial import try_answer
from gateway.security.review import loose_files
from gateway.stores import view_of
from gateway.tools.python import check_python_tools
from gateway.tools.review import expected_but_off

ROWS_NAMED = 10

Repair = Callable[[actors.Loader], list[Note] | None]


class Check(msgspec.Struct, frozen=True):
    name: str
    ok: bool
    detail: str
    repair: Repair | None = None
    is_warning: bool = False
    """It is `ok`, and yet worth a look."""


def check_files(state_dir: Path) -> Iterator[Check]:
    config, default_agent = state_dir / "openclaw.json", "main"
    try:
        settings = load_settings(state_dir)
        check_python_tools(settings)
        agent_specs(settings)
    except ConfigError as error:
        edits = _retired_keys(config)
        yield Check("config", False, str(error), partial(_rewrite, edits) if edits else None)
        for line in model_review.unserved_in(state_dir, config):
            if line not in str(error):
                yield Check("provider", True, line)
    else:
        default_agent = settings.routing.default_agent or default_agent
        warnings = "".join(f"\n  - {warning}" for warning in settings.findings.warnings)
        yield Check(
            "config", True, (f"{config} is valid." if config.exists() else "There is none.") + warnings
        )
        yield from _check_providers(settings)
        yield from (Check("tools", True, line) for line in expected_but_off(settings))
        if settings.config.cluster is not None:
            yield from _check_cluster(settings)
    loose = list(loose_files(state_dir))
    detail = (
        f"Other users have access to {', '.join(str(path) for _, path, _ in loose)}." if loose else "Private."
    )
    yield Check(
        "file modes",
        not loose,
        detail,
        partial(_make_private, [path for _, path, _ in loose]) if loose else None,
    )
    for agent in actors.StoreView.agents_in(state_dir):
        view = actors.StoreView(state_dir, agent)
        check = _check_store(view, agent)
        yield check
        if (check.ok or check.repair) and (bad := _bad_rows(view)):
            yield Check("rows", False, bad, partial(actors.Loader.mend, agent=agent))
    for agent, folder in legacy.awaiting_import(state_dir, default_agent):
        yield Check(
            "legacy files",
            False,
            f"{folder / legacy.INDEX} is not imported.",
            partial(_import, agent, folder),
        )


def check_serving(settings: Settings, running_at: str | None, *, ask_model: bool) -> Iterator[Check]:
    if running_at is not None:
        yield Check("lock", True, f"The gateway at {running_at} holds it.")
    else:
        yield _check_lock(settings.state_dir)
        yield _check_port(settings.bind_host, settings.config.gateway.port)
    if ask_model:
        catalog = Catalog(settings)
        for name, backend in {spec.backend.name: spec.backend for spec in agent_specs(settings)}.items():
            if (endpoint := catalog.endpoint(name)) and endpoint.lacks_key:
                yield Check("model", False, f"Cannot use {name}: {endpoint.lacks_key}")
            else:
                yield trio.run(_check_model, backend)


def _retired_keys(config: Path) -> dict[Path, bytes]:
    try:
        return retired.migrated(config) if config.exists() else {}
    except ConfigError:
        return {}


def _rewrite(edits: dict[Path, bytes], loader: actors.Loader) -> None:
    for file, content in edits.items():
        write_private(file.resolve(), content)


def _make_private(paths: list[Path], loader: actors.Loader) -> None:
    for path in paths:
        path.chmod(0o700 if path.is_dir() else 0o600)


def _import(agent: str, folder: Path, loader: actors.Loader) -> list[Note]:
    importing, digest = Import(loader), legacy.digest_of(folder)
    if importing.legacy_folder(agent, folder):
        loader.commit()
        write_private(folder / legacy.IMPORTED, digest.encode())
    return importing.notes


def _check_cluster(settings: Settings) -> Iterator[Check]:
    """Restore each agent from PostgreSQL, as a node that takes it over would, and check the copy."""
    try:
        for agent in settings.agents:
            if (view := view_of(settings, agent)).damage() == "tables":
                yield Check(
                    "store", False, f"The agent {agent} is damaged. Restore PostgreSQL from a backup."
                )
            else:
                yield Check("store", True, f"The agent {agent} restores from PostgreSQL, and is sound.")
                if bad := _bad_rows(view):
                    yield Check("rows", True, f"{bad} The agent's node mends each as it reads it.")
    except (actors.TrioclawError, ConfigError) as error:
        yield Check("postgres", False, str(error))


def _check_store(view: actors.StoreView, agent: str) -> Check:
    try:
        damage = view.damage()
        if damage == "index":
            return Check(
                "search index",
                False,
                f"That of {view.path} is damaged.",
                lambda loader: loader.rebuild_index(agent),
            )
        if damage == "tables":
            return Check("store", False, f"{view.path} is damaged. Restore it with: trioclaw backup restore")
        count = view.sessions(actors.SessionFilter(archived=None), 1)[1]
        return Check(
            "store",
            True,
            f"{view.path} and its search index are sound. Sessions: {count}. Bytes: {view.space().total}.",
        )
    except actors.StateError as error:
        return Check("store", False, str(error))


def _bad_rows(view: actors.StoreView) -> str:
    if not (rows := view.bad_rows()):
        return ""
    lines = "".join(f"\n  - {row.table} {row.id}: {row.fault}" for row in rows[:ROWS_NAMED])
    return f"Rows of {view.path} that cannot be read, or were set aside for that: {len(rows)}.{lines}"


def _check_lock(state_dir: Path) -> Check:
    try:
        if state_dir.exists():
            with actors.open_loader(state_dir):
                pass
    except actors.StateError as error:
        return Check("lock", False, str(error))
    return Check("lock", True, "Free: no gateway is running.")


def _check_port(host: str, port: int) -> Check:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError:
        return Check(
            "port", False, f"Cannot listen on {host}:{port}. Stop what uses it, or change gateway.port."
        )
    return Check("port", True, f"{host}:{port} is free.")


def _check_providers(settings: Settings) -> Iterator[Check]:
    """None of this stops the gateway: a model that an agent depends on has failed the config's own check."""
    warned = {warning.message for warning in settings.findings.warnings}
    for line in [*model_review.unserved(settings), *model_review.advice(settings)]:
        if line not in warned:
            yield Check("provider", True, line)


async def _check_model(backend: actors.Backend) -> Check:
    try:
        return Check("model", True, await try_answer(backend))
    except actors.ModelError as error:
        return Check("model", False, str(error))
