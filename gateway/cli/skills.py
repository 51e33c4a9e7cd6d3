"""`trioclaw skills`."""

from contextlib import AsyncExitStack
from typing import Any

import click
import trio

from gateway.cli.output import json_option, print_json, say, table
from gateway.cli.reach import agent_option, chosen_agents, running_gateway
from gateway.config.settings import Settings, load_settings
from gateway.config.skill_options import check_skill_options
from gateway.skills.status import skills_status


@click.group("skills")
def command() -> None:
    """List an agent's skills, and what keeps one from being offered."""


@command.command("list")
@agent_option
@click.option("--eligible", is_flag=True, help="Only those that are ready.")
@json_option
def list_(agent: str | None, eligible: bool, as_json: bool) -> None:
    """List the skills in the agent's folders, with a reason and a cure for each that is not ready.

    A running gateway is asked, since its PATH and variables are the ones that count. None is needed.
    """
    settings = load_settings()
    report = trio.run(_report, settings, chosen_agents(settings, agent, False)[0])
    rows = report["skills"] = [row for row in report["skills"] if row["eligible"] or not eligible]
    if as_json:
        print_json(report)
        return
    if rows:
        table(
            ["SKILL", "STATUS", "SOURCE", "DESCRIPTION"],
            [[row["name"], _status(row), _source(row), row["description"]] for row in rows],
        )
    else:
        say(
            f"The agent {report['agentId']} has no skill that is ready. Put a folder with a SKILL.md in one of:"
        )
        for folder in report["folders"]:
            say(f"  {folder}")
    for row in rows:
        if remarks := [*row["reasons"], *row["notes"]]:
            say("\n  ".join([f"\n{row['name']} ({row['filePath']})", *remarks]))
    check_skill_options(settings)
    for warning in settings.findings.warnings:
        if "skills" in warning.path.split("."):
            say(f"Warning: {warning}")


async def _report(settings: Settings, agent: str) -> Any:
    async with AsyncExitStack() as stack:
        if client := await running_gateway(settings, stack):
            return await client.call("skills.status", agentId=agent)
    return skills_status(settings, agent)


def _status(row: dict[str, Any]) -> str:
    return "ready" if row["eligible"] else "off" if row["disabled"] else "blocked"


def _source(row: dict[str, Any]) -> str:
    return str(row["source"]).rpartition("-")[2]
