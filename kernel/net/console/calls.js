// A tool's or a sub-agent's call: one line, which opens to show the rest.

import { mayAnswer } from "./cards.js";
import { button, download, el, setText } from "./dom.js";
import { attempt } from "./notices.js";
import { bothEnds, briefly, outline, visible } from "./values.js";

const SHOWN_CHARACTERS = 200_000;

const STATES = {
  pending: "Pending",
  running: "Running",
  completed: "Done",
  failed: "Failed",
  denied: "Denied",
  skipped: "Never started",
  interrupted: "Outcome unknown",
};

const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
const region = (label, node) => [el("h4", null, label), Object.assign(node, { tabIndex: 0, ariaLabel: label, role: "region" })];
const outlined = (label, value) => region(label, el("div.outline", null, outline(value)));

export function callView(call, views) {
  const agent = call.kind === "agent";
  const [gist, state, cause] = [el("span.gist"), el("span.state"), el("span.cause", { dir: "auto" })];
  const name = el("span.name", null, agent && el("small", null, "Sub-agent "), visible(call.name));
  const node = el("details.call", { open: agent && call.status !== "completed" }, el("summary", null, name, gist, state, cause));
  let body, args, brief, reason;
  // Of a long reason the log has only the first few words, which seldom hold the cause.
  const explain = async (wanted) => {
    setText(cause, wanted === null ? "" : bothEnds(asText(wanted)));
    if (wanted === null || call.size === null) return;
    const whole = await views.session.result(call.id).catch(() => wanted);
    if (wanted === reason) setText(cause, bothEnds(asText(whole)));
  };
  const update = () => {
    const ask = [...views.transcript.asks.values()].find(({ call_id }) => call_id === call.id);
    node.dataset.status = ask ? "asking" : call.status;
    setText(state, ask ? `Waiting for ${mayAnswer(views.client, ask) ? "you" : visible(ask.approver)}` : (STATES[call.status] ?? call.status));
    if (args !== call.args) [args, brief] = [call.args, briefly(agent ? call.args.input : call.args)];
    setText(gist, call.progress ?? brief);
    const now = ["failed", "interrupted"].includes(call.status) ? call.result : null;
    if (now !== reason) explain((reason = now));
    if (node.open) (body ??= callBody(call, views, node))();
  };
  node.ontoggle = update;
  return { node, update };
}

/** Drawn only once its call is opened. Returns what updates it. */
function callBody(call, views, parent) {
  const agent = call.kind === "agent";
  const [args, outcome, parts] = [el("div"), el("div"), views.parts(call)];
  parent.append(el("div.body", null, args, parts.node, outcome));
  const drawn = {};
  return () => {
    parts.update();
    if (drawn.args !== call.args) {
      args.replaceChildren(...(agent ? region("Task", el("pre", null, call.args.input)) : outlined("Arguments", call.args)));
      if (call.proposed_args !== null) args.append(...outlined("Before they were corrected", call.proposed_args));
    }
    if (drawn.status !== call.status || drawn.result !== call.result) {
      // A sub-agent's result is most often the text that is already shown.
      const shown = call.result !== null && !(agent && call.status === "completed" && call.text && typeof call.result === "string");
      outcome.replaceChildren(...(shown ? resultOf(call, views.session) : []));
    }
    Object.assign(drawn, { args: call.args, status: call.status, result: call.result });
  };
}

function resultOf(call, session) {
  const [heading, pre] = region(call.status === "completed" ? "Result" : "Reason", el("pre", null, asText(call.result)));
  if (call.size === null) return [heading, pre];
  const load = attempt("Could not load the result", async () => {
    const text = asText(await session.result(call.id));
    pre.textContent = text.slice(0, SHOWN_CHARACTERS);
    if (document.activeElement === more) pre.focus({ preventScroll: true });
    if (text.length <= SHOWN_CHARACTERS) return more.remove();
    const label = `This is the start. Download all ${text.length.toLocaleString()} characters`;
    more.replaceWith(button("link", label, () => download("result.txt", text)));
  });
  const more = button("link", `Show the whole result (${call.size.toLocaleString()} bytes)`, load);
  return [heading, pre, more];
}
