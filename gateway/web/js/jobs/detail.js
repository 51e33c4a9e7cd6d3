// One job, with its runs.

import { GatewayError } from "../core/connection.js";
import { chatUrl } from "../core/place.js";
import { call, may } from "../core/store.js";
import { dateAndTime } from "../ui/dates.js";
import { Header } from "../ui/header.js";
import { html, useState } from "../ui/html.js";
import { LoadStatus, useLoad } from "../ui/load.js";
import { loadPage, PagesLine } from "../ui/pager.js";
import { JobActions, RemoveJob } from "./actions.js";
import { EditJob } from "./editor.js";
import { destinationText, nameOf, nextText, scheduleText } from "./job.js";
import { Runs } from "./runs.js";

/** @import { Page } from "../ui/pager.js" */
/** @import { Asked } from "./actions.js" */
/** @import { Job } from "./job.js" */
/** @import { Run } from "./runs.js" */

const PAGE_SIZE = 25;
const POLL_MS = 2000;

/**
 * @param {{agentId: string, id: string}} which
 * @param {number} offset
 * @returns {Promise<{job: Job, runs: Page & {entries: Run[]}} | {job: null}>}
 */
async function loadJob(which, offset) {
  const runsPage = { ...which, limit: PAGE_SIZE, offset };
  try {
    const [job, runs] = await Promise.all([call("cron.get", which), loadPage("cron.runs", runsPage)]);
    return { job, runs };
  } catch (error) {
    if (error instanceof GatewayError && error.details?.code === "CRON_JOB_NOT_FOUND") return { job: null };
    throw error;
  }
}

/** @param {Job} job */
function sessionOf({ agentId, sessionTarget }) {
  if (sessionTarget === "isolated") return "A fresh session";
  if (sessionTarget === "main") return "Home";
  const key = sessionTarget.slice("session:".length);
  return html`<a href=${chatUrl(agentId, key)}>${key}</a>`;
}

/** @param {{job: Job}} props */
function Properties({ job }) {
  const { payload, state } = job;
  const properties = {
    Message: payload.message,
    Description: job.description,
    Schedule: scheduleText(job.schedule),
    "Next run": state.nextRunAtMs === null ? nextText(state) : dateAndTime(state.nextRunAtMs),
    "Replies to": destinationText(job.delivery),
    "Runs in": sessionOf(job),
    Agent: job.agentId,
    Model: payload.model,
    Thinking: payload.thinking,
    "Time limit": payload.timeoutSeconds && `${payload.timeoutSeconds} s`,
    "Set by": job.author,
    Afterwards: job.deleteAfterRun && "It is removed, unless its last run fails",
  };
  const given = Object.entries(properties).filter(([, value]) => value);
  return html`<dl class="card properties">
    ${given.map(([name, value]) => html`<div key=${name}><dt>${name}</dt><dd>${value}</dd></div>`)}
  </dl>`;
}

/** @param {{agentId: string, id: string}} props */
export function JobDetail({ agentId, id }) {
  const [offset, setOffset] = useState(0);
  const [asked, setAsked] = useState(/** @type {Asked | null} */ (null));
  const found = useLoad(() => loadJob({ agentId, id }, offset), [offset], {
    everyMs: POLL_MS,
    events: ["sessions.changed"],
    when: ({ sessionKey = "" }) => sessionKey.includes(`:cron:${id}:`),
    keep: true,
  });
  const { value, reload } = found;
  const close = () => setAsked(null);
  const leave = () => location.replace("#/jobs");

  return html`<${Header} title=${value?.job ? nameOf(value.job) : "Job"} />
    <div class="scroll"><div class="page">
      <div class="toolbar">
        <a href="#/jobs">All jobs</a>
        ${value?.job && may("admin") && html`<div class="controls push">
          <${JobActions} job=${value.job} reload=${reload} onAsk=${setAsked} />
        </div>`}
      </div>
      <${LoadStatus} of=${found} />
      ${value?.job === null && html`<p class="notice" role="status">There is no such job. It may have been removed.</p>`}
      ${value?.job && html`
        <${Properties} job=${value.job} />
        <h2 class="heading">Runs</h2>
        <${PagesLine} page=${value.runs} onOffset=${setOffset} />
        <${Runs} key=${value.runs.offset} runs=${value.runs.entries} agentId=${agentId} reload=${reload} />`}
    </div></div>
    ${asked?.kind === "edit" && html`<${EditJob} job=${asked.job} onSaved=${reload} onClose=${close} />`}
    ${asked?.kind === "remove" && html`<${RemoveJob} job=${asked.job} onRemoved=${leave} onClose=${close} />`}`;
}
