// Open asks: approval cards and forms. A card is not redrawn as events come, and never takes the focus.

import { arrange, button, el, exact, visible, when } from "./dom.js";
import { Form } from "./form.js";
import { announce, attempt } from "./notices.js";

// A new card may land under a click or a tap that was meant for something else.
const ARMING_MS = 500;

export class Cards {
  node = el("div.cards");
  #session;
  #cards = new Map();

  constructor(session) {
    this.#session = session;
  }

  update(transcript) {
    for (const ask of transcript.asks.values()) {
      if (!this.#cards.get(ask)?.stillTrue()) this.#cards.set(ask, card(ask, this.#session));
    }
    const shown = [];
    for (const [ask, card] of this.#cards) {
      // An ask that a restart released can still be answered, and its form is kept for when it returns.
      const paused = ask.resumable && transcript.current?.id === ask.turn_id;
      card.passedOver = paused && (card.passedOver || transcript.asks.size > 0);
      if (ask.outcome && !paused) this.#cards.delete(ask);
      else if (!card.passedOver) shown.push(card);
    }
    // Any change in the list moves the cards about.
    const same = shown.length === this.node.children.length && shown.every(({ node }) => node.isConnected);
    if (!same) for (const { arm } of shown) arm();
    arrange(this.node, shown.map(({ node }) => node));
  }
}

/** The prompt, less the arguments if it only repeats those that the card shows. */
export function question({ prompt, call }) {
  const short = call && prompt.replace(`Run ${call.name} with ${JSON.stringify(call.args)}?`, () => `Run ${call.name}?`);
  return visible(short ?? prompt);
}

function card(ask, session) {
  const approval = ask.kind === "confirmation";
  const title = approval ? "Approval needed" : "Question";
  const form = approval ? null : new Form(ask.schema);
  const node = el("section.card", { ariaLabel: title });
  let arming;

  const answer = attempt("The answer was not taken", async ({ read }) => {
    try {
      await session.answer(ask.id, read());
    } catch (error) {
      if (!form || !error.errors) throw error;
      form.showErrors(error.errors);
    }
  });
  const choice = (classes, label, read) =>
    button(classes, label, (event) => {
      if (event.detail < 2 && !yes.ariaDisabled) answer({ currentTarget: node, read });
    });
  const [no, yes] = approval
    ? [choice("plain", "Deny", () => false), choice("primary", "Approve", () => true)]
    : [choice("plain", "Decline", () => null), choice("primary", "Submit", form.read)];
  form?.node.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.target.matches("select")) return;
    if (event.target.rows > 1 && !event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    yes.click();
  });

  const shown = (label, value) => el("div", null, el("h4", null, label), el("pre.exact", null, exact(value)));
  node.append(
    el("header", null, el("h3", null, title), el("small", null, `Expires ${when(ask.expires_at)}`)),
    el("p.prompt", null, question(ask)),
    approval && ask.call?.args != null ? shown(`Arguments of ${visible(ask.call.name)}`, ask.call.args) : "",
    ask.details === null ? "" : shown("Details", ask.details),
    form?.node ?? "",
    el("footer", null, yes, no),
  );
  announce(`${title}: ${question(ask)}`);

  const arm = () => {
    yes.ariaDisabled = no.ariaDisabled = "true";
    clearTimeout(arming);
    arming = setTimeout(() => (yes.ariaDisabled = no.ariaDisabled = null), ARMING_MS);
  };
  // After a deploy, an ask with a key of its own can return with other content. Each opening has a new schema.
  const content = () => JSON.stringify([ask.prompt, ask.schema, ask.details, ask.call]);
  const drawn = content();
  let checked = ask.schema;
  const stillTrue = () => {
    if (checked === ask.schema) return true;
    checked = ask.schema;
    return content() === drawn;
  };
  return { node, arm, stillTrue, passedOver: false };
}
