// What an ask says, what a person can do about it, and the line that it leaves once it is settled.

import { button, el, nextId, sentence } from "./dom.js";
import { contents, Form } from "./form.js";
import { onEnter } from "./slips.js";
import { briefly, exact, outline, prose, visible } from "./values.js";

const WARNINGS = {
  call: "",
  repeat: " The same call was made before, and was cut off or rewound. It may already have taken effect.",
  divergence: " Before a restart this turn ran the calls under Details, and it has now taken another path. This may repeat them.",
};

/** The prompt. That of a call's approval would only repeat the arguments, which are shown apart. */
export function question({ prompt, purpose, tool, call }) {
  if (purpose in WARNINGS) return `Run ${visible(tool)}?${WARNINGS[purpose]}`;
  return prose(call ? prompt.replace(`Run ${call.name} with ${JSON.stringify(call.args)}?`, () => `Run ${call.name}?`) : prompt);
}

const callOf = (ask) => (ask.purpose || ask.args != null ? { name: ask.tool ?? "the call", args: ask.args } : ask.call);

// Here and in `form`, `choice(classes, label, read, fields)` makes a button that answers.
export function approval(ask, choice, { operator, roles }) {
  const call = callOf(ask);
  const trusted = ask.purpose && (operator || roles.includes(ask.approver));
  const shown = call?.args != null && reviewed(call);

  const fields = trusted && ask.args_schema?.properties && ask.args != null ? new Form(ask.args_schema, ask.args) : null;
  const typed = () => JSON.stringify(contents(fields.node));
  const proposed = fields && typed();
  const corrected = () => (fields && !fields.node.hidden && typed() !== proposed ? fields.read() : undefined);
  const yes = choice("primary", "Approve", () => [true, { args: corrected() }], fields);

  const reason = el("textarea", { id: nextId(), rows: 1, dir: "auto" });
  const why = el("div.field", null, el("label", { htmlFor: reason.id }, "Reason for denying", el("small", null, " The agent is told")), reason);
  const no = choice("plain", "Deny", () => [false, { reason: (!why.hidden && reason.value.trim()) || undefined }]);
  onEnter(reason, () => no.click());

  const always = trusted && ask.purpose === "call" && choice("quiet", "Always allow", () => [true, { always: true }]);
  if (always) always.title = `Approve, and do not ask about ${visible(ask.tool)} again in this session`;
  const correct = fields && toggle("Correct", fields.node, (open) => {
    for (const node of [shown, always]) if (node) node.hidden = open;
    yes.textContent = open ? "Approve as corrected" : "Approve";
  });
  const options = el("div.options", null, toggle("Give a reason", why), correct, always);
  return { body: [shown, fields?.node, why], controls: [yes, no, options] };
}

export function form(ask, choice) {
  const fields = new Form(ask.schema);
  const yes = choice("primary", "Submit", () => [fields.read()], fields);
  onEnter(fields.node, () => yes.click());
  return { body: [fields.node], controls: [yes, choice("plain", "Decline", () => [null])] };
}

/** A button that shows and hides `part`. The event "restore" opens it without moving the focus. */
function toggle(label, part, onChange = () => {}) {
  const set = (open) => {
    [part.hidden, control.ariaExpanded] = [!open, String(open)];
    onChange(open);
  };
  const control = button("quiet", label, () => {
    set(part.hidden);
    if (!part.hidden) part.querySelector("input, select, textarea")?.focus();
  });
  control.addEventListener("restore", () => set(true));
  set(false);
  return control;
}

function reviewed({ name, args }) {
  const box = el("div.outline", null, outline(args));
  const flip = button("link", "Show as JSON", () => {
    const json = box.classList.toggle("json");
    box.replaceChildren(json ? el("pre.exact", { tabIndex: 0 }, exact(args)) : outline(args));
    flip.textContent = json ? "Show as text" : "Show as JSON";
  });
  return el("div.arguments", null, el("h4", null, `Arguments of ${visible(name)}`), flip, box);
}

export function settled(ask) {
  const call = ask.kind === "confirmation" && callOf(ask);
  const outcome = sentence(ask.outcome) + (ask.corrected == null ? "" : " as corrected") + (ask.principal ? ` by ${ask.principal}` : "");
  const parts = [
    el("strong", null, outcome),
    !ask.purpose && el("bdi", null, question(ask)),
    call && el("code", null, `${visible(call.name)}(${briefly(ask.corrected ?? call.args)})`),
    ask.outcome === "answered" && el("code", null, briefly(ask.value)),
    ask.reason && el("q", { dir: "auto" }, prose(ask.reason)),
  ];
  return el("p.settled", null, ...parts.filter(Boolean).flatMap((part) => [part, " "]));
}
