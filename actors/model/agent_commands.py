"""The commands that an agent answers by itself, without waking a session. Their wire format is as in `commands`."""

from actors.model.addresses import Route
from actors.model.attachments import Attachment
from actors.model.backlog import Backlog
from actors.model.cleanup import Cleanup
from actors.model.commands import Command
from actors.model.erasure import Erasure, Holdings, Subject, Traces
from actors.model.inputs import Outcome
from actors.model.jobs import Job, JobRun
from actors.model.listing import PAGE_MAX_BYTES, History, Hit, SessionFilter
from actors.model.outbox import Delivery
from actors.model.session import SessionRow
from actors.model.spending import UsageReport
from actors.model.transcript import Generation
from actors.model.waits import Wait, WaitKind


class GetRow(Command[SessionRow | None], frozen=True, tag="SessionHandle.row"):
    pass


class GetHistory(Command[History], frozen=True, tag="SessionHandle.history"):
    limit: int = 200
    offset: int = 0
    session_id: str | None = None
    max_bytes: int = PAGE_MAX_BYTES
    before: int | None = None
    side_notes: bool = False


class GetAttachment(Command[Attachment], frozen=True, tag="SessionHandle.attachment"):
    """Part of the file `index` of the entry `seq`."""

    seq: int
    index: int
    session_id: str | None
    offset: int
    max_bytes: int


class ListGenerations(Command[list[Generation]], frozen=True, tag="SessionHandle.generations"):
    pass


class FindAttached(Command[str | None], frozen=True, tag="AgentHandle.attached_session"):
    """Find the key of the subagent that this thread is attached to."""

    route: Route


class FindRun(Command[Outcome], frozen=True, tag="AgentHandle.find_run"):
    run_id: str
    incognito: bool


class ListSessions(Command[tuple[list[SessionRow], int]], frozen=True, tag="AgentHandle.page"):
    """The answer is a page and the total. The page may be empty if no session is newer than `newer_than`."""

    wanted: SessionFilter
    limit: int
    offset: int
    newer_than: int


class Search(Command[list[Hit]], frozen=True, tag="AgentHandle.search"):
    query: str
    keys: list[str] | None
    limit: int
    before: int | None = None


class ListDeliveries(Command[list[Delivery]], frozen=True, tag="AgentHandle.deliveries"):
    limit: int
    offset: int = 0


class GetBacklog(Command[Backlog], frozen=True, tag="backlog"):
    pass


class RetryDelivery(Command[int], frozen=True, tag="AgentHandle.retry_delivery"):
    """Try one dead letter again, or all of them. The answer is how many."""

    delivery_id: str | None


class DismissDelivery(Command[int], frozen=True, tag="dismiss_delivery"):
    """Delete one dead letter, or all of them. The answer is how many."""

    delivery_id: str | None


class CleanUp(Command[Cleanup], frozen=True, tag="AgentHandle.cleanup"):
    dry_run: bool
    enforce: bool
    fix_dm_scope: bool
    only: list[tuple[str, str, str]] | None = None


class AddJob(Command[Job], frozen=True, tag="Schedule.add"):
    job: Job
    once: str = ""
    since: int | None = None


class UpdateJob(Command[Job], frozen=True, tag="Schedule.update"):
    job: Job
    once: str = ""
    since: int | None = None
    expected: Job | None = None


class ListJobs(Command[list[Job]], frozen=True, tag="Schedule.jobs"):
    author: str | None = None


class RunJob(Command[JobRun], frozen=True, tag="Schedule.run_now"):
    job_id: str
    once: str = ""


class ListJobRuns(Command[list[JobRun]], frozen=True, tag="Schedule.runs"):
    job_id: str
    limit: int = 50


class ListRecentJobRuns(Command[list[JobRun]], frozen=True, tag="Schedule.recent_runs"):
    job_ids: list[str]


class RemoveJob(Command[None], frozen=True, tag="Schedule.remove"):
    job_id: str


class ListWaits(Command[list[Wait]], frozen=True, tag="waits"):
    """The open waits, the oldest first: those of the session that the command is about, or with none the agent's."""

    kind: WaitKind | None = None
    id: str | None = None
    limit: int = 100
    offset: int = 0
    incognito: bool = False


class CountWaits(Command[dict[WaitKind, int]], frozen=True, tag="wait_counts"):
    incognito: bool = False


class GetUsage(Command[UsageReport], frozen=True, tag="usage"):
    """What the session that the command is about has spent, or with none the agent. Days count from 1970."""

    first_day: int
    last_day: int
    sessions: int = 0
    incognito: bool = False
    """Whether the agent's rows are to hold its incognito calls too."""


class FindTraces(Command[Traces], frozen=True, tag="erase.find"):
    subject: Subject


class RemoveLeftovers(Command[None], frozen=True, tag="erase.leftovers"):
    """Remove the subject's outcomes, notices, outbox rows and records."""

    subject: Subject


class RemoveHoldings(Command[None], frozen=True, tag="erase.remove"):
    held: Holdings


class FinishErasure(Command[Erasure], frozen=True, tag="erase.finish"):
    """Rewrite the store and its log without what was deleted. The answer says only what remains."""

    subject: Subject


AgentCommand = (
    GetRow
    | GetAttachment
    | ListWaits
    | CountWaits
    | GetUsage
    | GetBacklog
    | GetHistory
    | ListGenerations
    | FindAttached
    | FindRun
    | ListSessions
    | Search
    | ListDeliveries
    | RetryDelivery
    | DismissDelivery
    | CleanUp
    | AddJob
    | UpdateJob
    | ListJobs
    | RunJob
    | ListJobRuns
    | ListRecentJobRuns
    | RemoveJob
    | FindTraces
    | RemoveLeftovers
    | RemoveHoldings
    | FinishErasure
)
