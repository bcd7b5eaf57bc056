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

// Controls, marks that reorder text, and characters with no width: any could make an approval show something else.
const UNSEEN = /(?!\n)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;

export function visible(text) {
  const escape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(UNSEEN, (found) => found.split("").map(escape).join(""));
}

export const exact = (value, indent = 2) => visible(JSON.stringify(value, null, indent));

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

const CLOCK = new Intl.DateTimeFormat([], { timeStyle: "short" });
const CALENDAR = new Intl.DateTimeFormat([], { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });

export function when(seconds) {
  const date = new Date(seconds * 1000);
  if (Number.isNaN(date.getTime())) return "a distant date";
  return (date.toDateString() === new Date().toDateString() ? CLOCK : CALENDAR).format(date);
}
