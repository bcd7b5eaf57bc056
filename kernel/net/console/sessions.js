// The list of sessions, and searching it.

import { arrange, byId, cached, el, setText, when } from "./dom.js";
import { Listing } from "./listing.js";

export const STATUS = { running: "Running", waiting: "Waiting", sleeping: "Sleeping", retrying: "Retrying" };

export const linkTo = (name) => `#${new URLSearchParams({ session: name })}`;

export class SessionList {
  #client; #listing;
  #rows = new Map();
  #chosen = null;

  constructor(client) {
    this.#client = client;
    this.#listing = new Listing(client, {
      fetch: (page) => client.sessions({ ...page, search: byId("search").value.trim().toWellFormed() || undefined }),
      show: (infos, more) => this.#show(infos, more),
      fail: (error) => setText(byId("no-sessions"), `Cannot list sessions: ${error.message}`),
    });
    byId("more-sessions").onclick = () => this.#listing.more();
    byId("search").oninput = () => this.#listing.restart();
  }

  choose(name) {
    this.#chosen = name;
    for (const [other, { link }] of this.#rows) link.ariaCurrent = other === name ? "page" : null;
  }

  refresh() {
    this.#listing.refresh();
  }

  #show(infos, more) {
    this.#rows = new Map(infos.map((info) => [info.name, cached(this.#rows, info.name, row).update(info, this.#client)]));
    const focused = document.activeElement;
    arrange(byId("sessions"), [...this.#rows.values()].map(({ node }) => node));
    if (focused !== document.activeElement) focused.focus({ preventScroll: true });
    this.choose(this.#chosen);
    byId("more-sessions").hidden = !more;
    setText(byId("no-sessions"), infos.length ? "" : byId("search").value.trim() ? "No session matches" : "No sessions yet");
  }
}

function row(name) {
  const [title, facts, status] = [el("span", { dir: "auto" }), el("span"), el("span.status")];
  const link = el("a", { href: linkTo(name), title: name }, title, el("small", null, facts, status));
  return {
    node: el("li", null, link),
    link,
    update(info, { principal, agents }) {
      setText(title, info.title?.trim() || name);
      setText(facts, [when(info.active_at), agents.length > 1 && info.agent, info.owner !== principal && info.owner].filter(Boolean).join(" · "));
      setText(status, STATUS[info.status] ?? "");
      status.dataset.status = info.status ?? "idle";
      return this;
    },
  };
}
