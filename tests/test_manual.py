"""The manual's links lead somewhere, and its configs can be pasted as they stand."""

import re

import pyjson5

from gateway.config.check import check_config
from gateway.config.problems import Findings
from tests.support.process import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, name, anchor))
    assert not broken


def test_every_config_takes_effect_at_the_top_of_the_file():
    for page in PAGES:
        for block in re.findall(r"(?ms)```json5\n\s*(.*?)^ *```", page.read_text()):
            findings = Findings(page)
            check_config(pyjson5.loads(block if block.startswith("{") else f"{{{block}}}"), findings)
            assert not [*findings.errors, *findings.warnings, *findings.ignored], (page.name, block)
