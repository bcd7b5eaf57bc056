// The message box. What was typed is never lost: it is a draft, on its way, or back in the box.

import { encode, Tray } from "./attachments.js";
import { newId } from "./client.js";
import { byId } from "./dom.js";
import { drafts } from "./drafts.js";
import { dismiss, toast } from "./notices.js";
import { waitingRow } from "./queue.js";
import { onEnter } from "./slips.js";

const RETURNED = "The message is back in the box";
const draftOf = (name) => `message ${name ?? ""}`;
const joined = (...texts) => texts.filter(Boolean).join("\n");

export class Composer {
  #box = byId("message");
  #tray;
  #name = null;
  #restored = false;
  #files = new Map(); // Attached in sessions that are not on show.
  #keys = new Map(); // Of sends that may or may not have arrived, so that trying again makes no second turn.
  #sending = Promise.resolve();

  /** `target()` gives the name of the session on show, and a promise of it. */
  constructor(client, target) {
    const [form, mode] = [byId("composer"), byId("mode")];
    this.#tray = new Tray(client);
    onEnter(this.#box, () => form.requestSubmit());
    form.onsubmit = (event) => {
      event.preventDefault();
      const message = { text: this.#box.value, files: this.#tray.files, ifBusy: mode.value };
      if (!message.text.trim() && !message.files.length) return;
      [this.#box.value, this.#tray.files, mode.value] = ["", [], "queue"];
      this.send(...target(), message);
    };
    addEventListener("pagehide", () => this.#keep());
    addEventListener("beforeunload", (event) => {
      const unsent = byId("outbox").children.length || this.#tray.files.length;
      if (unsent && !document.body.hidden) event.preventDefault();
    });
  }

  /** Call once it is known whose drafts may be shown. */
  restore() {
    if (!this.#restored) this.#box.value = joined(drafts.get(draftOf(this.#name)), this.#box.value);
    this.#restored = true;
  }

  /** Each session has a draft of its own. With `carry`, the one in the box moves to this session. */
  show(name, carry = false) {
    byId("mode").value = "queue";
    if (carry) drafts.set(draftOf(this.#name), null);
    else if (this.#restored) {
      this.#keep();
      this.#files.set(this.#name, this.#tray.files);
      [this.#box.value, this.#tray.files] = [drafts.get(draftOf(name)) ?? "", this.#files.get(name) ?? []];
    }
    this.#name = name;
  }

  #keep() {
    drafts.set(draftOf(this.#name), this.#box.value);
  }

  async send(name, session, { text, files, ifBusy, metadata }) {
    const same = JSON.stringify([name, text, files.map((file) => [file.name, file.size])]);
    const key = this.#keys.get(same) ?? newId();
    const row = byId("outbox").appendChild(waitingRow("Sending", text));
    // Reading files takes time, in which a later message must not pass this one.
    const encoded = this.#sending.then(() => encode(files));
    this.#sending = encoded.catch(() => {});
    try {
      const [ready, attached] = await Promise.all([session, encoded]);
      await ready.send(text, { key, ifBusy, metadata, ...attached });
      this.#keys.delete(same);
      dismiss(RETURNED);
    } catch (error) {
      this.#keys.set(same, key);
      this.#giveBack(name, text, files);
      toast(RETURNED, error);
    } finally {
      row.remove();
    }
  }

  #giveBack(name, text, files) {
    if (name === this.#name) [this.#box.value, this.#tray.files] = [joined(text, this.#box.value), [...files, ...this.#tray.files]];
    else {
      drafts.set(draftOf(name), joined(text, drafts.get(draftOf(name))));
      this.#files.set(name, [...files, ...(this.#files.get(name) ?? [])]);
    }
  }
}
