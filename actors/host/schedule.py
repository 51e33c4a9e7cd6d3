"""A handle on one agent's jobs."""

from actors.agent.agent import Agent
from actors.host.placement import ask
from actors.model.agent_commands import AddJob, ListJobRuns, ListJobs, RemoveJob, RunJob
from actors.model.jobs import Job, JobRun
from actors.model.text import safe_text
from actors.model.validation import checked


class Schedule:
    """Made by `Host.schedule`. A method that changes it returns once that is committed; cancelling does not undo it."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    async def add(self, job: Job) -> Job:
        """The job as stored, with its id. Raises `Refused` for one that could not run.

        A job with an `id` replaces the one that has it, so it may be added at each start. The record of its runs is
        kept, and so is its next slot unless the schedule has changed.
        """
        return await ask(self._agent, AddJob(checked(job, Job, "Job")))

    async def jobs(self) -> list[Job]:
        """All jobs, the next one due first."""
        return await ask(self._agent, ListJobs())

    async def run_now(self, job_id: str) -> JobRun:
        """Start a run outside the schedule."""
        return await ask(self._agent, RunJob(safe_text(job_id)))

    async def runs(self, job_id: str, limit: int = 50) -> list[JobRun]:
        """The job's latest slots, the newest first."""
        return await ask(self._agent, ListJobRuns(safe_text(job_id), limit))

    async def remove(self, job_id: str) -> None:
        """Remove the job and its record. A run that has started goes on."""
        await ask(self._agent, RemoveJob(safe_text(job_id)))
