// All jobs, by name.

import { useAgents } from "../core/agents.js";
import { may } from "../core/store.js";
import { Action } from "../ui/action.js";
import { Header } from "../ui/header.js";
import { html, useState } from "../ui/html.js";
import { Listed } from "../ui/listing.js";
import { LoadStatus, useLoad } from "../ui/load.js";
import { loadPage, PagesLine } from "../ui/pager.js";
import { useStill } from "../ui/still.js";
import { JobActions, RemoveJob } from "./actions.js";
import { AddJob, EditJob } from "./editor.js";
import { jobUrl, lastText, nameOf, nextText, problemOf, scheduleText, toneOf } from "./job.js";

/** @import { EventOn } from "../ui/html.js" */
/** @import { Page } from "../ui/pager.js" */
/** @import { Asked } from "./actions.js" */
/** @import { Job } from "./job.js" */

const PAGE_SIZE = 50;
const POLL_MS = 3000;

/** @type {Record<string, object>} */
const FILTERS = {
  All: {},
  Active: { enabled: "enabled" },
  "Paused or finished": { enabled: "disabled" },
  "Last run failed": { lastRunStatus: "error" },
};

/**
 * @param {{query: string, filter: string, offset: number}} wanted
 * @returns {Promise<Page & {jobs: Job[], view: string}>} `view` tells the answers to different questions apart.
 */
async function loadJobs({ query, filter, offset }) {
  const params = { enabled: "all", ...FILTERS[filter], query, sortBy: "name", limit: PAGE_SIZE, offset };
  return { ...(await loadPage("cron.list", params)), view: JSON.stringify(params) };
}

/**
 * Always one line, so that a failure does not push the next job's buttons away from the pointer.
 * @param {{state: Job["state"]}} props
 */
function LastRun({ state }) {
  const problem = problemOf(state);
  const text = [lastText(state), problem].filter(Boolean).join(" · ");
  return html`<small class="clip ${problem ? "bad" : ""}" title=${problem || null}>${text}</small>`;
}

/** @param {{jobs: Job[], reload: () => Promise<void>, onAsk: (asked: Asked) => void}} props */
function Rows({ jobs, reload, onAsk }) {
  const { rows, props } = useStill(jobs, jobUrl);
  const hasSeveralAgents = useAgents().length > 1;
  const items = rows.map(({ key, row: job, gone }) => {
    const title = html`<a href=${jobUrl(job)}>${nameOf(job)}</a>`;
    const facts = [
      scheduleText(job.schedule),
      nextText(job.state),
      hasSeveralAgents && `Agent ${job.agentId}`,
      job.author && `Set by ${job.author}`,
    ];
    const note = html`<${LastRun} state=${job.state} />`;
    return html`<${Listed} key=${key} title=${title} tone=${toneOf(job.state)} facts=${facts} note=${note} gone=${gone}>
      ${may("admin") && html`<${JobActions} job=${job} gone=${gone} reload=${reload} onAsk=${onAsk} />`}
    <//>`;
  });
  return html`<ul class="listing" aria-label="Jobs" ...${props}>${items}</ul>`;
}

/** @param {{isFiltered: boolean}} props */
function NoJobs({ isFiltered }) {
  if (isFiltered) return html`<p class="notice" role="status">No job matches.</p>`;
  return html`<div class="empty"><h2>No jobs yet</h2>A job sends the agent a message on a schedule.</div>`;
}

export function JobList() {
  const [wanted, setWanted] = useState({ query: "", filter: "All", offset: 0 });
  const [asked, setAsked] = useState(/** @type {Asked | null} */ (null));
  const found = useLoad(() => loadJobs(wanted), [wanted], { everyMs: POLL_MS, keep: true });
  const { value: page, reload } = found;

  /** @param {"query" | "filter"} name */
  const narrowBy = (name) => (/** @type {EventOn} */ event) => {
    setWanted({ ...wanted, [name]: event.currentTarget.value, offset: 0 });
  };
  /** @param {number} offset */
  const goTo = (offset) => setWanted({ ...wanted, offset });
  const close = () => setAsked(null);

  return html`<${Header} title="Jobs">
      ${may("admin") && html`<${Action} class="primary" act=${() => setAsked({ kind: "add" })}>New job<//>`}
    <//>
    <div class="scroll"><div class="page">
      <div class="toolbar">
        <input type="search" aria-label="Search jobs" placeholder="Search by name" value=${wanted.query}
          onInput=${narrowBy("query")} />
        <select aria-label="Show" value=${wanted.filter} onChange=${narrowBy("filter")}>
          ${Object.keys(FILTERS).map((name) => html`<option>${name}</option>`)}
        </select>
      </div>
      <${LoadStatus} of=${found} />
      ${page && html`<${PagesLine} page=${page} onOffset=${goTo} />`}
      ${page && html`<${Rows} key=${page.view} jobs=${page.jobs} reload=${reload} onAsk=${setAsked} />`}
      ${page?.total === 0 && html`<${NoJobs} isFiltered=${wanted.query !== "" || wanted.filter !== "All"} />`}
    </div></div>
    ${asked?.kind === "add" && html`<${AddJob} onSaved=${reload} onClose=${close} />`}
    ${asked?.kind === "edit" && html`<${EditJob} job=${asked.job} onSaved=${reload} onClose=${close} />`}
    ${asked?.kind === "remove" && html`<${RemoveJob} job=${asked.job} onRemoved=${reload} onClose=${close} />`}`;
}
