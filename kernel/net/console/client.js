// turn-kernel's client for browsers: a connection that heals, sessions, and the fold from events to turns.
// It imports nothing and draws nothing, so it can be copied into any page.
//
// connecting -> connected -> backoff -> connecting ...
// connecting -> blocked, when the token is refused; `setToken` or `probe` tries again
// any state  -> closed

const VERSION = 1;
const TOKEN_REFUSED = 4401;
const SILENCE_MS = 5000;
const PROBE_MS = 5000;
const LONGEST_PROBE_MS = 80_000;
// After a deadline, lets in what came while the page was frozen or too busy to look.
const GRACE_MS = 50;
// A client that only listens still speaks this often, for a server whose pings are stuck behind its events.
const SPEAK_MS = 15_000;
const CONNECT_MS = 10_000;
const FIRST_DELAY_MS = 500;
const LONGEST_DELAY_MS = 15_000;
// A connection that lasts this long resets the backoff.
const LASTING_MS = 10_000;

/** `code` is the library's. With `invalid_answer`, `errors` says what is wrong with each field. */
export class KernelError extends Error {
  name = "KernelError";

  constructor(code, message, errors) {
    super(message);
    Object.assign(this, { code, errors });
  }
}

/** As `JSON.parse`, but an integer too long for a number keeps its digits, as a `JSON.rawJSON`. */
export function parse(text) {
  if (!JSON.rawJSON || !/\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, { source }) =>
    /^-?\d+$/.test(source) && !Number.isSafeInteger(value) ? JSON.rawJSON(source) : value,
  );
}

// The server could not say which request held half a character, and NaN would silently become null.
function storable(key, value) {
  const broken = (text) => typeof text === "string" && !text.isWellFormed();
  if (broken(key) || broken(value)) throw new KernelError("invalid_input", "the text is not valid Unicode");
  if (typeof value === "number" && !Number.isFinite(value)) {
    throw new KernelError("invalid_input", `${value} is not a JSON number`);
  }
  return value;
}

const utf8 = (text) => new TextEncoder().encode(text);

function base64url(bytes) {
  return btoa(String.fromCharCode(...bytes)).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
}

