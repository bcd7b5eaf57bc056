// A paged list that is read again every few seconds, since the protocol has no feed of it.

const PAGE = 50;
const REFRESH_MS = 3000;

export class Listing {
  #client; #fetch; #show; #fail;
  #pages = 1;
  #reading = false;
  #stale = false;

  /** `fetch({after, limit})` gives a page, and `show(items, more)` draws them all. A hidden tab reads if `always`. */
  constructor(client, { fetch, show, fail, always = false }) {
    [this.#client, this.#fetch, this.#show, this.#fail] = [client, fetch, show, fail];
    const poll = () => (document.hidden && !always) || this.#reading || this.refresh();
    setInterval(poll, REFRESH_MS);
    document.addEventListener("visibilitychange", poll);
  }

  more() {
    this.#pages++;
    this.refresh();
  }

  restart() {
    this.#pages = 1;
    this.refresh();
  }

  /** One read at a time. If asked during one, it reads again after it. */
  async refresh() {
    this.#stale = true;
    if (this.#reading) return;
    this.#reading = true;
    while (this.#stale && this.#client.state === "connected") {
      this.#stale = false;
      await this.#read().catch(this.#fail);
    }
    this.#reading = false;
  }

  async #read() {
    const items = [];
    let [page, pages] = [null, this.#pages];
    do {
      page = await this.#fetch({ after: items.at(-1)?.cursor, limit: PAGE });
      items.push(...page);
    } while (page.length === PAGE && --pages);
    this.#show(items, page.length === PAGE);
  }
}
