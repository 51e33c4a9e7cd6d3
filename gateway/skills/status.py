"""The report of `skills.status` and `trioclaw skills list`, in OpenClaw's shape with reasons added."""

from typing import Any

import msgspec

import actors
from gateway.config import tools
from gateway.config.agents import workspace_of
from gateway.config.settings import Settings
from gateway.config.skills import skill_folders
from gateway.skills.gates import key_for
from gateway.skills.library import AgentSkills, Library, Verdict


def skills_status(settings: Settings, agent_id: str) -> dict[str, Any]:
    """It holds the names of variables, and never their values."""
    skills = AgentSkills(Library(settings), agent_id)
    verdicts = skills.verdicts(fresh=True)
    offered = skills.offered(verdicts)
    rows = [_row(settings, agent_id, verdict, offered) for verdict in verdicts]
    return {
        "agentId": agent_id,
        "workspaceDir": actors.safe_text(str(workspace_of(settings, agent_id))),
        "managedSkillsDir": actors.safe_text(str(settings.state_dir / "skills")),
        "folders": [actors.safe_text(str(folder)) for folder in skill_folders(settings, agent_id)],
        "skills": sorted(rows, key=lambda row: row["name"]),
    }


def _row(settings: Settings, agent_id: str, verdict: Verdict, offered: actors.SkillSet) -> dict[str, Any]:
    skill, front = verdict.skill, verdict.skill.front
    own = next((one for one in offered.skills if one.name == skill.name and not verdict.reasons), None)
    notes = [f"It hides {path}, which has the same name." for path in verdict.hides]
    notes += _notes(settings, agent_id, verdict, own, offered) if own else []
    reads = tools.permits(settings, agent_id, "read")
    return {
        "name": skill.name,
        "description": front.description,
        "emoji": front.emoji or None,
        "source": verdict.source,
        "filePath": str(skill.path),
        "baseDir": str(skill.path.parent),
        "skillKey": skill.key,
        "primaryEnv": front.primary_env or None,
        "eligible": own is not None,
        "reasons": verdict.reasons,
        "notes": notes,
        "always": front.always,
        "disabled": verdict.disabled,
        "blockedByAgentFilter": verdict.not_allowed,
        "platformIncompatible": bool(verdict.missing.os),
        "modelVisible": reads and own in offered.listed,
        "userInvocable": front.user_invocable,
        "commandVisible": own is not None and front.user_invocable,
        "requirements": msgspec.to_builtins(front.requires),
        "missing": msgspec.to_builtins(verdict.missing),
        "bundled": False,
        "blockedByAllowlist": False,
        "configChecks": [
            {"path": path, "satisfied": path not in verdict.missing.config} for path in front.requires.config
        ],
        "install": [],
    }


def _notes(
    settings: Settings, agent_id: str, verdict: Verdict, own: actors.Skill, offered: actors.SkillSet
) -> list[str]:
    """What may keep an eligible skill from doing what its author meant."""
    front, notes = verdict.skill.front, []
    optional = tools.optional_tools(settings, agent_id)
    if front.bad_metadata:
        notes.append("Its metadata is neither JSON5 nor YAML, so no requirement is checked. Mend it.")
    if not tools.permits(settings, agent_id, "read"):
        notes.append("The agent may not use `read`, so the model is not told of it. Allow that tool.")
    elif own.listed and own not in offered.listed:
        notes.append("The prompt has no room for it. Turn other skills off, or raise skills.limits.")
    wanted = own.tool or ("exec" if front.requires.bins or front.requires.any_bins else "")
    if wanted in tools.OPTIONAL and wanted not in optional:
        notes.append(
            f'It uses {wanted}, which the agent lacks. Add "{wanted}" to tools.enable, and allow it.'
        )
    if "exec" in optional:
        notes += [
            f"Commands do not inherit {name} from the gateway. Set {key_for(verdict.skill, name)}."
            for name in front.requires.env
            if name not in verdict.variables
        ]
    return notes