/** A random key or name. */
export function newId() {
  const bytes = crypto.getRandomValues(new Uint8Array(10));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Returns at once. A call waits `patience` seconds for a server that is away. */
export function connect(url, { token, patience = 60, onState = () => {} } = {}) {
  return new Client(url, token, patience, onState);
}

class Client {
  state = "connecting";
  // What the server said of itself and of the caller, once connected.
  principal = null; operator = false; roles = []; agents = []; roots = []; limits = {};
  #greeted = false;
  #url; #token; #patience; #onState;
  #socket = null;
  #timer; // There is only ever one: for the handshake, the next probe, its answer, or the backoff.
  #delay = FIRST_DELAY_MS;
  #probeMs = PROBE_MS;
  #probedAt = null;
  #openedAt = 0; #heardAt = 0; #spokeAt = 0;
  #parts = [];
  #lastId = 0;
  #lastBeforeToken = Infinity; // Calls made after `setToken` are meant for that token's principal.
  #requests = new Map(); // Unanswered calls and live subscriptions, in the order to send them again.
  #listening = new AbortController();

  constructor(url, token, patience, onState) {
    [this.#url, this.#token, this.#patience, this.#onState] = [url, token, patience, onState];
    this.#dial();
    const wake = () => this.state !== "blocked" && !globalThis.document?.hidden && this.probe();
    for (const type of ["online", "pageshow", "visibilitychange"]) {
      globalThis.addEventListener?.(type, wake, { signal: this.#listening.signal });
    }
  }

  /** Check the connection now, or try again now if there is none. */
  probe() {
    if (this.state === "backoff" || this.state === "blocked") this.#dial();
    else if (this.state === "connected" && this.#probedAt === null) this.#ping();
  }

  /** Connect again with this token. Subscriptions carry on. */
  setToken(token) {
    [this.#token, this.#lastBeforeToken] = [token, this.#lastId];
    if (this.state !== "closed") this.#dial();
  }

  close() {
    this.#listening.abort();
    this.#drop("closed");
  }

  /** A fresh name is chosen here, so that a repeated request makes one session. */
  async session(name = newId(), { create = true, metadata, agent } = {}) {
    return new Session(this, await this.call("open", { session: name, create, metadata, agent }));
  }

  sessions({ after, limit, status, search } = {}) {
    return this.#list("sessions", { status, search }, after, limit);
  }

  asks({ after, limit, answerable } = {}) {
    return this.#list("asks", { answerable }, after, limit);
  }

  // The server looks at only so many rows for each request, so its page may be short.
  async #list(method, filter, after, limit = 100) {
    const found = [];
    do {
      const page = await this.call(method, { ...filter, after, limit: limit - found.length, paged: true });
      found.push(...page.items);
      after = page.next;
    } while (after && found.length < limit);
    return found;
  }

  /** Any method of the protocol. One that loses its connection is sent again. */
  call(method, params = {}) {
    return new Promise((resolve, reject) => this.#add({ method, params, resolve, reject }));
  }

  /** Returns a function that ends it. Until then it outlasts any outage, and resumes from its cursor. */
  subscribe(params, onEvents, onEnd) {
    const request = { method: "subscribe", params, onEvents, resolve: () => onEnd(null), reject: onEnd };
    const id = this.#add(request);
    return () => {
      if (this.#requests.delete(id) && this.state === "connected") {
        this.#say({ method: "unsubscribe", params: { subscription: id } });
      }
    };
  }

  #add(request) {
    const id = ++this.#lastId;
    request.params = parse(JSON.stringify(request.params, storable));
    this.#requests.set(id, request);
    this.#advance(id, request);
    return id;
  }

  // Does for a request whatever the state calls for: send it, fail it, or let it wait.
  #advance(id, request) {
    const fail = (code, message) => this.#finish(id, new KernelError(code, message));
    if (this.state === "connected") {
      clearTimeout(request.deadline);
      request.deadline = null;
      if (!this.#say({ id, method: request.method, params: request.params })) {
        fail("limit_exceeded", `the request is longer than ${this.limits.message_bytes} bytes`);
      }
    } else if (this.state === "closed") fail("kernel_closed", "the client has closed");
    else if (request.onEvents) return;
    else if (this.state === "blocked") fail("not_authorized", "the server refused the token");
    else if (this.#patience < Infinity) {
      const giveUp = () => fail("unreachable", `the server has been away for ${this.#patience} s`);
      request.deadline ??= setTimeout(giveUp, this.#patience * 1000);
    }
  }

  #finish(id, error, result) {
    const request = this.#requests.get(id);
    if (!this.#requests.delete(id)) return;
    clearTimeout(request.deadline);
    queueMicrotask(() => (error ? request.reject(error) : request.resolve(result)));
  }

  #say(message) {
    const text = JSON.stringify({ jsonrpc: "2.0", ...message });
    const most = this.limits.message_bytes ?? Infinity;
    if (3 * text.length > most && utf8(text).length > most) return false;
    this.#socket.send(text);
    this.#spokeAt = performance.now();
    return true;
  }

  #enter(state) {
    if (this.state === state || this.state === "closed") return;
    this.state = state;
    for (const [id, request] of this.#requests) this.#advance(id, request);
    queueMicrotask(() => this.#onState(state));
  }

  #after(ms, action) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(action, ms);
  }

  #dial() {
    this.#drop("connecting");
    const bearer = this.#token ? [`bearer.${base64url(utf8(this.#token))}`] : [];
    const socket = (this.#socket = new WebSocket(this.#url, ["turn-kernel", ...bearer]));
    socket.onopen = () => this.#say({ id: "hello", method: "hello" });
    socket.onmessage = ({ data }) => this.#hear(data);
    socket.onclose = ({ code }) => (code === TOKEN_REFUSED ? this.#drop("blocked") : this.#backOff());
    this.#after(CONNECT_MS, () => this.#backOff());
  }

  // A socket that is dropped can report nothing more, so it cannot touch a later one.
  #drop(state) {
    clearTimeout(this.#timer);
    if (this.#socket) {
      this.#socket.onopen = this.#socket.onmessage = this.#socket.onclose = null;
      this.#socket.close();
    }
    this.#socket = this.#probedAt = null;
    this.#enter(state);
  }

  #backOff() {
    if (this.state === "connected" && this.#heardAt - this.#openedAt >= LASTING_MS) this.#delay = FIRST_DELAY_MS;
    this.#drop("backoff");
    this.#after(this.#delay * (1 - Math.random() / 3), () => this.#dial());
    this.#delay = Math.min(2 * this.#delay, LONGEST_DELAY_MS);
  }

  #ping() {
    this.#say({ id: "ping", method: "ping" });
    this.#probedAt = performance.now();
    this.#expectAnswer(this.#socket.bufferedAmount);
  }

  #expectAnswer(unsent) {
    const giveUp = () => {
      // A page sees only whole messages. If the link is merely slow, a longer wait gets one through next time.
      this.#probeMs = Math.min(2 * this.#probeMs, LONGEST_PROBE_MS);
      this.#backOff();
    };
    this.#after(this.#probeMs, () => {
      const left = this.#socket.bufferedAmount;
      if (left > 0 && left < unsent) this.#expectAnswer(left);
      else this.#after(GRACE_MS, giveUp);
    });
  }

  #hear(text) {
    const now = (this.#heardAt = performance.now());
    if (this.state === "connected") {
      if (now - this.#spokeAt >= SPEAK_MS) this.#say({ method: "ping" });
      this.#after(SILENCE_MS, () => this.#ping());
    }
    const answeredIn = now - (this.#probedAt ?? -Infinity);
    this.#probedAt = null;
    const message = parse(text);
    if (message.id === "ping" && answeredIn < PROBE_MS) this.#probeMs = PROBE_MS;
    this.#route(message);
  }

  #route(message) {
    if (message.id === "hello") return this.#greet(message.result);
    if (message.method === "part") {
      const { index, text, last } = message.params;
      this.#parts.splice(index, Infinity, text);
      if (last) this.#route(parse(this.#parts.splice(0).join("")));
      return;
    }
    const [id, body] = message.method ? [message.params?.subscription, message.params] : [message.id, message];
    const request = this.#requests.get(id);
    if (!request) return;
    if (body.error) {
      const { code, errors } = body.error.data ?? {};
      if (code === "kernel_closed") this.#backOff();
      else this.#finish(id, new KernelError(code, body.error.message, errors));
    } else if (!request.onEvents) this.#finish(id, null, body.result);
    else if (body.result) request.params.after ??= body.result.after;
    else if (message.method === "events") {
      if (body.done) this.#finish(id, null);
      if (body.events.length) {
        request.params.after = body.events.at(-1).seq;
        request.onEvents(body.events);
      }
    }
  }

  #greet(hello) {
    if (hello?.version !== VERSION) return this.#backOff();
    const { principal, operator = false, roles = [], agents = [], roots = [], limits } = hello;
    if (this.#greeted && principal !== this.principal) {
      // What one person asked for must not be done in another's name.
      const refusal = new KernelError("not_authorized", "someone else has signed in");
      for (const [id, { onEvents }] of this.#requests) if (!onEvents && id <= this.#lastBeforeToken) this.#finish(id, refusal);
    }
    Object.assign(this, { principal, operator, roles, agents, roots, limits });
    [this.#greeted, this.#lastBeforeToken] = [true, Infinity];
    this.#openedAt = this.#heardAt;
    this.#after(SILENCE_MS, () => this.#ping());
    this.#enter("connected");
  }
}

class Session {
  #client; #reference;

  constructor(client, reference) {
    [this.#client, this.#reference, this.name] = [client, reference, reference.session];
  }

  /** The turn's id. To try again after `unreachable` with no risk of a second turn, pass the same `key`. */
  async send(text, { key = newId(), ifBusy, at, images, files, metadata } = {}) {
    const due = at instanceof Date ? at.getTime() / 1000 : at;
    return (await this.call("send", { text, key, if_busy: ifBusy, at: due, images, files, metadata })).turn_id;
  }

  wait(turnId) { return this.call("wait", { turn_id: turnId }); }
  cancel(turnId) { return this.call("cancel", { turn_id: turnId }); }
  answer(askId, value, { reason, args, always } = {}) { return this.call("answer", { ask_id: askId, value, reason, args, always }); }
  revoke(tool) { return this.call("revoke", { tool }); }
  signal(name, value, { key = newId() } = {}) { return this.call("signal", { name, value, key }); }
  update({ title, metadata }) { return this.call("update", { title, metadata }); }
  rewind(turnId) { return this.call("rewind", { turn_id: turnId }); }
  images(turnId) { return this.call("images", { turn_id: turnId }); }
  files(turnId) { return this.call("files", { turn_id: turnId }); }
  result(callId) { return this.call("result", { call_id: callId }); }
  setDirectory(path) { return this.call("set_directory", { path }); }
  snapshot({ before, limit } = {}) { return this.call("snapshot", { before, limit }); }
  info() { return this.call("info"); }

  async fork(turnId, { name = newId() } = {}) {
    return new Session(this.#client, await this.call("fork", { turn_id: turnId, name, key: newId() }));
  }

  async delete() {
    try {
      await this.call("delete");
    } catch (error) {
      if (error.code !== "unknown_session") throw error;
    }
  }

  /** Any method of the protocol that takes a session. */
  call(method, params) {
    return this.#client.call(method, { ...this.#reference, ...params });
  }

  subscribe({ after, turn }, onEvents, onEnd = (error) => error && reportError(error)) {
    return this.#client.subscribe({ ...this.#reference, after, turn }, onEvents, onEnd);
  }

  /** Keeps a `Transcript` of the latest `limit` turns. `onChange` first runs once it is up to date. */
  watch(onChange, { limit = 20, onError = reportError } = {}) {
    return new Watch(this, onChange, onError, limit);
  }
}

// A snapshot says which turns to show. They are then folded from the log, which alone has the order of
// their text and calls, their restarts and their unread messages.
class Watch {
  transcript = new Transcript();
  more = false;
  #session; #onChange; #onError; #limit;
  #oldest; #loading;
  #feeds = new Set();
  #apart = new Set(); // Turns that were accepted before those held, and have a feed of their own.
  #closed = false;

  constructor(session, onChange, onError, limit) {
    [this.#session, this.#onChange, this.#onError, this.#limit] = [session, onChange, onError, limit];
    this.#follow().catch((error) => this.#closed || onError(error));
  }

  /** Add the turns before those held, if there are `more`. */
  earlier() {
    return (this.#loading ??= this.#earlier().finally(() => (this.#loading = null)));
  }

  close() {
    this.#closed = true;
    for (const end of this.#feeds) end();
  }

  async #page(before) {
    const page = await this.#session.snapshot({ before, limit: this.#limit });
    return { ...page, more: page.more ?? false, oldest: page.turns[0]?.id ?? before };
  }

  async #follow() {
    const { transcript } = this;
    const latest = await this.#page();
    let [page, running] = [latest, false];
    // Behind a long queue, the running turn is on an earlier page.
    while (page.more && page.status !== "idle") {
      running ||= page.turns.some((turn) => turn.status === "running");
      if (running && page.turns[0].status !== "queued") break;
      page = await this.#page(page.oldest);
    }
    [this.more, this.#oldest, transcript.directory] = [page.more, page.oldest, latest.directory];
    transcript.allowed = latest.allowed ?? [];
    const after = page.more ? (await this.#firstSeq(page.oldest)) - 1 : 0;
    const take = (events) => {
      const accepted = new Set();
      for (const { type, turn_id: turn, seq } of events) {
        // It was queued or scheduled before every turn that is held, and they passed it.
        if (type === "turn_started" && seq > latest.seq && !transcript.turn(turn) && !accepted.has(turn)) this.#followApart(turn);
        if (type === "turn_accepted") accepted.add(turn);
      }
      this.#apply(events.filter((event) => !this.#apart.has(event.turn_id)), latest.seq);
    };
    if (latest.seq === 0 && !this.#closed) this.#apply([]);
    await this.#feed({ after }, take);
  }

  #followApart(turn) {
    if (this.#apart.has(turn)) return;
    this.#apart.add(turn);
    this.#feed({ turn }, (events) => this.#apply(events)).catch(this.#onError);
  }

  async #earlier() {
    if (!this.more) return;
    const page = await this.#page(this.#oldest);
    const older = new Transcript();
    const missing = page.turns.filter(({ id }) => !this.transcript.turn(id) && !this.#apart.has(id));
    for (const turn of missing) if (!turn.ended_at) this.#followApart(turn.id);
    const wanted = missing.filter((turn) => turn.ended_at);
    const logs = wanted.map(() => []);
    await Promise.all(wanted.map(({ id }, i) => this.#feed({ turn: id }, (events) => logs[i].push(events))));
    for (const event of logs.flat(2)) older.apply(event);
    this.transcript.prepend(older);
    [this.more, this.#oldest] = [page.more, page.oldest];
    this.#apply([]);
  }

  async #firstSeq(turn) {
    let seq;
    await this.#feed({ turn }, (events, end) => {
      seq = events[0].seq;
      end();
    });
    return seq;
  }

  #apply(events, quietUntil = 0) {
    for (const event of events) this.transcript.apply(event);
    if (this.transcript.seq >= quietUntil && !this.#closed) {
      this.#onChange(this.transcript, this.transcript.takeChanged());
    }
  }

  // Settles when the subscription ends, or is ended.
  #feed(where, onEvents) {
    return new Promise((resolve, reject) => {
      const end = (error) => {
        this.#feeds.delete(end);
        unsubscribe();
        if (error) reject(error);
        else resolve();
      };
      const unsubscribe = this.#session.subscribe(where, (events) => onEvents(events, end), end);
      this.#feeds.add(end);
      if (this.#closed) end();
    });
  }
}

/**
 * The fold. Turns, calls and asks have the protocol's fields, and each speaker also has `parts`, in order.
 * It passes over events and fields that it does not know.
 */
export class Transcript {
  seq = 0;
  directory = null;
  title = null; // Only one that `update` gave it, within the events applied.
  allowed = []; // The tools that were approved for always.
  turns = [];
  current = null;
  asks = new Map(); // The open ones, by id.
  #states = new Map();
  #rewound = new Set();
  #ready = new Set(); // Unfinished turns, less those that are only scheduled.
  #changed = new Set();

  get status() {
    if (this.asks.size) return "waiting";
    if (this.current?.waits.length) return "sleeping";
    return this.current?.retries.length ? "retrying" : this.current || this.#ready.size ? "running" : "idle";
  }

  turn(id) {
    return this.#states.get(id)?.turn;
  }

  /** The turns and parts that have changed since this was last called. */
  takeChanged() {
    const changed = this.#changed;
    this.#changed = new Set();
    return changed;
  }

  prepend(older) {
    const kept = older.turns.filter(({ id }) => !this.#rewound.has(id));
    this.turns = [...kept, ...this.turns];
    for (const turn of kept) {
      this.#states.set(turn.id, older.#states.get(turn.id));
      this.#changed.add(turn);
    }
  }

  apply(event) {
    this.seq = Math.max(this.seq, event.seq);
    switch (event.type) {
      case "directory_changed":
        return void (this.directory = event.directory);
      case "session_updated":
        return void (this.title = event.title ?? this.title);
      case "tool_allowed":
        return void (this.allowed = [...this.allowed.filter((tool) => tool !== event.tool), ...(event.allowed ? [event.tool] : [])]);
      case "rewound":
        return this.#rewind(event.turns);
      case "turn_accepted":
        this.#accept(event);
    }
    const state = this.#states.get(event.turn_id);
    if (state) this.#applyToTurn(state, event);
  }

  #applyToTurn(state, event) {
    const { turn, calls, usage } = state;
    const call = calls.get(event.call_id);
    const speaker = calls.get(event.slice) ?? turn;
    this.#changed.add(turn).add(speaker).add(call ?? turn);
    switch (event.type) {
      case "turn_started":
        Object.assign(turn, { status: "running", attempts: event.attempt, position: turn.position ?? event.seq });
        this.current = turn;
        for (const each of turn.calls) if (each.status === "pending" || each.status === "running") this.#silence(each);
        return this.#silence(turn);
      case "attempt_ended":
        turn.retries = [];
        return turn.parts.push({ type: "restart", cause: event.cause, attempt: turn.attempts, at: event.at });
      case "turn_ended":
        Object.assign(turn, { status: event.status, error: event.error ?? null, output: event.output ?? null });
        Object.assign(turn, { ended_at: event.at, position: turn.position ?? event.seq, retries: [], unread: [], waits: [] });
        for (const each of [turn, ...turn.calls]) this.#stopExpecting(each);
        this.#ready.delete(turn);
        if (this.current === turn) this.current = null;
        return;
      case "text_added":
      case "slice_text_added":
        return this.#extend(speaker, "text", event.text);
      case "reasoning_added":
        return this.#extend(speaker, "reasoning", event.text);
      case "text_removed":
        this.#stopExpecting(speaker);
        this.#cut(speaker, "text", event.text);
        return this.#cut(speaker, "reasoning", event.reasoning);
      case "call_opened":
        return this.#openCall(state, speaker, event);
      case "call_started":
        if (event.args != null) Object.assign(call, { proposed_args: call.proposed_args ?? call.args, args: event.args });
        return Object.assign(call, { status: "running", started_at: event.at });
      case "call_progressed":
        return Object.assign(call, { progress: event.text });
      case "call_ended": {
        const { status, result = null, size = null } = event;
        this.#stopExpecting(call);
        return Object.assign(call, { status, result, size, progress: null });
      }
      case "ask_opened":
        return this.#openAsk(state, call, event);
      case "ask_settled":
      case "answer_kept":
        return this.#settleAsk(state, event);
      case "wait_opened":
        turn.waits = turn.waits.filter(({ id }) => id !== event.wait_id);
        return turn.waits.push({ id: event.wait_id, name: event.name ?? null, until: event.until ?? null });
      case "wait_ended":
        return (turn.waits = turn.waits.filter(({ id }) => id !== event.wait_id));
      case "noticed":
        return notice(turn, event);
      case "steered":
        return turn.unread.push({ type: "steer", text: event.text });
      case "inbox_read":
        return readInbox(state, event);
      case "retry_started":
        return turn.retries.push({ reason: event.reason, until: event.until });
      case "retry_ended":
        return turn.retries.shift();
      case "usage_reported":
        turn.usage = totalUsage([...usage.set(event.request, event).values()]);
    }
  }

  #accept({ turn_id: id, seq, input, at, principal = null, metadata = null, images = 0, files = [], key = null, due = null }) {
    if (this.#rewound.has(id)) return;
    const turn = {
      id, input, status: "queued", accepted_at: at, principal, metadata, image_count: images, file_names: files, key, due,
      text: "", reasoning: "", calls: [], attempts: 0, error: null, usage: null, ended_at: null, steering: [],
      output: null, notices: [], seq, position: null, parts: [], unread: [], retries: [], waits: [],
    };
    this.turns.push(turn);
    this.#states.set(id, { turn, calls: new Map(), asks: new Map(), usage: new Map(), reads: [] });
    if (due === null) this.#ready.add(turn);
  }

  #rewind(ids) {
    for (const id of ids) {
      this.#rewound.add(id);
      this.#states.delete(id);
    }
    this.turns = this.turns.filter(({ id }) => !this.#rewound.has(id));
  }

  // A new attempt mostly says the same again. So each piece keeps its place among the calls, and what it
  // `expected`, for as long as the words match. A piece that a restart cut short starts anew after it.
  #silence(speaker) {
    speaker.text = speaker.reasoning = "";
    this.#changed.add(speaker);
    speaker.parts = speaker.parts.filter((part, i) => !spoken(part) || speaker.parts[i + 1]?.type !== "restart");
    const pieces = speaker.parts.filter(spoken);
    for (const part of pieces) this.#changed.add(Object.assign(part, { expected: part.expected ?? part.text, text: "" }));
    expecting.set(speaker, pieces);
  }

  /** What the unfinished pieces held moves to the end. */
  #stopExpecting(speaker) {
    const pieces = expecting.get(speaker);
    if (!pieces?.length) return;
    expecting.delete(speaker);
    speaker.parts = speaker.parts.filter((part) => part.expected === undefined);
    this.#changed.add(speaker);
    for (const { type, text } of pieces) this.#append(speaker, type, text);
  }

  #extend(speaker, type, text) {
    speaker[type] += text;
    const pieces = expecting.get(speaker) ?? [];
    for (let i; text && (i = pieces.findIndex((part) => part.type === type)) >= 0; ) {
      const part = pieces[i];
      const again = text.slice(0, part.expected.length - part.text.length);
      if (!part.expected.startsWith(again, part.text.length)) {
        this.#stopExpecting(speaker);
        break;
      }
      part.text += again;
      text = text.slice(again.length);
      this.#changed.add(part);
      if (part.text.length === part.expected.length) delete pieces.splice(i, 1)[0].expected;
    }
    this.#append(speaker, type, text);
  }

  #append(speaker, type, text) {
    if (!text) return;
    // A model may interleave its reasoning with its text, which should still read as one piece.
    let part = speaker.parts.at(-1);
    if (part?.type === "text" && type === "reasoning") part = speaker.parts.at(-2);
    if (part?.type !== type) speaker.parts.push((part = { type, text: "" }));
    part.text += text;
    this.#changed.add(part);
  }

  #cut(speaker, type, codePoints) {
    const text = speaker[type];
    let end = text.length;
    for (; codePoints > 0; codePoints--) end -= text.codePointAt(end - 2) > 0xffff ? 2 : 1;
    speaker[type] = text.slice(0, end);
    for (const part of speaker.parts) {
      if (part.type !== type) continue;
      if (part.text.length > end) this.#changed.add(part);
      part.text = part.text.slice(0, end);
      end -= part.text.length;
    }
    speaker.parts = speaker.parts.filter((part) => part.type !== type || part.text);
  }

  #openCall({ turn, calls }, speaker, { call_id: id, name, args, key, kind = "tool", slice = null, scope = null }) {
    let call = calls.get(id);
    if (call) this.#silence(call);
    else {
      // With no scope it is of format 1, where the agent's own key follows a line break.
      const given = scope === null ? key.split("\n").slice(1).join("\n") : scope ? "" : key;
      call = { type: "call", id, kind, slice, key: given || null, started_at: null, progress: null };
      Object.assign(call, { text: "", reasoning: "", parts: [], decided_by: null, reason: null });
      calls.set(id, call);
      turn.calls.push(call);
      this.#stopExpecting(speaker);
      speaker.parts.push(call);
    }
    Object.assign(call, { name, args, proposed_args: null, status: "pending", result: null, size: null });
    if (call.kind === "external") call.started_at = null;
  }

  #openAsk({ asks }, call, event) {
    const { ask_id: id, turn_id, kind, prompt, schema, expires_at = null, call_id = null, details = null } = event;
    const { at: opened_at = 0, approver = null, purpose = null, tool = null, args_schema = null } = event;
    const ask = Object.assign(asks.get(id) ?? { type: "ask" }, {
      id, turn_id, kind, prompt, schema, expires_at, call_id, details, opened_at, approver, purpose, tool, args_schema,
      args: purpose ? call.args : null, call: call ? { name: call.name, args: call.args } : null, outcome: null, resumable: false,
    });
    asks.set(id, ask);
    this.asks.set(id, ask);
  }

  #settleAsk({ turn, calls, asks }, event) {
    const { ask_id: id, outcome, value = null, principal = null, resumable = false, reason = null, args = null } = event;
    const ask = Object.assign(asks.get(id), { outcome, value, principal, resumable, reason, corrected: args });
    const call = calls.get(ask.call_id);
    const speaker = calls.get(call?.slice) ?? turn;
    this.asks.delete(id);
    if (ask.purpose && outcome !== "released") Object.assign(call, { decided_by: principal, reason });
    if (outcome !== "released") speaker.parts.push({ ...ask });
    this.#changed.add(speaker).add(call ?? turn);
  }
}

