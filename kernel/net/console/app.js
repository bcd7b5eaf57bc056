// The page: which session is on show, its header, and the connection's state.

import { connect, newId } from "./client.js";
import { Composer } from "./composer.js";
import { Conversation } from "./conversation.js";
import { byId, sentence, setText } from "./dom.js";
import { attempt, toast } from "./notices.js";
import { Scroller } from "./scroller.js";
import { linkTo, SessionList } from "./sessions.js";
import { Token } from "./token.js";

const CONNECTION = { connected: "Connected", connecting: "Connecting…", backoff: "Reconnecting…", blocked: "Token needed" };
const STATUS = { idle: "", running: "Running", waiting: "Waiting for you", retrying: "Retrying" };
const OUTAGE = "The server is out of reach, so this may be out of date. It will catch up by itself.";
const UNWELCOME = `The server is up, but this page cannot connect. Start the server with --origin ${location.origin}, and have any proxy pass WebSockets on.`;

const token = new Token((value) => client.setToken(value));
const url = new URL(".", location.href).href.replace(/^http/, "ws");
const client = connect(url, { token: token.value, onState });
const list = new SessionList(client);
const scroller = new Scroller(byId("transcript"), byId("column"), byId("jump"));
const composer = new Composer(() => {
  if (shown.name === null) adopt(newId());
  else if (shown.failed && shown.fresh) show(shown.name, true);
  scroller.toEnd();
  return [shown.name, shown.session];
});

// With no name, it is a session that its first message will create.
let shown = { name: null };
let landing = !location.hash;
let welcomed = false;

function onState(state) {
  // Between tries the words hold still.
  if (state !== "connecting" || document.body.dataset.state !== "backoff") {
    document.body.dataset.state = state;
    setText(byId("connection"), CONNECTION[state]);
  }
  if (state === "blocked") token.ask();
  if (state === "backoff") explainOutage();
  if (state !== "connected") return;
  welcomed = true;
  token.accepted();
  list.refresh();
  if (shown.failed) show(shown.name, shown.fresh);
  if (landing) land().catch((error) => toast("Could not list the sessions", error));
}

// A page is not told why its socket was refused, so it asks whether the server is there at all.
async function explainOutage() {
  const up = !welcomed && (await fetch("health").then(({ ok }) => ok, () => false));
  setText(byId("outage"), up ? UNWELCOME : OUTAGE);
}

async function land() {
  const [latest] = await client.sessions({ limit: 1 });
  if (landing && latest && !byId("message").value) location.replace(linkTo(latest.name));
  landing = false;
}

function route() {
  const name = new URLSearchParams(location.hash.slice(1)).get("session");
  if (name === shown.name) return;
  composer.show(name);
  show(name, false);
}

function adopt(name) {
  history.replaceState(null, "", linkTo(name));
  composer.show(name, true);
  show(name, true);
}

function show(name, fresh) {
  shown.conversation?.close();
  const view = (shown = { name, fresh });
  const fail = (error) => {
    view.failed = error;
    if (shown === view) drawHeader();
  };
  const changed = () => {
    view.ready = true;
    drawHeader();
  };
  landing = false;
  list.choose(name);
  drawHeader();
  if (name === null) return;
  view.session = client.session(name, { create: fresh });
  view.session.then((session) => {
    view.fresh = false;
    if (shown === view) view.conversation = new Conversation(session, scroller, changed, fail);
  }, fail);
}

function drawHeader() {
  const transcript = shown.ready ? shown.conversation.transcript : null;
  const status = shown.failed ? "idle" : (transcript?.status ?? "idle");
  if (transcript && shown.status !== status) {
    list.refresh();
    if (!shown.title) fetchTitle(shown);
  }
  if (transcript) shown.status = status;
  const title = shown.title ?? (shown.name === null || shown.fresh ? "New session" : shown.name);
  setText(byId("title"), title);
  document.title = `${status === "waiting" ? "● " : ""}${title} · turn-kernel`;
  setText(byId("status"), STATUS[status]);
  byId("status").dataset.status = status;
  setText(byId("path"), transcript?.directory ?? "Default directory");
  setText(byId("failure"), shown.failed ? `${sentence(shown.failed.message)}.` : "");
  byId("welcome").hidden = Boolean(shown.failed) || !(shown.name === null || transcript?.turns.length === 0);
  const stoppable = status !== "idle" && transcript.current;
  if (!stoppable && document.activeElement.matches("#stop, #mode")) byId("message").focus();
  byId("stop").hidden = byId("mode").hidden = !stoppable;
}

function fetchTitle(view) {
  const take = ({ title }) => {
    view.title = title?.trim() || undefined;
    drawHeader();
  };
  view.conversation.session.info().then(take, () => {}); // The name will do.
}

// The second click of a pair would stop the next turn in the queue.
byId("stop").onclick = attempt("Could not stop the turn", async (event) => {
  const { session, transcript } = shown.conversation;
  if (event.detail < 2) await session.cancel(transcript.current.id);
});

byId("directory").onclick = () => {
  byId("new-path").value = shown.conversation?.transcript.directory ?? "";
  byId("choose-directory").showModal();
  byId("new-path").select();
};

byId("choose-directory").onsubmit = async ({ submitter }) => {
  if (submitter.value !== "change") return;
  const [view, path] = [shown, byId("new-path").value];
  let made;
  try {
    const session = view.name === null ? (made = await client.session()) : await view.session;
    await session.setDirectory(path);
    if (made && shown === view) adopt(made.name);
  } catch (error) {
    toast("The directory was not changed", error);
    await made?.delete();
  }
};

function drawer(open) {
  document.body.classList.toggle("drawer", open);
  byId("menu").ariaExpanded = String(open);
  byId("main").inert = open;
  byId(open ? "new-session" : "menu").focus();
}

byId("menu").onclick = () => drawer(true);
byId("shade").onclick = () => drawer(false);
byId("side").addEventListener("keydown", ({ key }) => key === "Escape" && drawer(false));
byId("side").onclick = ({ target }) => {
  if (!target.closest("a")) return;
  landing = false;
  if (byId("main").inert) drawer(false);
  else byId("message").focus();
};
matchMedia("(max-width: 760px)").onchange = () => drawer(false);
byId("skip").onclick = () => byId("message").focus();
byId("retry").onclick = () => client.probe();

addEventListener("hashchange", route);
drawHeader();
route();
if (matchMedia("(pointer: fine)").matches) byId("message").focus();
