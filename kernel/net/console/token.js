// Who is signed in. The token is taken out of the link, kept once the server accepts it, and asked for if refused.
// With none, the application's cookie may do. When the person changes, the page starts afresh.

import { byId, setText } from "./dom.js";
import { drafts } from "./drafts.js";

const KEY = `turn-kernel token${location.pathname.replace(/\/$/, "")}`;
const inLink = (hash) => new URLSearchParams(hash.slice(1));

function takeFromLink() {
  const params = inLink(location.hash);
  const token = params.get("token");
  if (token !== null) {
    params.delete("token");
    history.replaceState(null, "", location.pathname + location.search + (params.size ? `#${params}` : ""));
  }
  return token;
}

// People paste the whole link or line that they were shown.
function fromPasted(text) {
  const linked = text.match(/#(?:\S*&)?token=\S*/)?.[0];
  return linked ? inLink(linked).get("token") : text.trim().replace(/^(Bearer\s+|(export\s+)?TURN_KERNEL_TOKEN=)/, "");
}

function reload() {
  document.body.hidden = true;
  location.reload();
}

function startAfresh() {
  drafts.forget();
  history.replaceState(null, "", location.pathname + location.search);
  reload();
}

export class Token {
  value = takeFromLink() || localStorage.getItem(KEY);
  #principal;

  constructor(onNew) {
    const use = (token) => onNew((this.value = token));
    addEventListener("hashchange", (event) => {
      const token = inLink(location.hash).get("token");
      if (!token || token === this.value) return takeFromLink();
      event.stopImmediatePropagation();
      reload();
    });
    addEventListener("storage", ({ key, newValue }) => {
      if (key !== KEY || newValue === this.value) return;
      if (newValue === null) startAfresh();
      else use(newValue);
    });
    byId("sign-in").oncancel = (event) => event.preventDefault();
    byId("sign-in").onsubmit = (event) => {
      event.preventDefault();
      setText(byId("token-problem"), "");
      use(fromPasted(byId("token").value));
    };
    byId("sign-out").onclick = () => {
      localStorage.removeItem(KEY);
      startAfresh();
    };
  }

  /** Whether the page goes on, which it does for the same principal as before. */
  accepted({ principal, operator }) {
    if (this.value) localStorage.setItem(KEY, this.value);
    if (this.#principal !== undefined && this.#principal !== principal) {
      startAfresh();
      return false;
    }
    drafts.openFor((this.#principal = principal));
    setText(byId("me"), operator ? "Operator" : (principal ?? ""));
    byId("sign-out").hidden = !this.value;
    byId("sign-in").close();
    byId("token").value = "";
    return true;
  }

  ask() {
    setText(byId("token-problem"), this.value ? "The server refused that token." : "");
    byId("sign-in").showModal();
    byId("token").select();
  }
}
