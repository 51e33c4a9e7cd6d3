"""A handle on one agent's jobs."""

from actors.agent.agent import Agent
from actors.host.placement import ask
from actors.model.agent_commands import (
    AddJob,
    ListJobRuns,
    ListJobs,
    ListRecentJobRuns,
    RemoveJob,
    RunJob,
    UpdateJob,
)
from actors.model.jobs import Job, JobRun
from actors.model.text import safe_text
from actors.model.validation import checked


class Schedule:
    """Made by `Host.schedule`. A method that changes it returns once that is committed; cancelling does not undo it.

    `once` is an idempotency key, such as a tool's `call_id`. A second call with it changes nothing, even if the job has
    run or been removed since.
    """

    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    async def add(self, job: Job, *, once: str = "", since: int | None = None) -> Job:
        """The job as stored, with its id. Raises `Refused` for one that could not run.

        A job with an `id` replaces the one that has it, so it may be added at each start. The record of its runs is
        kept, and so is its next slot unless the schedule has changed.

        `since` is when the job was asked for. If its `at` has passed only since then, it runs at once.
        """
        since = checked(since, int, "since") if since is not None else None
        return await ask(self._agent, AddJob(checked(job, Job, "Job"), safe_text(once), since))

    async def update(
        self, job: Job, *, once: str = "", since: int | None = None, expected: Job | None = None
    ) -> Job:
        """Like `add`, but raises `NotFound` if no job has this id any more.

        `expected` is the job as it was read. If someone has changed it since, this raises `Conflict`.
        """
        expected = checked(expected, Job, "expected") if expected is not None else None
        since = checked(since, int, "since") if since is not None else None
        return await ask(self._agent, UpdateJob(checked(job, Job, "Job"), safe_text(once), since, expected))

    async def jobs(self, author: str | None = None) -> list[Job]:
        """All jobs, or those of the person with this `Author.id` or one linked to it. The next one due is first."""
        return await ask(self._agent, ListJobs(author and safe_text(author)))

    async def run_now(self, job_id: str, *, once: str = "") -> JobRun:
        """Start a run outside the schedule. Raises `Refused` for a job with an author whose last run is open."""
        return await ask(self._agent, RunJob(safe_text(job_id), safe_text(once)))

    async def runs(self, job_id: str, limit: int = 50) -> list[JobRun]:
        """The job's latest slots, the newest first."""
        return await ask(self._agent, ListJobRuns(safe_text(job_id), limit))

    async def recent_runs(self, job_ids: list[str]) -> list[JobRun]:
        """The slots of each of these jobs since its last answered run, that one included. The newest is first."""
        return await ask(self._agent, ListRecentJobRuns([*map(safe_text, job_ids)]))

    async def remove(self, job_id: str) -> None:
        """Remove the job and its record. A run that has started goes on."""
        await ask(self._agent, RemoveJob(safe_text(job_id)))
