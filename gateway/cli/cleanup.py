"""`trioclaw sessions cleanup`."""

import click

from gateway.cli import reach
from gateway.cli.output import json_option, print_json, say, size, table
from gateway.config.settings import load_settings
from gateway.protocol.shapes import Json

_DEFERRALS = {
    "checkpoint-incomplete": "the WAL cannot be checkpointed. Close any other program that has the database open",
    "stale-plan": "the sessions that it chose kept being written to. Run it again",
    "measurement-failed": "the store's files cannot be measured. Check their permissions",
}


@click.command("cleanup")
@click.option("--dry-run", is_flag=True, help="List what would be done, and change nothing.")
@click.option("--enforce", is_flag=True, help='Apply the limits even if session.maintenance.mode is "warn".')
@click.option(
    "--fix-dm-scope", is_flag=True, help='Retire the per-person sessions, once dmScope is back to "main".'
)
@reach.agent_option
@reach.all_agents_option
@json_option
def command(
    dry_run: bool, enforce: bool, fix_dm_scope: bool, agent: str | None, all_agents: bool, as_json: bool
) -> None:
    """Apply session.maintenance now: age, the cap on sessions, and the disk budget."""
    settings = load_settings()
    agents = reach.chosen_agents(settings, agent, all_agents)

    def show_progress(progress: Json) -> None:
        click.echo(f"{progress['agentId']}: {progress['steps']:,} done so far", err=True)

    result = reach.call(
        settings,
        "sessions.cleanup",
        show_progress,
        agent=agents[0],
        allAgents=len(agents) > 1,
        dryRun=dry_run,
        enforce=enforce,
        fixDmScope=fix_dm_scope,
        progress=not as_json,
    )
    if as_json:
        print_json(result)
        return
    for store in result.get("stores", [result]):
        _show(store, settings.policy.retention.max_entries)
    if fix_dm_scope and settings.routing.dm_scope != "main":
        say('No per-person session was retired, since session.dmScope is not "main".')


def _show(store: Json, cap: int) -> None:
    say(f"{store['agentId']}: {store['storePath']}")
    actions, dry_run = store["actions"], store["dryRun"]
    if dry_run and actions:
        rows = [
            (action["action"], action["reason"], f"{action['name']} {action.get('sessionId', '')}")
            for action in actions
        ]
        table(("Fate", "Reason", "Session or file"), rows, cut=False)
    counts = {
        name: store[name] for name in ("archived", "pruned", "capped", "modelRunPruned", "dmScopeRetired")
    }
    changes = ", ".join(f"{name} {count:,}" for name, count in counts.items() if count) or "no change"
    say(f"Sessions: {store['beforeCount']:,} -> {store['afterCount']:,}, with a cap of {cap:,} ({changes})")
    if for_good := sum(one["action"] in ("evict", "remove-file") for one in actions):
        went = "May be deleted" if dry_run else "Deleted"
        say(f"{went} for good, with no archive file: {for_good:,} sessions, generations and files")
    if store["protected"]:
        say("Protected: " + ", ".join(f"{count:,} {name}" for name, count in store["protected"].items()))
    if disk := store["diskBudget"]:
        after, most = disk["totalBytesAfter"], disk["maxBytes"]
        about = "about " if dry_run else ""
        say(f"Disk: {size(disk['totalBytesBefore'])} -> {about}{size(after)}, of {size(most)}")
        if after > most and "deferredReason" not in store and store["mode"] == "enforce":
            say(
                "Nothing more may be deleted. Raise session.maintenance.maxDiskBytes, or export and delete sessions."
            )
    if reason := store.get("deferredReason"):
        say(f"Deferred ({reason}): {_DEFERRALS[reason]}.")
    if dry_run:
        say("This was a dry run: nothing was changed.")
    if store["mode"] == "warn":
        say('session.maintenance.mode is "warn", so only --enforce applies the limits.')
