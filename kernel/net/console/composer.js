// The message box. What was typed is never lost: it is a draft, on its way, or back in the box.

import { newId } from "./client.js";
import { waitingRow } from "./conversation.js";
import { byId } from "./dom.js";
import { toast } from "./notices.js";

const draftKey = (name) => `turn-kernel draft ${name ?? ""}`;

export class Composer {
  #box = byId("message");
  #name = null;
  #keys = new Map(); // Of sends that may or may not have arrived, so that trying again makes no second turn.

  /** `target()` gives the name of the session on show, and a promise of it. */
  constructor(target) {
    const form = byId("composer");
    this.#box.onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      form.requestSubmit();
    };
    form.onsubmit = (event) => {
      event.preventDefault();
      if (this.#box.value.trim()) this.#send(...target());
    };
    addEventListener("pagehide", () => this.#keep());
    addEventListener("beforeunload", (event) => byId("outbox").children.length && event.preventDefault());
    this.#box.value = sessionStorage.getItem(draftKey(null)) ?? "";
  }

  /** Each session has a draft of its own. With `carry`, the one in the box moves to this session. */
  show(name, carry = false) {
    if (carry) sessionStorage.removeItem(draftKey(this.#name));
    else {
      this.#keep();
      this.#box.value = sessionStorage.getItem(draftKey(name)) ?? "";
    }
    this.#name = name;
  }

  #keep() {
    sessionStorage.setItem(draftKey(this.#name), this.#box.value);
  }

  async #send(name, session) {
    const [text, mode] = [this.#box.value, byId("mode")];
    const [key, ifBusy] = [this.#keys.get(`${name}\n${text}`) ?? newId(), mode.value];
    const row = byId("outbox").appendChild(waitingRow("Sending", text));
    [this.#box.value, mode.value] = ["", "queue"];
    try {
      await (await session).send(text, { key, ifBusy });
      this.#keys.delete(`${name}\n${text}`);
    } catch (error) {
      this.#keys.set(`${name}\n${text}`, key);
      const before = (draft) => (draft ? `${text}\n${draft}` : text);
      if (name === this.#name) this.#box.value = before(this.#box.value);
      else sessionStorage.setItem(draftKey(name), before(sessionStorage.getItem(draftKey(name))));
      toast("The message is back in the box", error);
    } finally {
      row.remove();
    }
  }
}
