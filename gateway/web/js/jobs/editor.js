// The dialogs that add and edit a job.

import { newId } from "../core/ids.js";
import { call, sessionDefaults } from "../core/store.js";
import { Dialog } from "../ui/dialog.js";
import { html, useRef, useState } from "../ui/html.js";
import { toast } from "../ui/toast.js";
import { AgentField, MoreFields, ReplyFields, ScheduleFields, TaskFields } from "./fields.js";
import { changedParts, emptyForm, fieldsOf, formOf } from "./form.js";
import { idOf, nameOf, nextText } from "./job.js";

/** @import { Bind } from "./fields.js" */
/** @import { Form } from "./form.js" */
/** @import { Job } from "./job.js" */

/** @param {Form} first */
function useForm(first) {
  const [form, setForm] = useState(first);
  /** @type {Bind} */
  const bind = (name) => ({
    value: form[name],
    onInput({ currentTarget: { value } }) {
      setForm((old) => ({ ...old, [name]: value }));
    },
  });
  return { form, bind };
}

/** @param {{form: Form, bind: Bind, children?: unknown}} props */
function Fields({ children, ...props }) {
  return html`<div class="job-form">
    ${children}
    <${TaskFields} ...${props} />
    <${ScheduleFields} ...${props} />
    <${ReplyFields} ...${props} />
    <${MoreFields} ...${props} />
  </div>`;
}

/** @param {{onSaved: () => unknown, onClose: () => void}} props */
export function AddJob({ onSaved, onClose }) {
  const { form, bind } = useForm(emptyForm(sessionDefaults().defaultAgentId));
  const [declarationKey] = useState(newId); // If the answer is lost, a second try makes no second job.

  async function add() {
    /** @type {Job} */
    const job = await call("cron.add", { ...fieldsOf(form), agentId: form.agentId, declarationKey, strict: true });
    toast(`Added ${nameOf(job)}. ${nextText(job.state)}.`);
    await onSaved();
  }
  return html`<${Dialog} title="New job" action="Add" onSubmit=${add} onClose=${onClose}>
    <${Fields} form=${form} bind=${bind}><${AgentField} bind=${bind} /><//>
  <//>`;
}

/**
 * Only what was changed here is sent. So what the form does not show stays, and so does another person's edit.
 * @param {{job: Job, onSaved: () => unknown, onClose: () => void}} props
 */
export function EditJob({ job, onSaved, onClose }) {
  const { form, bind } = useForm(formOf(job));
  const known = useRef(formOf(job));

  async function save() {
    const mine = changedParts(formOf(job), form);
    /** @type {Job} */
    const current = await call("cron.get", idOf(job));
    const theirs = changedParts(known.current, formOf(current));
    const clashes = changedParts(formOf(current), form).filter((name) => mine.includes(name) && theirs.includes(name));
    known.current = formOf(current);
    if (clashes.length) {
      throw new Error(`Someone else has changed the job's ${clashes.join(" and ")}. Save again to replace that.`);
    }
    const patch = fieldsOf(form, mine);
    await call("cron.update", { ...idOf(job), patch, expectedConfigRevision: current.configRevision });
    await onSaved();
  }
  return html`<${Dialog} title="Edit ${nameOf(job)}" onSubmit=${save} onClose=${onClose}>
    <${Fields} form=${form} bind=${bind} />
  <//>`;
}
