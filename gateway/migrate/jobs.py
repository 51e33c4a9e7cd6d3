"""Brings cron jobs, so that no slot runs in both programs."""

from contextlib import suppress
from dataclasses import replace as replace_fields
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

import actors
from gateway.config.agents import agent_specs
from gateway.config.problems import ConfigError, Findings
from gateway.config.settings import Settings
from gateway.config.source import member
from gateway.logs import log
from gateway.migrate.found import Notes
from gateway.migrate.importing import Import, scratch_folder
from gateway.migrate.installation import Records, read_records, their_config
from gateway.migrate.job_shapes import Conversion, NoCounterpart, Written, id_of, parsed
from gateway.migrate.ledger import Ledger, add_job_source, digest
from gateway.migrate.move import Move


def checklists(records: Records) -> dict[str, str]:
    """By agent, what its `HEARTBEAT.md` held before OpenClaw moved that into the database."""
    return {
        actors.slug(str(job.get("agentId") or "main")): records.checklists[str(job.get("id"))]
        for job in map(member, records.jobs)
        if member(job, "payload").get("kind") == "heartbeat" and str(job.get("id")) in records.checklists
    }


def bring_jobs(move: Move, records: Records, settings: Settings, done: Import) -> None:
    if not (records.jobs or move.ledger.brought("job")):
        return
    if not move.dry_run:
        add_job_source(move.state_dir, move.source)
    bringer = _Bringer(move, settings, done)
    for data in records.jobs:
        where = f"Job {actors.one_line(str(member(data).get('name') or id_of(data)), 120)}"
        try:
            bringer.bring(parsed(data), where)
        except NoCounterpart as reason:
            move.notes.no_counterpart(where, str(reason))
        except (msgspec.ValidationError, actors.Refused, UnicodeError) as error:
            move.notes.problem(
                where, f"It is not imported: {str(error).rstrip('.')}. Mend it, and import again."
            )
    move.ledger.save()
    _follow(done.loader, move.state_dir, move.ledger, records, move.notes)
    if bringer.sound:
        move.notes.works("Cron jobs", ", ".join(bringer.sound))


def catch_up(state_dir: Path, source: Path) -> None:
    """Pass over the slots that OpenClaw has run since the import. Takes the folder's lock, and adds no job."""
    notes = Notes()
    try:
        with actors.open_loader(state_dir) as loader, scratch_folder(state_dir, dry_run=False) as scratch:
            records = read_records(source, their_config(source), scratch, notes)
            _follow(loader, state_dir, Ledger(state_dir, source), records, notes)
    except (actors.TrioclawError, OSError) as error:  # It must not keep the gateway from starting.
        notes.problem(source, str(error))
    for note in notes:
        if note.kind == "problem":
            log.warning("An imported job may repeat a run of OpenClaw's. %s: %s", note.where, note.message)


class _Bringer:
    def __init__(self, move: Move, settings: Settings, done: Import) -> None:
        self._move, self._settings, self._done = move, settings, done
        self._specs: dict[str, actors.AgentSpec] = {}
        with suppress(ConfigError):
            quiet = replace_fields(settings, findings=Findings(settings.findings.file))
            self._specs = {spec.id: spec for spec in agent_specs(quiet)}
        self._ours: dict[str, dict[str, actors.Job]] = {}
        self._seen = set[str]()
        self.sound: list[str] = []
        """The names of the jobs that are here and need nothing."""

    def bring(self, written: Written, where: str) -> None:
        if written.kind == "heartbeat":
            return  # It only mirrors the config's `heartbeat`.
        agent, ledger, loader = written.agent(self._settings), self._move.ledger, self._done.loader
        if (name := f"{agent} {written.ours}") in self._seen:
            raise actors.Refused("Another job has its id")
        self._seen.add(name)
        conversion = Conversion(written, self._settings, self._specs.get(agent), self._done.last_chats)
        if agent not in self._ours:
            self._ours[agent] = {job.id: job for job in loader.jobs(agent)}
        job, steps, ours = conversion.job, conversion.steps, self._ours[agent].get(written.ours)
        if agent not in self._settings.agents:
            steps.append(f"Add agents.entries.{agent}, or it never runs.")
        verdict = ledger.judge("job", name, _digest(job), _digest(ours) if ours else None)
        if verdict == "take":
            after = written.owed_after(actors.system_clock())
            # The receipt outlasts the job, so one that has run here and is gone does not come back.
            if saved := loader.save_job(agent, job, after=after, once="" if ours else f"import {name}"):
                ledger.note("job", name, _digest(job), _digest(saved))
                ours = saved
        elif verdict == "conflict":
            steps = ["It differs from the job here, which is kept. Compare them with: trioclaw cron list"]
        elif verdict == "ours":
            steps = []
        if steps and ours:
            self._move.notes.step(where, " ".join(steps))
        elif ours:
            self.sound.append((ours.name or ours.id) + ("" if ours.next_at else " (off)"))


def _follow(loader: actors.Loader, state_dir: Path, ledger: Ledger, records: Records, notes: Notes) -> None:
    """Move each job past OpenClaw's last run.

    OpenClaw deletes a single reminder once it has run. Any other job that is gone stays here, since people remove
    their jobs there so that they do not run twice.
    """
    theirs, brought = {id_of(data): data for data in records.jobs}, ledger.brought("job")
    can_tell = records.is_whole and records.has_job_store
    for agent in actors.StoreView.agents_in(state_dir):
        for job in loader.jobs(agent):
            if job.next_at is None:
                continue
            if job.id in theirs:
                if job.next_at <= (until := _ran_until(theirs[job.id])):
                    loader.save_job(agent, job, after=until)
            elif can_tell and f"{agent} {job.id}" in brought:
                if job.at is not None and job.at <= actors.system_clock():
                    loader.remove_job(agent, job.id)
                else:
                    cure = (
                        f"It is gone from OpenClaw, and still runs here. To end it: trioclaw cron rm {job.id}"
                    )
                    notes.step(f"Job {job.name or job.id}", cure)


def _ran_until(data: Any) -> int:
    try:
        return parsed(data).ran_until
    except (msgspec.ValidationError, UnicodeError):
        return 0


def _digest(job: actors.Job) -> str:
    """Of what a person would edit. The rest moves with each run, here or there."""
    still = replace(job, created_at=0, updated_at=0, next_at=None, starts_at=None, incident=None)
    return digest({name: value for name, value in msgspec.to_builtins(still).items() if value})
