// The inbox: every open ask that this person may answer, in any session, oldest first.

import { Cards } from "./cards.js";
import { byId, el, setText } from "./dom.js";
import { Listing } from "./listing.js";
import { linkTo } from "./sessions.js";
import { keepingFocus } from "./slips.js";

export class Inbox {
  count = ""; // As it is shown: "", "3" or "50+".
  #client; #listing;
  #cards = null;
  #asks = null;

  constructor(client, onChange) {
    this.#client = client;
    this.#listing = new Listing(client, {
      always: true, // The count in a hidden tab's title is how a person learns of an ask.
      fetch: (page) => client.asks({ ...page, answerable: true }),
      fail: (error) => setText(byId("no-asks"), `Cannot list what is waiting: ${error.message}`),
      show: (asks, more) => {
        [this.#asks, this.count] = [asks, asks.length ? `${asks.length}${more ? "+" : ""}` : ""];
        byId("more-asks").hidden = !more;
        for (const badge of document.querySelectorAll(".count")) setText(badge, this.count);
        this.#draw();
        onChange();
      },
    });
    byId("more-asks").onclick = () => this.#listing.more();
  }

  get open() {
    return this.#cards !== null;
  }

  set open(open) {
    if (open === this.open) return;
    this.#cards = open ? new Cards(this.#client, (...answer) => this.#answer(...answer), (ask) => this.#source(ask)) : null;
    byId("asks").replaceChildren(this.#cards?.node ?? "");
    byId("inbox").hidden = !open;
    byId("to-inbox").ariaCurrent = open ? "page" : null;
    this.#draw();
    this.#listing.restart();
  }

  refresh() {
    this.#listing.refresh();
  }

  #draw() {
    if (!this.#asks) return;
    keepingFocus(() => this.#cards?.update(this.#asks));
    setText(byId("no-asks"), this.#asks.length ? "" : "Nothing is waiting for you.");
  }

  async #answer({ session, id }, value, options) {
    try {
      await this.#client.call("answer", { session, ask_id: id, value, ...options });
    } finally {
      this.refresh();
    }
  }

  #source({ session, title, owner }) {
    const whose = owner && owner !== this.#client.principal ? `${owner} · ` : "";
    return el("a", { href: linkTo(session), dir: "auto" }, whose, title?.trim() || session);
  }
}
