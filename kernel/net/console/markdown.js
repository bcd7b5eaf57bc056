// An agent's Markdown, drawn as it streams. The library only parses: its tokens become nodes here, and never HTML.
//
// Blocks that later text cannot change are left alone. The rest are parsed again, and the page is patched to match,
// which keeps the reader's selection and a code block's scroll position.

import { copyButton, el } from "./dom.js";
import MarkdownIt from "./vendor/markdown-it.js";

// Long code and long paragraphs are cut into pieces, so that the browser lays out only the last one again.
const PIECE_CHARACTERS = 4000;
// A huge unfinished block is drawn less often, and so takes at most a tenth of the page's time.
const REST_FACTOR = 9;
const FRAME_MS = 16;
const SAFE_LINK = /^(https?:\/\/|mailto:)/i;

const parser = new MarkdownIt({ html: false, linkify: true });
parser.linkify.set({ fuzzyLink: false }); // Or main.py would be a link.

export class Markdown {
  node = el("div.text");
  #text = "";
  #settled = { text: "", blocks: 0 };
  #drawn = [];
  #timer = null;
  #restUntil = 0;

  show(text) {
    this.#text = text;
    const rest = this.#restUntil - performance.now();
    if (rest < FRAME_MS) this.#draw();
    else this.#timer ??= setTimeout(() => this.#draw(), rest);
  }

  #draw() {
    clearTimeout(this.#timer);
    this.#timer = null;
    const [start, text] = [performance.now(), this.#text.replace(/\r\n?/g, "\n")];
    let [from, env] = [text.startsWith(this.#settled.text) ? this.#settled : { text: "", blocks: 0 }, {}];
    let tokens = parser.parse(text.slice(from.text.length), env);
    // A link's definition reaches any block, so text that has one is read whole.
    if (env.references && from.text) [from, tokens] = [{ text: "", blocks: 0 }, parser.parse(text, {})];
    const blocks = shapes(tokens);
    patch(this.node, this.#drawn, blocks, from.blocks);

    // Two whole lines say what a block is, since a table's second line makes it one. Those before it are final.
    const lines = text.slice(from.text.length).split("\n");
    const open = env.references ? 0 : blocks.findLastIndex(({ line }) => line < lines.length - 2);
    const length = open > 0 ? lines.slice(0, blocks[open].line).join("\n").length + 1 : 0;
    this.#settled = { text: text.slice(0, from.text.length + length), blocks: from.blocks + Math.max(open, 0) };
    const huge = text.length - from.text.length > PIECE_CHARACTERS;
    this.#restUntil = huge ? performance.now() + REST_FACTOR * (performance.now() - start) : 0;
  }
}

// A shape is what a node should be: `{kind, properties, children}`, or `{text}`.
const shape = (kind, properties = {}, children = []) => ({ kind, properties, children });

function link(address) {
  if (!SAFE_LINK.test(address)) return shape("span", { title: address });
  return shape("a", { href: address, title: address, target: "_blank", rel: "noopener noreferrer" });
}

function opened(token) {
  if (token.tag === "a") return link(token.attrGet("href"));
  if (token.tag === "ol") return shape("ol", { dir: "auto", start: token.attrGet("start") ?? 1 });
  if (/^t[hd]$/.test(token.tag)) return shape(token.tag, { className: token.attrGet("style")?.split(":")[1] ?? "" });
  // The page's own title is its one h1.
  if (/^h\d$/.test(token.tag)) return shape(`h${Math.min(Number(token.tag[1]) + 1, 6)}`, { dir: "auto" });
  if (token.tag === "table") return shape("table", { dir: "auto", tabIndex: 0 });
  return shape(token.tag, token.block && token.level === 0 ? { dir: "auto" } : {});
}

function code({ content, info }) {
  const pieces = [];
  for (let at = 0, end; at < content.length; at = end) {
    end = content.indexOf("\n", at + PIECE_CHARACTERS) + 1 || content.length;
    pieces.push(shape("code", {}, [{ text: content.slice(at, end) }]));
  }
  const language = shape("span", {}, [{ text: info.trim().split(/\s/)[0] }]);
  return shape("figure", {}, [shape("figcaption", {}, [language, shape("copy")]), shape("pre", { tabIndex: 0 }, pieces)]);
}

/** The top-level shapes. One that begins a block has its `line`. */
function shapes(tokens) {
  const stack = [shape("root")];
  const add = (child, token) => {
    if (stack.length === 1) child.line = token?.map[0];
    stack.at(-1).children.push(child);
    return child;
  };
  let written = 0;
  const write = (text) => {
    const last = stack.at(-1).children.at(-1);
    if (last && !last.kind) last.text += text;
    else if (text) add({ text });
    written += text.length;
  };
  const take = (token) => {
    if (token.hidden) return;
    if (token.block) written = 0;
    if (token.nesting === 1) stack.push(add(opened(token), token));
    else if (token.nesting === -1) stack.pop();
    else if (token.type === "inline") token.children.forEach(take);
    else if (token.type === "fence" || token.type === "code_block") add(code(token), token);
    else if (token.type === "code_inline") add(shape("code", {}, [{ text: token.content }]));
    else if (token.type === "hr") add(shape("hr"), token);
    else if (token.type === "image") {
      // Fetching it would tell its host what the agent put in the address.
      const holder = stack.some(({ kind }) => kind === "a") ? shape("span") : link(token.attrGet("src"));
      add(holder).children.push({ text: token.content ? `Image: ${token.content}` : "Image" });
    } else if (!token.type.endsWith("break")) write(token.content);
    else {
      write("\n");
      if (written < PIECE_CHARACTERS || stack.at(-1).kind !== "p") return;
      stack.pop();
      stack.push(add(shape("p", { dir: "auto", className: "continued" })));
      written = 0;
    }
  };
  tokens.forEach(take);
  return stack[0].children;
}

function create({ kind, properties }) {
  if (kind !== "copy") return kind ? el(kind, properties) : new Text();
  return copyButton((control) => control.closest("figure").lastChild.textContent.replace(/\n$/, ""));
}

function alike(a, b) {
  return a.kind === b.kind && (!a.kind || Object.keys({ ...a.properties, ...b.properties }).every((name) => a.properties[name] === b.properties[name]));
}

/** Make the children of `parent`, which `drawn` describes, into `wanted` from index `first` on. */
function patch(parent, drawn, wanted, first = 0) {
  for (const { node } of drawn.splice(first + wanted.length)) node.remove();
  wanted.forEach((next, i) => {
    const old = drawn[first + i];
    const kept = old && alike(old, next) ? old : { node: create(next), text: "", children: [] };
    const { node } = (drawn[first + i] = Object.assign(next, { node: kept.node }));
    if (next.kind) patch(node, kept.children, next.children);
    else if (!next.text.startsWith(kept.text)) node.data = next.text;
    else if (next.text.length > kept.text.length) node.appendData(next.text.slice(kept.text.length));
    if (!old) parent.append(node);
    else if (old !== kept) old.node.replaceWith(node);
  });
}
