"""`trioclaw allowlist`."""

import click

import actors
from gateway.cli import reach
from gateway.cli.output import json_option, print_json, say, table
from gateway.config.settings import load_settings


@click.group("allowlist")
def command() -> None:
    """The stored rules that let commands run without approval. Those of the config are not listed."""


@command.command("list")
@json_option
def list_rules(as_json: bool) -> None:
    """List the rules of every agent."""
    file = reach.call(load_settings(), "exec.approvals.get")["file"]
    rows = [
        (rule.get("id", rule["pattern"]), agent, rule.get("commandText") or _described(rule))
        for agent, policy in file["agents"].items()
        for rule in policy.get("allowlist", ())
    ]
    if as_json:
        print_json(file)
    elif rows:
        table(("Id", "Agent", "Allows"), rows, cut=False)
    else:
        say("No rule is stored.")


@command.command()
@click.argument("rule_id", metavar="ID")
def remove(rule_id: str) -> None:
    """Remove a rule. What it allowed needs approval again."""
    settings, removed = load_settings(), 0
    stored = reach.call(settings, "exec.approvals.get")
    for policy in stored["file"]["agents"].values():
        rules = policy.get("allowlist", [])
        policy["allowlist"] = [rule for rule in rules if rule.get("id", rule["pattern"]) != rule_id]
        removed += len(rules) - len(policy["allowlist"])
    if not removed:
        raise actors.NotFound("There is no such rule. See: trioclaw allowlist list")
    reach.call(settings, "exec.approvals.set", file=stored["file"], baseHash=stored["hash"])
    say(f"Removed {rule_id}.")


def _described(rule: dict[str, str]) -> str:
    return f"{rule['pattern']} {rule.get('argPattern', '(any arguments)')}"
