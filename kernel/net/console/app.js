// The page: the connection's state, what the address names, and the controls that act on it.

import "./drawer.js";
import { connect, newId } from "./client.js";
import { Composer } from "./composer.js";
import { byId, setText } from "./dom.js";
import { drawAgents, drawHeader } from "./header.js";
import { Inbox } from "./inbox.js";
import { chooseDirectory, remove, rename } from "./manage.js";
import { attempt, toast } from "./notices.js";
import { Scroller } from "./scroller.js";
import { linkTo, SessionList } from "./sessions.js";
import { passFocus } from "./slips.js";
import { Token } from "./token.js";
import { Visit } from "./visit.js";

const CONNECTION = { connected: "Connected", connecting: "Connecting…", backoff: "Reconnecting…", blocked: "Token needed" };
const OUTAGE = "The server is out of reach, so this may be out of date. It will catch up by itself.";
const UNWELCOME = `The server is up, but this page cannot connect. Start the server with --origin ${location.origin}, and have any proxy pass WebSockets on.`;

const token = new Token((value) => client.setToken(value));
const url = new URL(".", location.href).href.replace(/^http/, "ws");
const client = connect(url, { token: token.value, onState });
const list = new SessionList(client);
const inbox = new Inbox(client, draw);
const scroller = new Scroller(byId("transcript"), byId("column"), byId("jump"));
const composer = new Composer(client, () => {
  if (visit.name === null) create();
  else if (visit.failure && visit.fresh) show(visit.name, visit);
  scroller.toEnd();
  return [visit.name, visit.session];
});
const page = { client, scroller, composer };

let visit = new Visit(page, null, {}, draw);
let landing = !location.hash;
let welcomed = false;
let listedAs;

function onState(state) {
  if (state === "connected" && !token.accepted(client)) return client.close();
  // Between tries the words hold still.
  if (state !== "connecting" || document.body.dataset.state !== "backoff") {
    document.body.dataset.state = state;
    setText(byId("connection"), CONNECTION[state] ?? "");
  }
  if (state === "blocked") token.ask();
  if (state === "backoff") explainOutage();
  if (state !== "connected") return;
  welcomed = true;
  composer.restore();
  drawAgents(client);
  list.refresh();
  inbox.refresh();
  if (visit.failure) show(visit.name, visit);
  if (landing) land().catch((error) => toast("Could not list the sessions", error));
  draw();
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
  const params = new URLSearchParams(location.hash.slice(1));
  const name = params.get("session");
  inbox.open = params.has("inbox");
  if (name !== visit.name) {
    composer.show(name);
    show(name);
  }
  draw();
  scroller.start(inbox.open);
}

/** Put another name on the new session that is on show, keeping what is in the message box. */
function replace(name, options) {
  history.replaceState(null, "", name === null ? "#new" : linkTo(name));
  composer.show(name, true);
  show(name, options);
}

const create = () => replace(newId(), { fresh: true, agent: byId("agent").value || undefined });

function show(name, options) {
  visit.close();
  visit = new Visit(page, name, options, draw);
  landing = false;
  list.choose(name);
  draw();
}

function draw() {
  drawHeader(visit, inbox, client);
  // What this page sees change need not wait for the lists' next reading.
  const listed = JSON.stringify([visit.name, visit.status, visit.info?.title, visit.transcript?.asks.size]);
  if (listed === listedAs) return;
  listedAs = listed;
  list.refresh();
  inbox.refresh();
}

// The session is made here and now, so that a message that follows at once goes to it.
async function move(path) {
  const made = visit.name === null;
  if (made) create();
  const moving = visit;
  try {
    await moving.move(path);
  } catch (error) {
    if (!made) throw error;
    // Messages that waited for the change go back in the box first.
    await new Promise((resolve) => setTimeout(resolve));
    if (visit === moving) replace(null);
    moving.session.then((session) => session.delete()).then(() => list.refresh(), () => {});
    throw error;
  }
}

byId("stop").onclick = attempt("Could not stop the turn", async (event) => {
  if (event.detail > 1) return;
  passFocus(byId("stop"));
  await visit.conversation.session.cancel(visit.transcript.current.id);
});
byId("directory").onclick = () => chooseDirectory(visit.directory, client.roots, move);
byId("rename").onclick = () => rename(visit);
byId("delete").onclick = () => remove(visit, () => location.replace("#new"));
byId("side").addEventListener("click", ({ target }) => {
  if (!target.closest("a")) return;
  landing = false;
  if (target.closest("#to-inbox") || byId("menu").checkVisibility()) return;
  byId("dock").hidden = false;
  byId("message").focus();
});
byId("skip").onclick = () => byId("message").focus();
byId("retry").onclick = () => client.probe();

addEventListener("hashchange", route);
route();
if (matchMedia("(pointer: fine)").matches) byId("message").focus();
