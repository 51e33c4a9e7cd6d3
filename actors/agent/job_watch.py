"""Alerts about jobs that fail. The Scheduler runs this.

A run of a job that has an alert is recorded as `watched`, in the transaction that also sets the agent's `alerts` timer.
That timer keeps firing while any run is watched. One transaction then clears the mark of a run that has ended, updates
its job's incident and puts the alert in the outbox. So a run is weighed once, and no session's commit does any of it.
"""

import apsw
from msgspec.structs import replace

from actors.core import job_alerts, job_runs
from actors.core.delivery import lane_of, reply_for
from actors.core.rules import Rules
from actors.model.addresses import Route
from actors.model.change import Committed
from actors.model.inputs import Inbound
from actors.model.jobs import Job, JobRun
from actors.model.outbox import OutboxRow, Send
from actors.model.timers import AGENT_KEY, Timer
from actors.store import jobs, outbox, rows, timers

TIMER = Timer(AGENT_KEY, "alerts", 0)
LOOK_EVERY_S = 2


def watch(db: apsw.Connection) -> list[Timer]:
    """Set the timer if a run is watched. Call it after recording runs."""
    if not jobs.has_watched(db):
        return []
    rows.write(db, timers.SET, [timers.packed(TIMER)])
    return [TIMER]


def has_work(db: apsw.Connection) -> bool:
    return bool(jobs.watched_ends(db)) or not jobs.has_watched(db)


def weigh_ended(rules: Rules, now: int, db: apsw.Connection) -> Committed:
    sends: list[OutboxRow] = []
    for run in jobs.watched_ends(db):
        jobs.unwatch(db, run.run_id)
        for job in jobs.listed(db, run.job_id):
            if (alert := job_alerts.alert_of(job, rules.spec.job_alert)) is None:
                continue
            incident, text = job_alerts.weigh(job, alert, run, now)
            if incident != job.incident:
                jobs.save(db, replace(job, incident=incident))
            if text:
                sends.append(_row_for(rules, job, run, alert.route, text, now))
    rows.write(db, outbox.INSERT, [rows.encode(row) for row in sends])
    if jobs.has_watched(db):
        return Committed(outbox=sends)
    rows.write(db, timers.CLEAR, [timers.packed(TIMER)])
    return Committed(outbox=sends, timers_cleared=[TIMER])


def _row_for(rules: Rules, job: Job, run: JobRun, route: Route | None, text: str, now: int) -> OutboxRow:
    """With no chat that may be written to, a session hears of it at its next turn."""
    agent, name = rules.spec.id, f"alert-{jobs.digest_of(run.run_id)}"
    key = run.key or job_runs.fresh_key(agent, job, str(run.slot))
    home = job.author.session.key if job.author and job.author.session else ""
    if route is not None and all(rules.may_send(one, route) for one in (key, home) if one):
        reply = reply_for(rules, route, text, key, now, verbatim=True)
        # With no parts its channel is not configured, and the Courier is to leave a dead letter.
        return OutboxRow(f"reply-{name}", lane_of(route), replace(reply, parts=reply.parts or (text,)))
    reader = home or job.session or rules.main_key
    return OutboxRow(
        name, f"{agent} {reader}", Send(Inbound.to(reader, text, id=name, agent=agent, kind="event"))
    )
