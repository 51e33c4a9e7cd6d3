import { html } from "./html.js";

/** @type {Record<string, string>} */
const PATHS = {
  archive: "M3 5h18v4H3zM5 9v10h14V9M10 13h4",
  channels: "M12 12h.01M8 8a6 6 0 0 0 0 8M16 8a6 6 0 0 1 0 8M5 5a10 10 0 0 0 0 14M19 5a10 10 0 0 1 0 14",
  clip: "M19 11l-7 7a4.5 4.5 0 0 1-6.5-6.5l7-7a3 3 0 0 1 4.5 4.5l-7 7a1.5 1.5 0 0 1-2-2l6-6",
  close: "M6 6l12 12M18 6L6 18",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  edit: "M4 20l1-4L16 5l3 3L8 19zM14 7l3 3",
  file: "M6 3h8l4 4v14H6zM14 3v4h4",
  fork: "M7 4v16M17 4v4a4 4 0 0 1-4 4H7",
  image: "M4 5h16v14H4zM4 16l5-5 4 4 3-3 4 4M15 9h.01",
  inbox: "M4 13l2-8h12l2 8v6H4zM4 13h5l1 2h4l1-2h5",
  jobs: "M12 4a8 8 0 1 0 0 16 8 8 0 0 0 0-16zM12 8v4l3 2",
  menu: "M4 6h16M4 12h16M4 18h16",
  out: "M10 5H5v14h5M15 8l4 4-4 4M19 12H9",
  pin: "M9 4h6l-1 6 4 4H6l4-4zM12 14v7",
  plus: "M12 5v14M5 12h14",
  runtime: "M3 12h4l3-7 4 14 3-7h4",
  send: "M12 19V5M6 11l6-6 6 6",
  sessions: "M4 5h16v11H9l-5 4z",
  theme: "M20 14A8 8 0 0 1 10 4a8 8 0 1 0 10 10z",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13M10 11v5M14 11v5",
  thinking: "M9 16c0-2-3-3-3-7a6 6 0 0 1 12 0c0 4-3 5-3 7zM10 20h4",
  usage: "M6 19v-6M12 19V5M18 19V9",
};

/** @param {{name: string}} props */
export function Icon({ name }) {
  return html`<svg class="icon" viewBox="0 0 24 24" aria-hidden="true"><path d=${PATHS[name]} /></svg>`;
}

/**
 * For what stays in the page. A button that asks something of the gateway is an `Action`.
 * @param {{icon: string, label: string}} props
 */
export function IconButton({ icon, label, ...more }) {
  return html`<button type="button" class="plain" aria-label=${label} title=${label} ...${more}>
    <${Icon} name=${icon} />
  </button>`;
}
