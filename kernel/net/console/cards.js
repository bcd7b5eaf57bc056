// The open asks on the screen. A card is not redrawn as events come, and never takes the focus.

import { approval, form, question } from "./asks.js";
import { arrange, button, el, when } from "./dom.js";
import { drafts } from "./drafts.js";
import { contents, fill } from "./form.js";
import { announce, attempt } from "./notices.js";
import { pause } from "./slips.js";
import { outline, visible } from "./values.js";

export const mayAnswer = ({ operator, roles }, { approver }) => operator || !approver || roles.includes(approver);

// After a deploy, an ask with a key of its own can return with other content.
const content = ({ prompt, schema, details, args, approver }) => JSON.stringify([prompt, schema, details ?? null, args ?? null, approver ?? null]);

export class Cards {
  node = el("div.cards");
  #client; #answer; #source;
  #cards = new Map();

  /** `answer(ask, value, options)` sends an answer. `source(ask)` may give a node that says where it is from. */
  constructor(client, answer, source = () => null) {
    [this.#client, this.#answer, this.#source] = [client, answer, source];
  }

  update(asks) {
    const before = [...this.#cards.values()];
    this.#cards = new Map(asks.map((ask) => [ask.id, this.#cardFor(ask)]));
    const now = [...this.#cards.values()];
    // Any change in the list moves the cards about, under a click that was meant for something else.
    if (now.length !== before.length || now.some((card, i) => card !== before[i])) for (const { node } of now) pause(node.lastChild);
    arrange(this.node, now.map(({ node }) => node));
  }

  #cardFor(ask) {
    const known = this.#cards.get(ask.id);
    // Each opening has a new schema, so most updates compare nothing.
    if (known && (known.schema === ask.schema || known.content === content(ask))) return Object.assign(known, { schema: ask.schema });
    return { node: this.#draw(ask), schema: ask.schema, content: content(ask) };
  }

  #draw(ask) {
    const title = ask.kind === "confirmation" ? "Approval needed" : "Question";
    const node = el("section.card", { ariaLabel: title });
    const footer = el("footer");
    const send = attempt("The answer was not taken", async ({ read, fields }) => {
      try {
        await this.#answer(ask, ...read());
        drafts.set(`ask ${ask.id}`, null);
      } catch (error) {
        if (!fields || !error.errors) throw error;
        fields.showErrors(error.errors);
      }
    });
    // A button that answers with `read()`: the value and the options. Enter in a field presses it by script, and is no slip.
    const choice = (classes, label, read, fields) =>
      button(classes, label, ({ detail, isTrusted }) => {
        if (detail < 2 && !(isTrusted && footer.ariaDisabled)) send({ currentTarget: node, read, fields });
      });
    const { body, controls } = (ask.kind === "confirmation" ? approval : form)(ask, choice, this.#client);
    const mine = mayAnswer(this.#client, ask);
    if (mine) footer.append(...controls);
    const role = ask.approver && el("strong", null, visible(ask.approver));
    const expiry = ask.expires_at == null ? "Does not expire" : `Expires ${when(ask.expires_at)}`;
    const rows = [
      el("header", null, el("h3", null, title), this.#source(ask), el("small", null, expiry)),
      el("p.prompt", { dir: "auto" }, question(ask)),
      ask.details != null && el("div", null, el("h4", null, "Details"), el("div.outline", null, outline(ask.details))),
      ...(mine || ask.kind === "confirmation" ? body : []),
      role && el("p.hint.approver", null, "Someone with the role ", role, mine ? " must answer, and you may." : " must answer."),
      footer,
    ];
    node.append(...rows.filter(Boolean));
    keepDraft(node, ask);
    announce(`${title}: ${question(ask)}`);
    return node;
  }
}

// What was typed, and which optional parts were open, outlast a reload and a visit to another session.
function keepDraft(node, ask) {
  const [name, toggles] = [`ask ${ask.id}`, [...node.querySelectorAll("[aria-expanded]")]];
  const draft = drafts.get(name);
  if (draft?.content === content(ask)) {
    fill(node, draft.values);
    toggles.forEach((toggle, i) => draft.open[i] && toggle.dispatchEvent(new Event("restore")));
  }
  const keep = () => drafts.set(name, { content: content(ask), values: contents(node), open: toggles.map((toggle) => toggle.ariaExpanded === "true") });
  node.addEventListener("input", keep);
  for (const toggle of toggles) toggle.addEventListener("click", keep);
}
