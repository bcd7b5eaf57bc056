// One visit to a session: opening it, watching it, and what is known of it so far.

import { Conversation } from "./conversation.js";

export class Visit {
  conversation = null;
  transcript = null; // Set once it is up to date.
  info = null;
  failure = null;
  movingTo = null; // A directory that the server has yet to accept.
  #page; #onChange; #opened; #moved;
  #infoFor;
  #closed = false;

  /** With no name, it is a session that does not exist yet. A `fresh` one is created, for `agent`. */
  constructor(page, name, { fresh = false, agent } = {}, onChange) {
    Object.assign(this, { name, fresh, agent });
    [this.#page, this.#onChange] = [page, onChange];
    if (name === null) return;
    this.#opened = this.#moved = page.client.session(name, { create: fresh, agent });
    this.#opened.then((session) => this.#watch(session), (error) => this.#fail(error));
  }

  /** A promise of the session, for a message. It waits for a change of directory, and fails if that is refused. */
  get session() {
    return this.#moved;
  }

  get status() {
    return this.transcript?.status ?? "idle";
  }

  get directory() {
    return this.movingTo ?? this.transcript?.directory ?? (this.name === null || this.fresh ? this.#page.client.roots[0] : null);
  }

  async move(path) {
    const moved = this.#opened.then(async (session) => {
      await session.setDirectory(path);
      return session;
    });
    [this.#moved, this.movingTo] = [moved, path];
    this.#onChange();
    try {
      await moved;
    } finally {
      if (this.#moved === moved) [this.#moved, this.movingTo] = [this.#opened, null];
      this.#onChange();
    }
  }

  close() {
    this.#closed = true;
    this.conversation?.close();
    this.conversation = this.transcript = null;
  }

  #watch(session) {
    if (this.#closed) return;
    const changed = () => {
      const { title, turns } = (this.transcript = this.conversation.transcript);
      // The title comes from the first message, or from a rename.
      const reason = JSON.stringify([title, turns.length > 0]);
      if (reason !== this.#infoFor) session.info().then((info) => this.#learn(info), () => {}); // The name will do.
      this.#infoFor = reason;
      this.#onChange();
    };
    this.conversation = new Conversation(session, this.#page, changed, (error) => this.#fail(error));
  }

  #learn(info) {
    if (this.#closed || info.seq < this.info?.seq) return;
    [this.info, this.fresh] = [info, false];
    this.#onChange();
  }

  // What was on the screen goes, since nothing in it is known to be true or running.
  #fail(error) {
    if (this.#closed) return;
    this.close();
    this.failure = error;
    this.#onChange();
  }
}
