// What an admin can do to a job, in the list and on its own page.

import { call } from "../core/store.js";
import { Action } from "../ui/action.js";
import { Dialog } from "../ui/dialog.js";
import { html } from "../ui/html.js";
import { toast } from "../ui/toast.js";
import { idOf, nameOf } from "./job.js";

/** @import { Job } from "./job.js" */

/** @typedef {{kind: "add"} | {kind: "edit" | "remove", job: Job}} Asked The dialog that is open. */

/** @param {Job} job */
function hasSlotsLeft({ state, schedule }) {
  if (!state.paused) return state.nextRunAtMs !== null;
  return !schedule.at || Date.parse(schedule.at) > Date.now();
}

/** @param {{job: Job, gone?: boolean, reload: () => Promise<void>, onAsk: (asked: Asked) => void}} props */
export function JobActions({ job, gone = false, reload, onAsk }) {
  const name = nameOf(job);
  const { paused = false, runningAtMs } = job.state;
  const mustWait = Boolean(job.author && runningAtMs); // A person's job has one run at a time.

  async function run() {
    await call("cron.run", idOf(job));
    toast(`Started ${name}.`);
    await reload();
  }
  async function switchPause() {
    await call("cron.update", { ...idOf(job), patch: { enabled: paused } });
    await reload();
  }
  const verb = paused ? "Resume" : "Pause";
  return html`
    <${Action} label="Run now: ${name}" disabled=${gone || mustWait} act=${run}>Run now<//>
    <${Action} class="pause" label="${verb} ${name}" disabled=${gone || !hasSlotsLeft(job)} act=${switchPause}>
      ${verb}
    <//>
    <${Action} icon="edit" label="Edit ${name}" disabled=${gone} act=${() => onAsk({ kind: "edit", job })} />
    <${Action} icon="trash" label="Remove ${name}" disabled=${gone} act=${() => onAsk({ kind: "remove", job })} />`;
}

/** @param {{job: Job, onRemoved: () => unknown, onClose: () => void}} props */
export function RemoveJob({ job, onRemoved, onClose }) {
  async function remove() {
    await call("cron.remove", idOf(job));
    toast(`Removed ${nameOf(job)}.`);
    await onRemoved();
  }
  return html`<${Dialog} title="Remove ${nameOf(job)}?" action="Remove" danger onSubmit=${remove} onClose=${onClose}>
    <p>The job and the record of its runs go for good. A run that has begun goes on.</p>
  <//>`;
}
