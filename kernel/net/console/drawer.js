// On a narrow screen, the list of sessions is a drawer.

import { byId } from "./dom.js";

function drawer(open) {
  document.body.classList.toggle("drawer", open);
  byId("menu").ariaExpanded = String(open);
  byId("main").inert = open;
  byId(open ? "new-session" : "menu").focus();
}

byId("menu").onclick = () => drawer(true);
byId("shade").onclick = () => drawer(false);
byId("side").addEventListener("keydown", ({ key }) => key === "Escape" && drawer(false));
byId("side").addEventListener("click", ({ target }) => target.closest("a") && byId("main").inert && drawer(false));
matchMedia("(max-width: 760px)").onchange = () => drawer(false);
