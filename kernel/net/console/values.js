// Showing what agents and tools wrote, so that a person sees all of it and nothing that is not there.

import { el } from "./dom.js";

// Controls, marks that reorder text, and characters with no width: any could make an approval show something else.
const UNSEEN = /[[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]--\n]/gv;
// Where writing needs them: in an emoji, after a letter of a script that joins, and as white space.
const NEEDED = /(?=\P{ASCII}|.\uFE0F)\p{RGI_Emoji}|(?<=[[\p{L}\p{M}]--[\p{scx=Latn}\p{scx=Cyrl}\p{scx=Grek}\p{Default_Ignorable_Code_Point}]])[\u200C\u200D]|\t|\r\n/v;
// Sentences that run right to left also use these marks. The overrides are not among them.
const DIRECTION_MARKS = /[\u061C\u200E\u200F\u202A-\u202C\u2066-\u2069]/v;
const RIGHT_TO_LEFT = /[\p{L}&&[\p{sc=Arab}\p{sc=Hebr}\p{sc=Syrc}\p{sc=Thaa}\p{sc=Nkoo}]]/v;

const unseenBut = (...kept) => new RegExp(`${kept.map(({ source }) => source).join("|")}|(${UNSEEN.source})`, "gv");
const [IN_TEXT, IN_RIGHT_TO_LEFT] = [unseenBut(NEEDED), unseenBut(NEEDED, DIRECTION_MARKS)];
const escape = (found) => found.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);
const reveal = (text, pattern) => (text.search(UNSEEN) < 0 ? text : text.replace(pattern, (all, hidden) => (hidden ? escape(hidden) : all)));

/** A name or a value, with hidden characters as escapes. */
export const visible = (text) => reveal(text, IN_TEXT);

/** A sentence for a person, in any language. */
export const prose = (text) => reveal(text, RIGHT_TO_LEFT.test(text) ? IN_RIGHT_TO_LEFT : IN_TEXT);

/** JSON in which every character can be seen. */
export const exact = (value, indent = 2) => JSON.stringify(value, null, indent).replace(UNSEEN, escape);

export const isRecord = (value) => value != null && Object.getPrototypeOf(value) === Object.prototype;

const BRIEF_CHARACTERS = 200;

/** The start of a value, for one line. */
export function briefly(value) {
  if (value == null || typeof value === "string") return visible(value?.slice(0, BRIEF_CHARACTERS) ?? "");
  const pair = ([key, inner]) => `${key}: ${typeof inner === "string" ? `"${inner.slice(0, BRIEF_CHARACTERS).replace(/\s+/g, " ")}"` : JSON.stringify(inner)}`;
  return briefly(isRecord(value) ? Object.entries(value).map(pair).join(", ") : JSON.stringify(value));
}

/** An error's cause is at its start or, in a traceback, at its end. So a long one loses its middle. */
export function bothEnds(text) {
  const [whole, end] = [text.trim().replace(/\s+/g, " "), 1.5 * BRIEF_CHARACTERS];
  return prose(whole.length > 2 * end ? `${whole.slice(0, end)} … ${whole.slice(-end)}`.toWellFormed() : whole);
}

// Past these, a list or a record is quicker to draw and to read as JSON.
const MOST_ROWS = 100;
const DEEPEST = 4;
const LINE_CHARACTERS = 200;

/** A value laid out for review: a row for each field, and long strings as text that scrolls. */
export function outline(value, depth = 0) {
  if (typeof value === "string") {
    return value.includes("\n") || value.length > LINE_CHARACTERS ? passage(visible(value)) : el("q", { dir: "auto" }, visible(value));
  }
  const rows = isRecord(value) ? Object.entries(value) : Array.isArray(value) ? value.map((item, i) => [`${i + 1}.`, item]) : [];
  const line = exact(value, 0);
  if (!rows.length || (Array.isArray(value) && line.length < 60 && !line.includes("\\"))) return el("code.exact", null, line);
  if (rows.length > MOST_ROWS || depth === DEEPEST) return passage(exact(value));
  const row = ([name, inner]) => [el("dt", null, visible(name)), el("dd", null, outline(inner, depth + 1))];
  return el("dl", null, ...rows.flatMap(row));
}

// The length of a long one is given, since its end may be out of sight.
function passage(text) {
  const lines = text.replace(/\n$/, "").split("\n").length;
  const length = lines > 1 ? `${lines.toLocaleString()} lines` : `${text.length.toLocaleString()} characters`;
  return el("div.passage", null, el("pre", { tabIndex: 0 }, text), (lines > 3 || text.length > LINE_CHARACTERS) && el("small", null, length));
}
