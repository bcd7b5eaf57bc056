// The token: taken out of the link, kept for this origin once the server accepts it, and asked for if refused.

import { byId, setText } from "./dom.js";

const KEY = "turn-kernel token";

function takeFromLink() {
  const params = new URLSearchParams(location.hash.slice(1));
  const token = params.get("token");
  if (token !== null) {
    params.delete("token");
    history.replaceState(null, "", location.pathname + location.search + (params.size ? `#${params}` : ""));
  }
  return token;
}

export class Token {
  value = takeFromLink() || localStorage.getItem(KEY);

  constructor(onNew) {
    const use = (token) => {
      this.value = token;
      onNew(token);
    };
    addEventListener("hashchange", () => {
      const token = takeFromLink();
      if (token) use(token);
    });
    addEventListener("storage", ({ key, newValue }) => {
      if (key === KEY && newValue === null) location.reload();
      else if (key === KEY && byId("sign-in").open) use(newValue);
    });
    byId("sign-in").oncancel = (event) => event.preventDefault();
    byId("sign-in").onsubmit = (event) => {
      event.preventDefault();
      setText(byId("token-problem"), "");
      use(byId("token").value.trim());
    };
    byId("sign-out").onclick = () => {
      localStorage.removeItem(KEY);
      location.reload();
    };
  }

  accepted() {
    if (this.value) localStorage.setItem(KEY, this.value);
    byId("sign-in").close();
    byId("token").value = "";
  }

  ask() {
    setText(byId("token-problem"), this.value ? "The server refused that token." : "");
    byId("sign-in").showModal();
    byId("token").select();
  }
}
