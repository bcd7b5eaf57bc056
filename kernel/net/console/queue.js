// The rows above the message box: what waits to be read or run, and the tools that are always allowed.

import { arrange, button, byId, cached, el, when } from "./dom.js";
import { attempt } from "./notices.js";
import { pause } from "./slips.js";
import { visible } from "./values.js";

export function waitingRow(label, text, action) {
  return el("li", null, el("small", null, label), el("span", { dir: "auto" }, text.slice(0, 300)), action);
}

export class Queue {
  #session;
  #rows = new WeakMap();
  #tools = new Map();

  constructor(session) {
    this.#session = session;
  }

  update({ turns, current, allowed }) {
    const waiting = [...(current?.unread ?? []), ...turns.filter((turn) => turn.status === "queued")];
    place(byId("queue"), waiting.map((item) => cached(this.#rows, item, () => this.#message(item))));
    place(byId("allowed"), allowed.map((tool) => cached(this.#tools, tool, () => this.#tool(tool))));
  }

  close() {
    for (const id of ["queue", "allowed"]) byId(id).replaceChildren();
  }

  #message(item) {
    if (item.type === "steer") return waitingRow("Steering", item.text);
    const remove = attempt("Could not remove it", () => this.#session.cancel(item.id));
    return waitingRow(item.due === null ? "Queued" : `Scheduled for ${when(item.due)}`, item.input, button("quiet", "Remove", remove));
  }

  #tool(tool) {
    const revoke = attempt("Could not revoke it", () => this.#session.revoke(tool));
    return waitingRow("Always allowed", visible(tool), button("quiet", "Revoke", revoke));
  }
}

// When a row goes, another slides under the pointer.
function place(list, rows) {
  const fewer = rows.length < list.children.length;
  arrange(list, rows);
  if (fewer) list.querySelectorAll("button").forEach(pause);
}
