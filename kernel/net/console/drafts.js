// What was typed and not yet sent, kept for this tab. It belongs to one principal, and nobody else ever sees it.

// Two applications may share an origin, each with a console under its own path.
const PREFIX = `turn-kernel draft ${location.pathname} `;
const OWNER = `${PREFIX}owner`;
let open = false;

export const drafts = {
  /** Nothing is read or kept until the server has said who is signed in. Another's drafts go then. */
  openFor(principal) {
    if (sessionStorage.getItem(OWNER) !== JSON.stringify(principal)) drafts.forget();
    sessionStorage.setItem(OWNER, JSON.stringify(principal));
    open = true;
  },

  forget() {
    open = false;
    for (const key of Object.keys(sessionStorage)) if (key.startsWith(PREFIX)) sessionStorage.removeItem(key);
  },

  get: (name) => (open ? JSON.parse(sessionStorage.getItem(PREFIX + name)) : null),

  set(name, value) {
    if (!open) return;
    sessionStorage.removeItem(PREFIX + name);
    try {
      if (value) sessionStorage.setItem(PREFIX + name, JSON.stringify(value));
    } catch {
      // It is past the browser's quota of some megabytes, and stays on the screen alone.
    }
  },
};
