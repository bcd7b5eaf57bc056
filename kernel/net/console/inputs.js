// The control for each kind of value in a JSON Schema, and how to read what a person put in it.

import { parse } from "./client.js";
import { el, nextId } from "./dom.js";
import { exact } from "./values.js";

const MOST_RADIOS = 6;
const HINTS = { "date-time": "2030-01-31T09:00:00Z", time: "09:00:00Z" };
const YES_OR_NO = [{ const: true, title: "Yes" }, { const: false, title: "No" }];

/** What is wrong with one field, in words for the person who filled it in. */
export class Problem extends Error {}

/** `{node, read}`, showing `initial`. `read` gives undefined for a blank, and may throw a `Problem`. */
export function inputFor(schema, initial, clearable) {
  const choices = choicesOf(schema) ?? (schema.type === "boolean" && choicesOf({ oneOf: YES_OR_NO }));
  const many = schema.type === "array" && choicesOf(schema.items);
  // A radio button cannot be unchosen.
  if (choices) return clearable || choices.length > MOST_RADIOS ? select(choices, initial) : boxes("radio", choices, [initial]);
  if (many) return boxes("checkbox", many, [initial].flat());
  if (schema.type === "string") return schema.format === "date" ? date(initial) : string(schema, initial);
  if (schema.type === "integer" || schema.type === "number") return number(schema, initial);
  const lines = [initial ?? []].flat();
  if (schema.type === "array" && schema.items.type === "string" && lines.every((line) => /^.+$/.test(line))) {
    const node = el("textarea", { rows: 3, dir: "auto", value: lines.join("\n") });
    return { node, hint: "One on each line.", read: () => node.value.split("\n").filter(Boolean) };
  }
  return json(schema, initial);
}

function string({ format }, initial) {
  const node = format ? el("input", { type: format === "password" ? format : "text" }) : el("textarea", { rows: 1, dir: "auto" });
  Object.assign(node, { placeholder: HINTS[format] ?? "", value: initial ?? "" });
  return { node, read: () => node.value || undefined };
}

function date(initial) {
  const node = el("input", { type: "date", max: "9999-12-31", value: initial ?? "" });
  const read = () => {
    // The browser gives no value for half a date, or for one that is not in the calendar.
    if (!node.validity.valid) throw new Problem("Enter a whole date that is in the calendar.");
    return node.value || undefined;
  };
  return { node, read };
}

// Numbers are written as in the browser's language: 1,200.5 or 1.200,5.
const [THOUSANDS, POINT] = (1.5).toLocaleString().includes(",") ? [".", ","] : [",", "."];
const GROUPED = new RegExp(`^[-+]?[1-9]\\d{0,2}([${THOUSANDS} ]\\d{3})+(?=[${POINT}]\\d*$|$)`);
const BOUNDS = [
  ["minimum", "at least", (value, bound) => value >= bound],
  ["maximum", "at most", (value, bound) => value <= bound],
  ["exclusiveMinimum", "more than", (value, bound) => value > bound],
  ["exclusiveMaximum", "less than", (value, bound) => value < bound],
];

const digitsOf = (number) => number.replace(/e.*|\D/gi, "").replace(/^0+|0+$/g, "");

function number(schema, initial) {
  const whole = schema.type === "integer";
  const written = (value) => exact(value).replace(".", POINT);
  const node = el("input", { value: initial == null ? "" : written(initial), autocomplete: "off" });
  if (Number.isFinite(schema.minimum) && schema.minimum >= 0) node.inputMode = whole ? "numeric" : "decimal";
  const read = () => {
    const typed = node.value.trim().replace("−", "-").replace(/\s/g, " ");
    if (!typed) return undefined;
    const text = typed.replace(GROUPED, (digits) => digits.replace(/[., ]/g, "")).replace(POINT, ".");
    const value = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i.test(text) ? Number(text) : NaN;
    if (!(whole ? Number.isInteger(value) : Number.isFinite(value))) {
      throw new Problem(whole ? "Enter a whole number in digits, such as 12." : `Enter a number in digits, such as ${written(12.5)}.`);
    }
    for (const [name, words, holds] of BOUNDS) {
      if (typeof schema[name] === "number" && !holds(value, schema[name])) throw new Problem(`It must be ${words} ${written(schema[name])}.`);
    }
    if (/^[-+]?\d+$/.test(text)) return parse(String(BigInt(text)));
    if (digitsOf(text) !== digitsOf(String(value))) throw new Problem("This has too many digits to be kept exactly.");
    return value;
  };
  return { node, read };
}

function json(schema, initial) {
  const node = el("textarea.code", { rows: 3, spellcheck: false, value: initial == null ? "" : exact(initial) });
  const rule = exact({ ...schema, title: undefined, description: undefined, default: undefined }, 0);
  const read = () => {
    try {
      return node.value.trim() ? parse(node.value) : undefined;
    } catch {
      throw new Problem("This is not valid JSON.");
    }
  };
  return { node, hint: rule === "{}" ? "JSON" : `JSON that fits ${rule.slice(0, 300)}`, read };
}

function choicesOf(schema) {
  const options = schema.enum?.map((value) => ({ const: value })) ?? schema.oneOf ?? schema.anyOf;
  if (!options?.every((option) => Object.hasOwn(option, "const"))) return null;
  return options.map(({ const: value, title }) => ({
    value,
    label: String(title ?? (typeof value === "string" && value ? value : exact(value))),
  }));
}

function select(choices, initial) {
  const options = choices.map(({ value, label }, i) => el("option", { value: i, selected: value === initial }, label));
  const node = el("select", null, el("option", { value: "" }, "Choose…"), ...options);
  return { node, read: () => choices[node.value]?.value };
}

function boxes(type, choices, chosen) {
  const name = nextId();
  const inputs = choices.map(({ value }) => el("input", { type, name, checked: chosen.includes(value) }));
  const values = () => choices.filter((_, i) => inputs[i].checked).map(({ value }) => value);
  return {
    node: el("div.choices", null, ...choices.map(({ label }, i) => el("label", { dir: "auto" }, inputs[i], label))),
    read: () => (type === "radio" ? values()[0] : values()),
    grouped: true,
  };
}