const spoken = ({ type }) => type === "text" || type === "reasoning";
const expecting = new WeakMap(); // For each speaker, the pieces that it has yet to say again.

// A replay gives the same notice again.
function notice(turn, { kind, text, details = null }) {
  const given = { kind, text, details };
  if (turn.notices.some((each) => JSON.stringify(each) === JSON.stringify(given))) return;
  turn.notices.push(given);
  turn.parts.push({ type: "notice", ...given });
}

// A read replaces those from its number on that an earlier attempt made in the same scope.
function readInbox({ turn, reads }, { scope, number, count }) {
  const replaced = reads.filter((read) => read.scope === scope && read.number >= number);
  const givenBack = new Set(replaced.flatMap((read) => read.messages.splice(0)));
  if (givenBack.size) {
    turn.parts = turn.parts.filter((part) => !givenBack.has(part));
    turn.steering = reads.flatMap((read) => read.messages).map((message) => message.text);
  }
  const messages = turn.unread.splice(0, count);
  if (count) reads.push({ scope, number, messages });
  turn.steering.push(...messages.map((message) => message.text));
  turn.parts.push(...messages);
}

function totalUsage(reports) {
  const known = (name) => reports.map((report) => report[name]).filter((count) => count != null);
  const sum = (counts) => (counts.length ? counts.reduce((a, b) => a + b) : null);
  const [inputs, outputs] = [known("input_tokens"), known("output_tokens")];
  const complete = inputs.length === reports.length && outputs.length === reports.length;
  return { input_tokens: sum(inputs), output_tokens: sum(outputs), complete, cached_tokens: sum(known("cached_tokens")) };
}
