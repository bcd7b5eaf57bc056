// Drawing turns. Each turn and part has one view, made once and then updated in place.

import { settled } from "./asks.js";
import { attachmentsView } from "./attachments.js";
import { callView } from "./calls.js";
import { arrange, cached, copyButton, el, setText, when } from "./dom.js";
import { Markdown } from "./markdown.js";
import { revising } from "./revise.js";
import { outline, prose, visible } from "./values.js";

// A long list is cut into blocks, so that the browser lays out only the last one again.
const BLOCK_PARTS = 100;

export const ENDINGS = { completed: "", cancelled: "Stopped", failed: "Failed", interrupted: "Interrupted" };

export class Views {
  #views = new WeakMap();

  constructor(session, transcript, client, composer) {
    Object.assign(this, { session, transcript, client, composer });
  }

  node(item) {
    return cached(this.#views, item, () => {
      const view = (item.type ? PARTS[item.type] : turnView)(item, this);
      view.update?.();
      return view;
    }).node;
  }

  update(item) {
    this.#views.get(item)?.update?.();
  }

  /** The view of all that a turn or a sub-agent said and did. */
  parts(speaker) {
    const node = el("div.parts");
    let [drawn, count] = [null, 0];
    const update = () => {
      const { parts } = speaker;
      // The fold adds to a list in place, and makes a new one when it takes anything out.
      const first = parts === drawn ? count : 0;
      if (parts === drawn && first === parts.length) return;
      const blocks = [...node.children].slice(0, Math.ceil(parts.length / BLOCK_PARTS));
      for (let i = Math.floor(first / BLOCK_PARTS); i * BLOCK_PARTS < parts.length; i++) {
        const inside = parts.slice(i * BLOCK_PARTS, (i + 1) * BLOCK_PARTS);
        arrange((blocks[i] ??= el("div.block")), inside.map((part) => this.node(part)));
      }
      arrange(node, blocks);
      [drawn, count] = [parts, parts.length];
    };
    return { node, update };
  }
}

const bubble = (text) => el("div.bubble", null, el("span.unseen", null, "Message: "), el("div", { dir: "auto" }, text));

function turnView(turn, views) {
  const parts = views.parts(turn);
  const [state, facts, output] = [el("span.state"), el("span.facts"), el("div.output")];
  const input = Object.assign(bubble(turn.input), { title: [turn.principal, when(turn.accepted_at)].filter(Boolean).join(", ") });
  input.append(attachmentsView(turn, views.session));
  const footer = el("footer", null, state, facts);
  const node = el("article.turn", null, input, parts.node, output, footer);
  let finished = false;
  const update = () => {
    parts.update();
    node.dataset.status = turn.status;
    node.toggleAttribute("data-asleep", turn.waits.length > 0);
    setText(state, turnState(turn, views.transcript));
    setText(facts, [turn.ended_at !== null && when(turn.ended_at), tokens(turn.usage)].filter(Boolean).join(" · "));
    if (finished || turn.ended_at === null || !turn.attempts) return;
    finished = true;
    if (turn.output !== null && turn.output !== turn.text) {
      output.append(el("h4", null, "Output"), el("div.outline", null, outline(turn.output)));
    }
    footer.append(el("span.actions", null, turn.text && copyButton(() => turn.text), ...revising(turn, views)));
  };
  return { node, update };
}

function turnState(turn, transcript) {
  if (turn.status === "cancelled" && !turn.attempts) return "Removed from the queue";
  if (turn.ended_at !== null) return [ENDINGS[turn.status] ?? turn.status, turn.error].filter(Boolean).join(": ");
  if (transcript.asks.size) return "";
  if (turn.retries.length) return `Retrying: ${turn.retries.at(-1).reason}`;
  const waiting = ({ name, until }) =>
    (name === null ? "Sleeping" : `Waiting for the signal “${visible(name)}”`) + (until === null ? "" : ` until ${when(until)}`);
  return turn.waits.map(waiting).join(". ") || "Working";
}

function tokens(usage) {
  if (!usage || (usage.input_tokens ?? usage.output_tokens) === null) return "";
  const count = (number) => number?.toLocaleString() ?? "?";
  const cached = usage.cached_tokens ? ` (${count(usage.cached_tokens)} cached)` : "";
  return `${usage.complete ? "" : "at least "}${count(usage.input_tokens)} tokens in${cached}, ${count(usage.output_tokens)} out`;
}

// While a replay says it again, the reader keeps the words that were there.
function textView(part) {
  const markdown = new Markdown();
  return { node: markdown.node, update: () => markdown.show(part.expected ?? part.text) };
}

function reasoningView(part) {
  const text = textView(part);
  const update = () => node.open && text.update();
  const node = el("details.reasoning", { ontoggle: update }, el("summary", null, "Reasoning"), text.node);
  return { node, update };
}

function restartView({ cause, attempt }) {
  const text = `The server ${cause === "crash" ? "crashed" : "restarted"} during attempt ${attempt}`;
  return { node: el("p.restart", { role: "note" }, text) };
}

const PARTS = {
  text: textView,
  reasoning: reasoningView,
  call: callView,
  restart: restartView,
  ask: (ask) => ({ node: settled(ask) }),
  notice: ({ text }) => ({ node: el("p.notice", { role: "note", dir: "auto" }, prose(text)) }),
  steer: ({ text }) => ({ node: bubble(text) }),
};
