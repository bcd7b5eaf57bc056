// Drawing turns. Each turn and part has one view, made once and then updated in place.

import { question } from "./cards.js";
import { arrange, button, cached, el, exact, sentence, setText, visible, when } from "./dom.js";
import { attempt } from "./notices.js";

// Long lists and long texts are cut into blocks, so that the browser lays out only the last one again.
const BLOCK_PARTS = 100;
const BLOCK_CHARACTERS = 4000;
const SHOWN_CHARACTERS = 200_000;

const CALL_STATES = {
  pending: "Pending",
  asking: "Waiting for you",
  running: "Running",
  completed: "Done",
  failed: "Failed",
  denied: "Denied",
  skipped: "Never started",
  interrupted: "Outcome unknown",
};
export const ENDINGS = { completed: "", cancelled: "Stopped", failed: "Failed", interrupted: "Interrupted" };

export class Views {
  #views = new WeakMap();

  constructor(session, transcript) {
    Object.assign(this, { session, transcript });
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
}

function turnView(turn, views) {
  const parts = partsView(turn, views);
  const [state, facts] = [el("span.state"), el("span.facts")];
  const images = el("div.images");
  const showImages = attempt("Could not load the images", async () => {
    const loaded = await views.session.call("images", { turn_id: turn.id });
    const draw = ({ media_type, data }) => el("img", { src: `data:${media_type};base64,${data}`, alt: "Attached image" });
    images.replaceChildren(...loaded.map(draw));
  });
  if (turn.image_count) images.append(button("link", `Show images (${turn.image_count})`, showImages));
  const input = el("div.bubble", { title: [turn.principal, when(turn.accepted_at)].filter(Boolean).join(", ") });
  input.append(el("span.unseen", null, "Message: "), turn.input, images);
  const node = el("article.turn", null, input, parts.node, el("footer", null, state, facts));
  const update = () => {
    parts.update();
    node.dataset.status = turn.status;
    setText(state, turnState(turn, views.transcript));
    setText(facts, turn.ended_at === null ? "" : [when(turn.ended_at), tokens(turn.usage)].filter(Boolean).join(" · "));
  };
  return { node, update };
}

function turnState(turn, transcript) {
  if (turn.status === "cancelled" && !turn.attempts) return "Removed from the queue";
  if (turn.ended_at !== null) return [ENDINGS[turn.status], turn.error].filter(Boolean).join(": ");
  if (transcript.asks.size) return "";
  return turn.retries.length ? `Retrying: ${turn.retries.at(-1).reason}` : "Working";
}

function tokens(usage) {
  if (!usage || (usage.input_tokens ?? usage.output_tokens) === null) return "";
  const count = (number) => number?.toLocaleString() ?? "?";
  return `${usage.complete ? "" : "at least "}${count(usage.input_tokens)} tokens in, ${count(usage.output_tokens)} out`;
}

function partsView(speaker, views) {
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
      arrange((blocks[i] ??= el("div.block")), inside.map((part) => views.node(part)));
    }
    arrange(node, blocks);
    [drawn, count] = [parts, parts.length];
  };
  return { node, update };
}

function textView(part) {
  const node = el("div.text");
  let [drawn, tail] = ["", null];
  const update = () => {
    const text = part.text.replace(/^\n+/, "").trimEnd();
    if (!text.startsWith(drawn)) {
      node.replaceChildren();
      [drawn, tail] = ["", null];
    }
    for (let at = drawn.length; at < text.length; ) {
      tail ??= node.appendChild(el("div", { dir: "auto" })).appendChild(new Text());
      const end = text.indexOf("\n", at + Math.max(0, BLOCK_CHARACTERS - tail.length)) + 1;
      tail.appendData(text.slice(at, end || text.length));
      at = end || text.length;
      if (end) tail = null;
    }
    drawn = text;
  };
  return { node, update };
}

function reasoningView(part) {
  const text = textView(part);
  const update = () => node.open && text.update();
  const node = el("details.reasoning", { ontoggle: update }, el("summary", null, "Reasoning"), text.node);
  return { node, update };
}

