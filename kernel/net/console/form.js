// A form drawn from a JSON Schema. The server judges the answer; this only reads it and shows what is wrong.

import { parse } from "./client.js";
import { el, exact, sentence } from "./dom.js";

const MOST_RADIOS = 6;
const HINTS = { "date-time": "2030-01-31T09:00:00Z" };
let lastId = 0;
const nextId = () => `field-${++lastId}`;

export class Form {
  #fields = new Map(); // By dotted path, as the server names them.
  #general = el("p.problem", { role: "alert" });
  #root;

  constructor(schema) {
    this.#root = schema;
    const root = schema.properties ? this.#group(schema, [], []) : this.#field("answer", schema, [], true, []);
    this.node = el("div.fields", null, root.node, this.#general);
    /** The answer as it stands. It may throw a `SyntaxError` with `errors`. */
    this.read = () => root.read() ?? (schema.properties ? {} : "");
  }

  showErrors(errors) {
    const general = [];
    for (const { node, problem, control } of this.#fields.values()) {
      problem.textContent = "";
      control.ariaInvalid = null;
      node.classList.remove("invalid");
    }
    for (const [path, text] of Object.entries(errors)) {
      const steps = path.split(".");
      while (steps.length && !this.#fields.has(steps.join("."))) steps.pop();
      const field = this.#fields.get(steps.join("."));
      if (field) {
        field.problem.append(text === "is required" ? "This is required. " : `${text} `);
        field.control.ariaInvalid = "true";
        field.node.classList.add("invalid");
      } else general.push(path ? `${path}: ${text}` : text);
    }
    this.#general.textContent = general.join("\n");
    // A late reply must not pull the focus out of the message box.
    if (document.activeElement.matches("#message")) return;
    this.node.querySelector(".invalid :is(input, select, textarea)")?.focus();
  }

  // A reference that leads back to itself is left as it is, and so becomes a box for JSON.
  #resolve(schema, followed) {
    const { $ref: reference, ...own } = schema ?? {};
    if (!reference?.startsWith("#/") || followed.includes(reference)) return schema;
    followed.push(reference);
    return { ...reference.split("/").slice(1).reduce((at, step) => at?.[step], this.#root), ...own };
  }

  #group(schema, path, followed) {
    const fields = Object.entries(schema.properties).map(([name, inner]) => [
      name,
      this.#field(name, inner, [...path, name], schema.required?.includes(name) ?? false, [...followed]),
    ]);
    const entries = () => fields.map(([name, field]) => [name, field.read()]);
    return {
      node: el("div.fields", null, ...fields.map(([, field]) => field.node)),
      read: () => Object.fromEntries(entries().filter(([, value]) => value !== undefined)),
      grouped: true,
    };
  }

  #field(name, written, path, required, followed) {
    const given = this.#resolve(written, followed);
    const options = given.anyOf?.filter((option) => option.type !== "null") ?? [];
    const types = [given.type].flat();
    const nullable = types.includes("null") || options.length < given.anyOf?.length;
    const kinds = types.filter((type) => type !== "null");
    const schema = { ...given, type: kinds.length === 1 ? kinds[0] : undefined };
    if (options.length === 1) Object.assign(schema, { anyOf: undefined }, this.#resolve(options[0], followed));
    schema.items = this.#resolve(schema.items, followed);
    const needed = required && !nullable;
    const input = schema.properties ? this.#group(schema, path, followed) : inputFor(schema, needed);

    const [id, hint, problem] = [nextId(), el("p.hint", { id: nextId() }), el("p.problem", { id: nextId() })];
    hint.append([schema.description, input.hint].filter(Boolean).join(" "));
    const title = [String(schema.title ?? sentence(name.replaceAll("_", " "))), !needed && el("small", null, " optional")];
    const node = input.grouped
      ? el("fieldset.field", null, el("legend", null, ...title), hint, input.node, problem)
      : el("div.field", null, el("label", { htmlFor: id }, ...title), hint, input.node, problem);
    const control = Object.assign(input.grouped ? node : input.node, { id });
    control.setAttribute("aria-describedby", `${hint.id} ${problem.id}`);
    if (needed && !input.grouped) control.ariaRequired = "true";
    this.#fields.set(path.join("."), { node, problem, control });

    let touched = false;
    node.addEventListener("input", () => (touched = true));
    const read = () => {
      try {
        // An optional field that was left alone is left out, so that the agent's own default applies.
        const value = touched || needed || "default" in schema ? input.read() : undefined;
        return value === undefined && nullable && (required || schema.default != null) ? null : value;
      } catch (error) {
        throw Object.assign(error, { errors: error.errors ?? { [path.join(".")]: "This is not valid JSON." } });
      }
    };
    return { node, read };
  }
}

/** `{node, read}`, where `read` gives undefined for a blank. */
function inputFor(schema, needed) {
  const [choices, many] = [choicesOf(schema), schema.type === "array" && choicesOf(schema.items ?? {})];
  if (choices) return choices.length > MOST_RADIOS || !needed ? select(choices, schema) : boxes("radio", choices, [schema.default]);
  if (many) return boxes("checkbox", many, [schema.default].flat());
  if (schema.type === "boolean") {
    return inputFor({ ...schema, oneOf: [{ const: true, title: "Yes" }, { const: false, title: "No" }] }, needed);
  }
  if (schema.type === "string") {
    const node = schema.format ? el("input", { type: schema.format === "date" ? "date" : "text" }) : el("textarea", { rows: 1 });
    node.placeholder = HINTS[schema.format] ?? "";
    node.value = schema.default ?? "";
    return { node, read: () => node.value || (schema.default ? "" : undefined) };
  }
  if (schema.type === "integer" || schema.type === "number") {
    const node = el("input", { value: "default" in schema ? exact(schema.default) : "", autocomplete: "off" });
    if (Number.isFinite(schema.minimum) && schema.minimum >= 0) node.inputMode = schema.type === "integer" ? "numeric" : "decimal";
    return { node, read: () => number(node.value.trim()) };
  }
  if (schema.type === "array" && schema.items?.type === "string") {
    const node = el("textarea", { rows: 3, value: [schema.default ?? []].flat().join("\n") });
    return { node, hint: "One on each line.", read: () => node.value.split("\n").filter(Boolean) };
  }
  const node = el("textarea.code", { rows: 3, spellcheck: false, value: "default" in schema ? exact(schema.default) : "" });
  const hint = `JSON that fits ${exact({ ...schema, title: undefined, description: undefined }, 0).slice(0, 300)}`;
  return { node, hint, read: () => (node.value.trim() ? parse(node.value) : undefined) };
}

// What is not a number goes as it was typed, and the server says so.
function number(text) {
  if (!text) return undefined;
  if (/^-?[1-9]\d{0,30}$/.test(text)) return parse(text);
  return Number.isFinite(Number(text)) ? Number(text) : text;
}

function choicesOf(schema) {
  const options = schema.enum?.map((value) => ({ const: value })) ?? schema.oneOf ?? schema.anyOf;
  if (!options?.every((option) => Object.hasOwn(option, "const"))) return null;
  return options.map(({ const: value, title }) => ({
    value,
    label: String(title ?? (typeof value === "string" && value ? value : exact(value))),
  }));
}

function select(choices, schema) {
  const options = choices.map(({ value, label }) => el("option", { selected: value === schema.default }, label));
  const node = el("select", null, el("option", null, "Choose…"), ...options);
  return { node, read: () => choices[node.selectedIndex - 1]?.value };
}

function boxes(type, choices, chosen) {
  const name = nextId();
  const inputs = choices.map(({ value }) => el("input", { type, name, checked: chosen.includes(value) }));
  const values = () => choices.filter((_, i) => inputs[i].checked).map(({ value }) => value);
  return {
    node: el("div.choices", null, ...choices.map(({ label }, i) => el("label", null, inputs[i], label))),
    read: () => (type === "radio" ? values()[0] : values()),
    grouped: true,
  };
}
