// A form drawn from a JSON Schema. What it reads depends only on what its controls hold now.
// It finds what is missing or unreadable; the server judges the rest.

import { el, nextId, sentence } from "./dom.js";
import { inputFor, Problem } from "./inputs.js";
import { isRecord } from "./values.js";

const REQUIRED = "This is required.";

const controlsIn = (node) => [...node.querySelectorAll("input, select, textarea")];
const ticks = (control) => control.type === "radio" || control.type === "checkbox";
/** What a control holds. Half a date has no value, and is null. */
const held = (control) => (ticks(control) ? control.checked : control.validity.badInput ? null : control.value);

export class Form {
  #fields = new Map(); // By dotted path, as the server names them.
  #general = el("p.problem", { role: "alert" });
  #schema; #root; #errors;

  /** It starts with `values`, or else with the schema's defaults. */
  constructor(schema, values) {
    this.#schema = schema;
    const place = { path: [], followed: [], optional: false };
    const top = this.#resolve(schema, place.followed);
    this.#root = top.properties ? this.#group(top, values, place) : this.#field("answer", top, values, true, place);
    this.node = el("div.fields", null, this.#root.node, this.#general);
  }

  /** The answer as it stands. It may throw an error that has `errors`, as the server's does. */
  read() {
    const errors = (this.#errors = Object.create(null));
    const value = this.#root.read();
    if (Object.keys(errors).length) throw Object.assign(new Error("some fields need attention"), { errors });
    return value;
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
        field.problem.append(`${text === "is required" ? REQUIRED : text} `);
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
    if (!reference?.startsWith("#/") || followed.includes(reference)) return { ...schema };
    followed.push(reference);
    return { ...reference.split("/").slice(1).reduce((at, step) => at?.[step], this.#schema), ...own };
  }

  /** The schema with "or null" taken out of it, and whether that was there. */
  #simplify(written, followed) {
    const given = this.#resolve(written, followed);
    const options = given.anyOf?.filter((option) => option.type !== "null") ?? [];
    const types = [given.type].flat();
    const kinds = types.filter((type) => type !== "null");
    const schema = { ...given, type: kinds.length === 1 ? kinds[0] : undefined };
    if (options.length === 1) Object.assign(schema, { anyOf: undefined }, this.#resolve(options[0], followed));
    if (schema.type === "array") schema.items = this.#resolve(schema.items, followed);
    return [schema, types.includes("null") || options.length < given.anyOf?.length];
  }

  #group({ properties, required = [] }, initial, { path, followed, optional }) {
    const given = new Map(isRecord(initial) ? Object.entries(initial) : []);
    const fields = Object.entries(properties).map(([name, inner]) => {
      const place = { path: [...path, name], followed: [...followed], optional };
      return [name, this.#field(name, inner, given.get(name), required.includes(name), place)];
    });
    const entries = () => [...new Map([...given, ...fields.map(([name, field]) => [name, field.read()])])];
    return {
      node: el("div.fields", null, ...fields.map(([, field]) => field.node)),
      read: () => Object.fromEntries(entries().filter(([, value]) => value !== undefined)),
      grouped: true,
    };
  }

  #field(name, written, given, required, place) {
    const [schema, nullable] = this.#simplify(written, place.followed);
    const [needed, path] = [required && !nullable, place.path.join(".")];
    const initial = given !== undefined ? given : schema.default === null && !nullable ? undefined : schema.default;
    const optional = place.optional || !needed;
    const input = schema.properties ? this.#group(schema, initial, { ...place, optional }) : inputFor(schema, initial, optional);
    const node = this.#label(name, schema, input, needed, path);

    const state = () => controlsIn(node).map(held);
    const drawn = state();
    const read = () => {
      const now = state();
      // A field that is as it was drawn keeps its first value exactly, or is left out for the agent's own default.
      const unchanged = now.every((value, i) => value === drawn[i]);
      if (unchanged && initial !== undefined) return initial;
      const blank = unchanged || (schema.properties && now.every((value) => value === "" || value === false));
      const value = blank && !needed ? undefined : input.read();
      if (value !== undefined) return value;
      if (nullable) return required || initial != null ? null : undefined;
      if (schema.type === "string" && initial && !schema.enum && !schema.format) return "";
      if (needed) throw new Problem(REQUIRED);
    };
    const noting = () => {
      try {
        return read();
      } catch (error) {
        if (!(error instanceof Problem)) throw error;
        this.#errors[path] = error.message;
      }
    };
    return { node, read: noting };
  }

  #label(name, schema, input, needed, path) {
    const [id, hint, problem] = [nextId(), el("p.hint", { id: nextId(), dir: "auto" }), el("p.problem", { id: nextId() })];
    hint.append([schema.description, input.hint].filter(Boolean).join(" "));
    const title = [String(schema.title ?? sentence(name.replaceAll("_", " "))), !needed && el("small", null, " optional")];
    const node = input.grouped
      ? el("fieldset.field", null, el("legend", { dir: "auto" }, ...title), hint, input.node, problem)
      : el("div.field", null, el("label", { htmlFor: id, dir: "auto" }, ...title), hint, input.node, problem);
    const control = Object.assign(input.grouped ? node : input.node, { id });
    control.setAttribute("aria-describedby", `${hint.id} ${problem.id}`);
    if (needed && !input.grouped) control.ariaRequired = "true";
    this.#fields.set(path, { node, problem, control });
    return node;
  }
}

/** What the controls in `node` hold, less any password. `fill` puts it back. */
export const contents = (node) => controlsIn(node).map((control) => (control.type === "password" ? "" : held(control)));

export function fill(node, values) {
  controlsIn(node).forEach((control, i) => (control[ticks(control) ? "checked" : "value"] = values[i] ?? ""));
}
