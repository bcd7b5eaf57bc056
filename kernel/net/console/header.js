// Showing the state of a visit: the header, the tab's title, what stands in for an empty transcript, and Stop.

import { byId, el, sentence, setText } from "./dom.js";
import { STATUS } from "./sessions.js";
import { keepingFocus, pause } from "./slips.js";

const GONE = " It may have been deleted, or the link may be wrong.";
let stoppable = null;

export const titleOf = ({ info, name, fresh }) => info?.title?.trim() || (name === null || fresh ? "New session" : name);

export function drawHeader(visit, inbox, { agents }) {
  const { name, fresh, transcript, failure, status, info } = visit;
  const title = inbox.open ? "Inbox" : titleOf(visit);
  setText(byId("title"), title);
  document.title = `${inbox.count && `(${inbox.count}) `}${title} · turn-kernel`;
  setText(byId("status"), status === "waiting" && visit.conversation.needsMe ? "Waiting for you" : (STATUS[status] ?? ""));
  byId("status").dataset.status = status;
  setText(byId("agent-name"), (agents.length > 1 && info?.agent) || "");
  setText(byId("path"), visit.directory ?? "Default directory");

  const unborn = name === null && !inbox.open;
  setText(byId("failure"), failure ? `${sentence(failure.message)}.${failure.code === "unknown_session" ? GONE : ""}` : "");
  keepingFocus(() => {
    byId("opening").hidden = name === null || Boolean(transcript || failure) || fresh;
    byId("welcome").hidden = !(unborn || transcript?.turns.length === 0);
    byId("agent-choice").hidden = !unborn || agents.length < 2;
    byId("directory").hidden = !(unborn || transcript || (fresh && !failure));
    byId("rename").hidden = byId("delete").hidden = !transcript;
    byId("dock").hidden = inbox.open;
    drawStop(transcript?.current ?? null);
  });
}

function drawStop(turn) {
  // A second press that was meant for the last turn must not stop the next.
  if (stoppable && turn !== stoppable) pause(byId("stop"));
  stoppable = turn;
  byId("stop").hidden = byId("mode").hidden = !turn;
  if (!turn) byId("mode").value = "queue";
}

export function drawAgents({ agents }) {
  const chosen = byId("agent").value;
  byId("agent").replaceChildren(...agents.map((name) => el("option", { value: name, selected: name === chosen }, name)));
}
