"""A handle on one agent's jobs."""

from functools import partial

from actors.host.placement import Handle, portable
from actors.model.errors import NotFound
from actors.model.jobs import Job, JobRun
from actors.model.text import safe_text
from actors.model.validation import checked
from actors.store import jobs


class Schedule(Handle):
    """Made by `Host.schedule`. A method that changes it returns once that is committed; cancelling does not undo it."""

    async def add(self, job: Job) -> Job:
        """The job as stored, with its id. Raises `Refused` for one that could not run."""
        return await self._add(checked(job, Job, "Job"))

    @portable
    async def _add(self, job: Job) -> Job:
        return await self._agent.use_life(lambda life: life.scheduler.add(job))

    @portable
    async def jobs(self) -> list[Job]:
        """The next one due first."""
        return await self._agent.read(False, "jobs", jobs.listed)

    @portable
    async def run_now(self, job_id: str) -> JobRun:
        """Start a run outside the schedule."""
        return await self._agent.use_life(lambda life: life.scheduler.run_now(safe_text(job_id)))

    @portable
    async def runs(self, job_id: str, limit: int = 50) -> list[JobRun]:
        """Its latest slots, the newest first."""
        return await self._agent.read(
            False, "job runs", partial(jobs.runs, job_id=safe_text(job_id), limit=limit)
        )

    @portable
    async def remove(self, job_id: str) -> None:
        """Remove it and its record. A run that has started goes on."""
        if not await self._agent.use_store(
            False, lambda store: store.write(partial(jobs.remove, job_id=safe_text(job_id)))
        ):
            raise NotFound("There is no such job. List them to see their ids.")
