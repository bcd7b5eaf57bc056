// Renaming a session, deleting it, and changing its directory.

import { dialog } from "./dialog.js";
import { el } from "./dom.js";
import { titleOf } from "./header.js";

export function rename(visit) {
  const { session } = visit.conversation;
  const field = el("input", { dir: "auto", required: true, pattern: ".*\\S.*", value: titleOf(visit) });
  dialog({ title: "Rename the session", label: "Title", field, confirm: "Rename" }, (title) => session.update({ title: title.trim() }));
}

export function remove(visit, onGone) {
  const { session } = visit.conversation;
  const hint = `“${titleOf(visit)}” and all its turns go for good.${visit.status === "idle" ? "" : " Its running turn is stopped."}`;
  dialog({ title: "Delete the session?", hint, confirm: "Delete", danger: true }, async () => {
    await session.delete();
    onGone();
  });
}

/**
 * The dialog closes at once, so that a message can follow on a slow link. If `move(path)` is refused, it
 * comes back with the text as it was typed.
 */
export function chooseDirectory(shown, roots, move, typed = shown ?? "", problem = "") {
  const field = el("input.code", { required: true, spellcheck: false, autocapitalize: "off", value: typed });
  const hint = `Messages sent from now on work there. It must be under ${roots.join(" or ") || "one of the server's roots"}.`;
  dialog({ title: "Change the directory", hint, label: "Path", field, confirm: "Change", problem }, (text) => {
    const path = text.trim();
    const whole = /^[/~]/.test(path) || !shown ? path : `${shown.replace(/\/$/, "")}/${path}`;
    move(whole).catch((error) => chooseDirectory(shown, roots, move, text, error.message));
  });
}
