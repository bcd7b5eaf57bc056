// Editing a message, or sending it again: rewind to before it, then send.

import { sentWith } from "./attachments.js";
import { dialog } from "./dialog.js";
import { button, el } from "./dom.js";
import { attempt } from "./notices.js";

/** The buttons for a turn. */
export function revising(turn, { session, transcript, composer }) {
  const resend = async (text) => {
    // Read first, so that a failure leaves the conversation as it was.
    const files = await sentWith(turn, session);
    await session.rewind(turn.id);
    composer.send(session.name, session, { text, files, metadata: turn.metadata });
  };
  const edit = () => {
    const later = transcript.turns.filter(({ position }) => position > turn.position).length;
    const gone = later ? `This turn and the ${later === 1 ? "one" : later} after it leave` : "This turn leaves";
    const field = el("textarea", { rows: 1, dir: "auto", required: true, value: turn.input });
    const hint = `${gone} the conversation. What tools have done is not undone.`;
    dialog({ title: "Edit the message", hint, label: "Edited message", field, confirm: "Send again" }, resend);
  };
  const again = attempt("Could not regenerate", (event) => event.detail < 2 && resend(turn.input));
  return [button("quiet.revise", "Edit", edit), button("quiet.revise.regenerate", "Regenerate", again)];
}
