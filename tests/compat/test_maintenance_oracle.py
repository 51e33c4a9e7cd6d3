"""Each recorded cleanup, run on a real store."""

from actors import Address, SessionRow, open_host
from gateway.config.agents import agent_specs
from gateway.config.settings import load_settings
from tests.support.oracle import cases
from tests.support.process import write_config
from tests.support.stores import fates, fill


def as_row(number, recorded):
    get = recorded.get
    return SessionRow(
        get("key"),
        str(number),
        0,
        get("updatedAt"),
        get("sessionStartedAt"),
        get("lastInteractionAt"),
        get("status", ""),
        open_inputs=int(get("active", False)),
        pinned_at=get("pinnedAt"),
        archived_at=get("archivedAt"),
        archive_reason=get("archiveReason"),
        parent_key=get("parentSessionKey"),
        model_locked=get("modelSelectionLocked", False),
        lineage=(Address("main", get("spawnedBy")),) if get("spawnedBy") else (),
    )


async def test_maintenance(autojump_clock, compat, tmp_path):
    for number, case in enumerate(cases(compat / "oracle/maintenance.jsonl")):
        state = tmp_path / str(number)
        write_config(state, {"session": {"maintenance": case["maintenance"]}})
        fill(state, [as_row(*pair) for pair in enumerate(case["rows"])])
        settings, before = load_settings(state), fates(state)
        options = {"policy": settings.policy, "paused": True, "inline": True, "clock": case["now"].__int__}
        async with open_host(state, agent_specs(settings), **options) as host:
            preview, done = await host.cleanup("main", dry_run=True), await host.cleanup("main")
        after = fates(state)
        found = {
            name: "delete"
            if name not in after
            else "keep"
            if after[name] == was
            else f"archive:{after[name]}"
            for name, was in before.items()
        }
        assert found == {key.removeprefix("agent:main:"): fate for key, fate in case["expect"].items()}, case
        assert preview.steps == done.steps or not done.enforced