function callView(call, views) {
  const agent = call.kind === "agent";
  const [gist, state] = [el("span.gist"), el("span.state")];
  const name = el("span.name", null, agent && el("small", null, "Sub-agent "), visible(call.name));
  const node = el("details.call", { open: agent && call.status !== "completed" }, el("summary", null, name, gist, state));
  let body, args, brief;
  const update = () => {
    const asking = [...views.transcript.asks.values()].some((ask) => ask.call_id === call.id);
    node.dataset.status = asking ? "asking" : call.status;
    setText(state, CALL_STATES[node.dataset.status]);
    if (args !== call.args) [args, brief] = [call.args, briefly(agent ? call.args.input : call.args)];
    const reason = ["failed", "interrupted"].includes(call.status) && call.result && briefly(call.result);
    setText(gist, call.progress ?? (reason || brief));
    if (node.open) (body ??= callBody(call, views, node))();
  };
  node.ontoggle = update;
  return { node, update };
}

function briefly(value) {
  if (value === null || typeof value === "string") return visible(value?.slice(0, 200) ?? "");
  const pair = ([key, inner]) => `${key}: ${JSON.stringify(inner)}`;
  const record = Object.getPrototypeOf(value) === Object.prototype;
  return briefly(record ? Object.entries(value).map(pair).join(", ") : JSON.stringify(value));
}

/** Drawn only once its call is opened. Returns what updates it. */
function callBody(call, views, parent) {
  const agent = call.kind === "agent";
  const [args, outcome, parts] = [el("div"), el("div"), partsView(call, views)];
  parent.append(el("div.body", null, args, parts.node, outcome));
  const drawn = {};
  return () => {
    parts.update();
    if (drawn.args !== call.args) {
      args.replaceChildren(...(agent ? labelled("Task", call.args.input) : labelled("Arguments", exact(call.args))));
    }
    if (drawn.status !== call.status || drawn.result !== call.result) {
      // A sub-agent's result is the text that is already shown.
      const shown = call.result !== null && !(agent && call.status === "completed");
      outcome.replaceChildren(...(shown ? resultOf(call, views.session) : []));
    }
    Object.assign(drawn, { args: call.args, status: call.status, result: call.result });
  };
}

const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
const labelled = (label, text) => [el("h4", null, label), el("pre", { tabIndex: 0, ariaLabel: label, role: "region" }, text)];

function resultOf(call, session) {
  const [heading, pre] = labelled(call.status === "completed" ? "Result" : "Reason", asText(call.result));
  if (call.size === null) return [heading, pre];
  const load = attempt("Could not load the result", async () => {
    const text = asText(await session.result(call.id));
    pre.textContent = text.slice(0, SHOWN_CHARACTERS);
    if (document.activeElement === more) pre.focus({ preventScroll: true });
    if (text.length <= SHOWN_CHARACTERS) return more.remove();
    const download = () => {
      const href = URL.createObjectURL(new Blob([text], { type: "text/plain" }));
      el("a", { href, download: "result.txt" }).click();
      URL.revokeObjectURL(href);
    };
    more.replaceWith(button("link", `This is the start. Download all ${text.length.toLocaleString()} characters`, download));
  });
  const more = button("link", `Show the whole result (${call.size.toLocaleString()} bytes)`, load);
  return [heading, pre, more];
}

function askView(ask) {
  const outcome = sentence(ask.outcome) + (ask.principal ? ` by ${ask.principal}` : "");
  const answer = ask.outcome === "answered" && el("code", null, exact(ask.value, 0));
  return { node: el("p.settled", null, el("strong", null, outcome), " ", question(ask), " ", answer) };
}

function restartView({ cause, attempt }) {
  const text = `The server ${cause === "crash" ? "crashed" : "restarted"} during attempt ${attempt}`;
  return { node: el("p.restart", { role: "note" }, text) };
}

const PARTS = {
  text: textView,
  reasoning: reasoningView,
  call: callView,
  ask: askView,
  restart: restartView,
  steer: ({ text }) => ({ node: el("div.bubble", null, el("span.unseen", null, "Message: "), text) }),
};
