"""From `SKILL.md` folders and the config to the skills that each agent is offered. All of it waits for the disk."""
