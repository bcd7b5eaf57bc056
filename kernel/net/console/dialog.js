// A dialog that asks one thing. It stays open, with its text, until `action` succeeds or the person gives up.

import { button, el, nextId, sentence, setText } from "./dom.js";
import { hold, onEnter, passFocus } from "./slips.js";

/** `field` is an input or a text area, if there is something to type. */
export function dialog({ title, hint, label, field, confirm, danger = false, problem = "" }, action) {
  const opener = document.activeElement;
  const error = el("p.problem", { id: nextId(), role: "alert" }, sentence(problem));
  const heading = el("h2", { id: nextId() }, title);
  const submit = async () => {
    if (yes.ariaDisabled || field?.reportValidity() === false) return;
    const release = hold(yes);
    try {
      await action(field?.value);
      node.close();
    } catch (failure) {
      setText(error, sentence(failure.message));
    } finally {
      release();
    }
  };
  const [yes, no] = [button(danger ? "primary.danger" : "primary", confirm, submit), button("plain", "Cancel", () => node.close())];
  const node = el("dialog", null, heading, hint && el("p.hint", null, hint));
  if (field) {
    Object.assign(field, { id: nextId(), autocomplete: "off" }).setAttribute("aria-describedby", error.id);
    node.append(el("label", { htmlFor: field.id }, label), field);
    onEnter(field, submit);
  }
  node.append(error, el("footer", null, yes, no));
  node.setAttribute("aria-labelledby", heading.id);
  node.onclose = () => {
    node.remove();
    if (document.activeElement === document.body) passFocus(opener);
  };
  document.body.appendChild(node).showModal();
  (field ?? no).focus();
  if (field?.matches("input") && !problem) field.select();
}
