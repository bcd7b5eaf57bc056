// One session on the screen: its turns, cards and queue, drawn at most once a frame.

import { Cards } from "./cards.js";
import { arrange, button, byId, cached, el, setText } from "./dom.js";
import { announce, attempt } from "./notices.js";
import { ENDINGS, Views } from "./turns.js";

export class Conversation {
  #scroller; #onChange; #watch; #views; #cards;
  #turns = el("div.turns");
  #earlier = button("plain.earlier", "Show earlier turns", attempt("Could not load them", () => this.#watch.earlier()));
  #placed = new WeakMap(); // The status that each turn had when it was last put in its place.
  #queued = new WeakMap();
  #changed = new Set();
  #frame = null;
  #oldest;

  constructor(session, scroller, onChange, onError) {
    [this.session, this.#scroller, this.#onChange] = [session, scroller, onChange];
    this.#watch = session.watch((_, changed) => this.#note(changed), { onError });
    this.transcript = this.#watch.transcript;
    this.#views = new Views(session, this.transcript);
    this.#cards = new Cards(session);
    this.#earlier.hidden = true;
    byId("conversation").replaceChildren(this.#earlier, this.#turns, this.#cards.node);
  }

  close() {
    this.#watch.close();
    cancelAnimationFrame(this.#frame);
    byId("conversation").replaceChildren();
    byId("queue").replaceChildren();
  }

  #note(changed) {
    for (const item of changed) this.#changed.add(item);
    this.#onChange();
    this.#frame ??= requestAnimationFrame(() => {
      this.#frame = null;
      const [focused, anchor] = [document.activeElement, this.#turns.firstElementChild];
      const grewAbove = anchor && this.#oldest !== this.transcript.turns[0];
      const [draw, firstCard] = [() => this.#draw(), () => this.#cards.node.firstElementChild];
      const asked = firstCard();
      this.#scroller.around(grewAbove ? () => this.#scroller.holding(anchor, draw) : draw);
      if (firstCard() && firstCard() !== asked) this.#scroller.reveal(this.#cards.node);
      // The focus must not fall to the page, nor pass to another card. A touch screen would raise its keyboard.
      if (!focused.checkVisibility()) {
        const typing = focused !== this.#earlier && matchMedia("(pointer: fine)").matches;
        byId(typing ? "message" : "transcript").focus({ preventScroll: true });
      }
    });
  }

  #draw() {
    const { turns, current } = this.transcript;
    let moved = false;
    for (const item of this.#changed) {
      this.#views.update(item);
      if (item.type || this.#placed.get(item) === item.status) continue;
      if (this.#placed.has(item) && item.ended_at !== null) announce(ENDINGS[item.status] || `Reply: ${item.text}`);
      this.#placed.set(item, item.status);
      moved = true;
    }
    this.#changed.clear();
    if (moved) {
      // In the order that they ran, since one that interrupts passes the queue.
      const ended = turns.filter((turn) => turn.ended_at !== null).sort((a, b) => a.ended_at - b.ended_at);
      arrange(this.#turns, [...ended, ...(current ? [current] : [])].map((turn) => this.#views.node(turn)));
    }
    const waiting = [...(current?.unread ?? []), ...turns.filter((turn) => turn.status === "queued")];
    arrange(byId("queue"), waiting.map((item) => cached(this.#queued, item, () => this.#waiting(item))));
    this.#cards.update(this.transcript);
    this.#earlier.hidden = !this.#watch.more;
    this.#oldest = turns[0];
    setText(byId("jump"), this.transcript.asks.size ? "↓ Waiting for you" : "↓ Latest");
  }

  #waiting(item) {
    if (item.type === "steer") return waitingRow("Steering", item.text);
    const remove = attempt("Could not remove it", (event) => event.detail < 2 && this.session.cancel(item.id));
    return waitingRow("Queued", item.input, button("quiet", "Remove", remove));
  }
}

export function waitingRow(label, text, action) {
  return el("li", null, el("small", null, label), el("span", null, text.slice(0, 300)), action);
}
