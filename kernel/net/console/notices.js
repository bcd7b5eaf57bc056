// Telling the user: toasts for the eye, and a live region for screen readers.

import { button, byId, el, sentence } from "./dom.js";

const TOAST_MS = 10_000;
const ANNOUNCED_CHARACTERS = 1000;

export function toast(title, error) {
  const dismiss = Object.assign(button("quiet", "×", () => node.remove()), { ariaLabel: "Dismiss" });
  const text = el("div", null, el("strong", null, title), el("p", null, sentence(error.message)));
  const node = el("div.toast", { role: "alert" }, text, dismiss);
  byId("toasts").append(node);
  setTimeout(() => node.remove(), TOAST_MS);
}

export function announce(text) {
  const node = el("p", null, text.slice(0, ANNOUNCED_CHARACTERS));
  byId("announcements").append(node);
  setTimeout(() => node.remove(), TOAST_MS);
}

/** A handler that runs `action` once at a time, and toasts its failure. Its button keeps the focus meanwhile. */
export function attempt(title, action) {
  return async (event) => {
    const control = event.currentTarget;
    if (control.ariaDisabled) return;
    control.ariaDisabled = "true";
    try {
      await action(event);
    } catch (error) {
      toast(title, error);
    } finally {
      control.ariaDisabled = null;
    }
  };
}
