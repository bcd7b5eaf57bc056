// A key or a click that was meant for one control must not act on whatever has taken its place.

import { byId } from "./dom.js";

const ARMING_MS = 500;
const holds = new WeakMap();

/** Disable a control, leaving it the focus. Returns what undoes that. */
export function hold(control) {
  const count = (change) => {
    holds.set(control, (holds.get(control) ?? 0) + change);
    control.ariaDisabled = holds.get(control) ? "true" : null;
  };
  count(1);
  return () => count(-1);
}

/** For a control that has just appeared, moved, or come to mean something else. */
export const pause = (control) => setTimeout(hold(control), ARMING_MS);

/**
 * Give the focus a place when `control` is going. The message box gets it only if a second Enter, or the rest of
 * what was being typed, could not be sent from there. On a touch screen it would also raise the keyboard.
 */
export function passFocus(control) {
  const box = byId("message");
  const empty = !box.value && !byId("attached").children.length;
  const harmless = control.matches("button") && empty && box.checkVisibility() && matchMedia("(pointer: fine)").matches;
  (harmless ? box : byId("transcript")).focus({ preventScroll: true });
}

/** Make a change that may remove the control that has the focus. */
export function keepingFocus(change) {
  const focused = document.activeElement;
  change();
  if (!focused.checkVisibility()) passFocus(focused);
}

/** Call `action` on Enter in a text field, as a form would submit. Shift+Enter adds a line. */
export function onEnter(node, action) {
  node.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || !event.target.matches("input, textarea")) return;
    if (event.target.rows > 1 && !event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    if (!event.repeat) action();
  });
}
