// Telling the user: toasts for the eye, and a live region for screen readers.

import { button, byId, el, sentence } from "./dom.js";
import { hold } from "./slips.js";

const TOAST_MS = 10_000;
const ANNOUNCED_CHARACTERS = 1000;

const toasts = new Map(); // By title, so that the next try at the same thing takes the last one's toast away.

export const dismiss = (title) => toasts.get(title)?.remove();

export function toast(title, error) {
  const close = Object.assign(button("quiet", "×", () => node.remove()), { ariaLabel: "Dismiss" });
  const text = el("p", null, el("strong", null, `${title}.`), " ", sentence(error.message));
  const node = el("div.toast", { role: "alert" }, text, close);
  dismiss(title);
  toasts.set(title, byId("toasts").appendChild(node));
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
    const release = hold(control);
    try {
      await action(event);
      dismiss(title);
    } catch (error) {
      toast(title, error);
    } finally {
      release();
    }
  };
}
