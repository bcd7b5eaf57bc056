// The list of sessions. The protocol has no feed of it, so it is read again every few seconds.

import { arrange, byId, cached, el, setText, when } from "./dom.js";
import { attempt } from "./notices.js";

const PAGE = 50;
const REFRESH_MS = 3000;

export const linkTo = (name) => `#${new URLSearchParams({ session: name })}`;

export class SessionList {
  #client;
  #rows = new Map();
  #pages = 1;
  #reads = 0;
  #chosen = null;

  constructor(client) {
    this.#client = client;
    setInterval(() => document.hidden || this.refresh(), REFRESH_MS);
    byId("more-sessions").onclick = attempt("Could not list the sessions", () => this.#read(++this.#pages));
  }

  choose(name) {
    this.#chosen = name;
    for (const [other, { link }] of this.#rows) link.ariaCurrent = other === name ? "page" : null;
  }

  refresh() {
    if (this.#client.state !== "connected") return;
    this.#read(this.#pages).catch((error) => setText(byId("no-sessions"), `Cannot list sessions: ${error.message}`));
  }

  async #read(pages) {
    const [read, infos] = [++this.#reads, []];
    let page;
    do {
      page = await this.#client.sessions({ after: infos.at(-1)?.cursor, limit: PAGE });
      infos.push(...page);
    } while (page.length === PAGE && --pages);
    if (read !== this.#reads) return;
    const { principal } = this.#client;
    this.#rows = new Map(infos.map((info) => [info.name, cached(this.#rows, info.name, row).update(info, principal)]));
    const focused = document.activeElement;
    arrange(byId("sessions"), [...this.#rows.values()].map(({ node }) => node));
    if (focused !== document.activeElement) focused.focus({ preventScroll: true });
    this.choose(this.#chosen);
    byId("more-sessions").hidden = page.length < PAGE;
    setText(byId("no-sessions"), infos.length ? "" : "No sessions yet");
  }
}

function row(name) {
  const [title, time, busy] = [el("span"), el("span"), el("span.busy", null, "Active")];
  const link = el("a", { href: linkTo(name), title: name }, title, el("small", null, time, busy));
  return {
    node: el("li", null, link),
    link,
    update(info, principal) {
      setText(title, info.title?.trim() || name);
      setText(time, [when(info.active_at), info.owner !== principal && info.owner].filter(Boolean).join(" · "));
      busy.hidden = !info.busy;
      return this;
    },
  };
}
