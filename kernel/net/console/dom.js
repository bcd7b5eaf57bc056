// Building the page. Strings only ever become text nodes, so nobody's text can become markup.

export const byId = (id) => document.getElementById(id);

/** `el("p.note", {title: "…"}, "text", child)`. Children that are null or false are left out. */
export function el(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = Object.assign(document.createElement(tag), properties);
  if (classes.length) node.className = classes.join(" ");
  node.append(...children.filter(Boolean));
  return node;
}

export const button = (classes, label, onclick) => el(`button.${classes}`, { type: "button", onclick }, label);

/** Leaves equal text alone, and with it the reader's selection. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Make `nodes` the children. Those already in order stay put, and so keep their focus. */
export function arrange(parent, nodes) {
  const wanted = new Set(nodes);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const node of nodes) {
    if (node === next) next = next.nextElementSibling;
    else parent.insertBefore(node, next);
  }
}

/** What `make` gave for this key the first time. */
export function cached(map, key, make) {
  if (!map.has(key)) map.set(key, make(key));
  return map.get(key);
}

let lastId = 0;
export const nextId = () => `made-${++lastId}`;

const COPIED_MS = 1500;

/** A button that copies what `text(button)` gives. */
export function copyButton(text) {
  const control = button("quiet.copy", "Copy", () => {
    // Unlike `navigator.clipboard`, this works on a page that came over plain HTTP.
    const give = (event) => {
      event.clipboardData.setData("text/plain", text(control));
      event.preventDefault();
    };
    document.addEventListener("copy", give);
    control.textContent = document.execCommand("copy") ? "Copied" : "Could not copy";
    document.removeEventListener("copy", give);
    setTimeout(() => (control.textContent = "Copy"), COPIED_MS);
  });
  return control;
}

/** Save bytes or text as a file. Its type is never one that the browser would open as a page. */
export function download(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  el("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

const CLOCK = new Intl.DateTimeFormat([], { timeStyle: "short" });
const CALENDAR = new Intl.DateTimeFormat([], { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });

export function when(seconds) {
  const date = new Date(seconds * 1000);
  if (Number.isNaN(date.getTime())) return "a distant date";
  return (date.toDateString() === new Date().toDateString() ? CLOCK : CALENDAR).format(date);
}
