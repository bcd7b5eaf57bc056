// One session's turns, cards and queue on the screen, drawn at most once a frame.

import { Cards, mayAnswer } from "./cards.js";
import { arrange, button, byId, el, setText } from "./dom.js";
import { announce, attempt } from "./notices.js";
import { Queue } from "./queue.js";
import { keepingFocus } from "./slips.js";
import { ENDINGS, Views } from "./turns.js";

export class Conversation {
  #client; #scroller; #onChange; #watch; #views; #cards; #queue;
  #turns = el("div.turns");
  #earlier = button("plain.earlier", "Show earlier turns", attempt("Could not load them", () => this.#loadEarlier()));
  #placed = new WeakMap(); // The status that each turn had when it was last put in its place.
  #listed = null; // The fold makes a new list when it takes turns out.
  #changed = new Set();
  #frame = null;
  #oldest;

  constructor(session, { client, scroller, composer }, onChange, onError) {
    [this.session, this.#client, this.#scroller, this.#onChange] = [session, client, scroller, onChange];
    this.#watch = session.watch((_, changed) => this.#note(changed), { onError });
    this.transcript = this.#watch.transcript;
    this.#views = new Views(session, this.transcript, client, composer);
    this.#cards = new Cards(client, (ask, value, options) => session.answer(ask.id, value, options));
    this.#queue = new Queue(session);
    this.#earlier.hidden = true;
    byId("conversation").replaceChildren(this.#earlier, this.#turns, this.#cards.node);
  }

  /** Whether an open ask is this person's to answer. */
  get needsMe() {
    return [...this.transcript.asks.values()].some((ask) => mayAnswer(this.#client, ask));
  }

  close() {
    this.#watch.close();
    cancelAnimationFrame(this.#frame);
    keepingFocus(() => {
      byId("conversation").replaceChildren();
      this.#queue.close();
    });
  }

  async #loadEarlier() {
    await this.#watch.earlier();
    if (!this.#watch.more && document.activeElement === this.#earlier) byId("transcript").focus({ preventScroll: true });
  }

  #note(changed) {
    for (const item of changed) this.#changed.add(item);
    this.#onChange();
    this.#frame ??= requestAnimationFrame(() => {
      this.#frame = null;
      const anchor = this.#turns.firstElementChild;
      const grewAbove = anchor && this.transcript.turns.indexOf(this.#oldest) > 0;
      const [draw, firstCard] = [() => this.#draw(), () => this.#cards.node.firstElementChild];
      const asked = firstCard();
      keepingFocus(() => this.#scroller.around(grewAbove ? () => this.#scroller.holding(anchor, draw) : draw));
      if (firstCard() && firstCard() !== asked) this.#scroller.reveal(this.#cards.node);
    });
  }

  #draw() {
    const { turns, asks, status } = this.transcript;
    let moved = turns !== this.#listed;
    for (const item of this.#changed) {
      this.#views.update(item);
      if (item.type || this.#placed.get(item) === item.status) continue;
      if (this.#placed.has(item) && item.ended_at !== null) announce(ENDINGS[item.status] || `Reply: ${item.text}`);
      this.#placed.set(item, item.status);
      moved = true;
    }
    this.#changed.clear();
    if (moved) arrange(this.#turns, inOrder(turns).map((turn) => this.#views.node(turn)));
    this.#turns.dataset.session = status;
    this.#queue.update(this.transcript);
    this.#cards.update([...asks.values()]);
    this.#earlier.hidden = !this.#watch.more;
    [this.#listed, this.#oldest] = [turns, turns[0]];
    setText(byId("jump"), this.needsMe ? "↓ Waiting for you" : "↓ Latest");
  }
}

// In the order that they ran, since one that interrupts passes the queue. One that never ran follows the one sent before it.
function inOrder(turns) {
  let place = 0;
  const placed = turns
    .filter((turn) => turn.status !== "queued")
    .sort((a, b) => a.seq - b.seq)
    .map((turn) => [(place = turn.attempts ? turn.position : place), turn]);
  return placed.sort(([a], [b]) => a - b).map(([, turn]) => turn);
}
