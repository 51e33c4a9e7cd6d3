"""`trioclaw security`."""

import click

import actors
from gateway.cli.output import json_option, print_json, say
from gateway.config.settings import load_settings
from gateway.security.review import SEVERITIES, review


@click.group("security")
def command() -> None:
    """Look for unsafe settings."""


@command.command()
@json_option
def audit(as_json: bool) -> None:
    """Find shared sessions, open channels, weak tokens, wide tools and loose file modes. Changes nothing."""
    findings = review(load_settings())
    summary = {severity: sum(one.severity == severity for one in findings) for severity in SEVERITIES}
    if as_json:
        print_json(
            {"ts": actors.system_clock(), "summary": summary, "findings": findings, "secretDiagnostics": []}
        )
        return
    for finding in findings:
        say(f"{finding.severity.upper()}: {finding.title} ({finding.check_id})")
        say(f"  {finding.detail}\n  Fix: {finding.remediation}\n")
    say(", ".join(f"{count} {severity}" for severity, count in summary.items()))
