"""The message that a job's run begins with, and what its end leaves in its author's conversation."""

from msgspec.structs import replace

from actors.core.cron import LATE_AFTER_MS
from actors.core.delivery import whole_reply
from actors.core.turn.shown import SILENCE
from actors.model.addresses import Address
from actors.model.dates import MINUTE_MS
from actors.model.inputs import Authority, Inbound, Input, Outcome, Scheduled
from actors.model.jobs import Job
from actors.model.session import SessionRow
from actors.model.text import cut_middle, one_line

POST_MAX_CHARS = 100_000


def fresh_key(agent: str, job: Job, name: str) -> str:
    return f"agent:{agent}:cron:{job.id}:run:{name}"


def message_of(job: Job, key: str, name: str, late_ms: int = 0) -> Inbound:
    """What starts the run `name` in the session `key`."""
    authority = job.authority or Authority("owner")
    inbound = Inbound.to(
        key,
        job.message,
        id=f"cron:{job.id}:{name}",
        kind="system",
        route=job.route,
        notify=job.notify,
        authority=authority,
        context=job.context,
        model=job.model,
        thinking=job.thinking,
        timeout_s=job.timeout_s,
    )
    if not (job.author or job.session or job.show_in):
        return inbound
    if job.author is not None:
        authority = replace(authority, author=replace(job.author, depth=job.author.depth + 1))
    label = f'The job {job.id} ("{job.name}")' if job.name else f"The job {job.id}"
    about = f"{label} has run. It said: {one_line(job.message, 500)}"
    return replace(
        inbound,
        text=_with_instructions(job, label, late_ms),
        authority=authority,
        scheduled=Scheduled(about, job.show_in, job.message if is_reminder(job) else ""),
    )


def _with_instructions(job: Job, label: str, late_ms: int) -> str:
    """Given only "Remind me to call Bob", a model would schedule that again."""
    who = f", which {job.author.id} set," if job.author else ""
    late = f", {late_ms // MINUTE_MS} min late" if late_ms > LATE_AFTER_MS else ""
    if not (job.route or job.show_in):
        reply = "Your reply is sent to no chat."
    elif job.author and job.route not in (None, job.author.chat):
        reply = "Your reply is sent to another chat that they named, so write it for the readers there."
    elif is_reminder(job):
        reply = "Your reply is sent to them, so if it is a reminder, just give it."
    else:
        reply = "Your reply is sent to them."
    return (
        f"{label}{who} is due now{late}. Carry it out, and do not schedule it again. {reply}\n\n{job.message}"
    )


def is_reminder(job: Job) -> bool:
    """Whether its text must reach its reader, whatever the model does. A task's text is for its author's eyes only."""
    if job.author is None or any(token in job.message for token in SILENCE):
        return False
    if job.event:
        return bool(job.route or job.show_in)
    return job.at is not None and bool(job.show_in)


def reaches_others(job: Job) -> bool:
    """Whether it replies to another chat, or runs in another session, than where its author wrote."""
    if job.author is None:
        return False
    own_key = job.author.session.key if job.author.session else ""
    return job.route not in (None, job.author.chat) or job.session not in ("", own_key)


def in_place_of_reply(scheduled: Scheduled, outcome: Outcome) -> str:
    """The reminder as it was written, if its run has ended without a word of it."""
    if not scheduled.reminder or (outcome.status == "answered" and whole_reply(outcome)):
        return ""
    text = scheduled.reminder
    if not text.casefold().startswith("remind"):
        text = f"Reminder: {text}"
    return f"{text}\n\n{outcome.error}" if outcome.status == "failed" else text


def post_of(to: Address, scheduled: Scheduled, run_id: str, text: str) -> Inbound:
    return Inbound(
        text=cut_middle(text, POST_MAX_CHARS),
        id=f"post:{run_id}",
        session=to.key,
        agent=to.agent,
        kind="post",
        scheduled=Scheduled(scheduled.about),
    )


def job_of(input: Input, row: SessionRow | None) -> Scheduled | None:
    """A job's own session may answer later too, after a subagent's report or a detached call."""
    if input.kind in ("report", "call") and row is not None:
        return row.scheduled
    return None if input.kind == "post" else input.scheduled
