// Images and files: those waiting in the message box, and those that a turn was sent with.

import { arrange, button, byId, cached, download, el } from "./dom.js";
import { attempt, dismiss, toast } from "./notices.js";
import { keepingFocus } from "./slips.js";
import { visible } from "./values.js";

const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const REFUSED = "Not attached";
const SIZE = new Intl.NumberFormat([], { maximumSignificantDigits: 3 });
const size = (bytes) => (bytes < 1e6 ? `${SIZE.format(bytes / 1e3)} kB` : `${SIZE.format(bytes / 1e6)} MB`);

/** The files that are picked, pasted or dropped. */
export class Tray {
  #files = [];
  #chips = new WeakMap();

  constructor(client) {
    const add = (files) => {
      const all = [...this.#files, ...files];
      const [total, most] = [all.reduce((sum, file) => sum + file.size, 0), client.limits.image_bytes];
      if (total > most) return toast(REFUSED, new Error(`that makes ${size(total)}, and a message may carry ${size(most)}`));
      dismiss(REFUSED);
      this.files = all;
    };
    const take = (event, { files }) => {
      if (!files.length) return;
      event.preventDefault();
      add(files);
    };
    byId("attach").onclick = () => byId("picker").click();
    byId("picker").onchange = ({ target }) => {
      add(target.files);
      target.value = "";
    };
    // Cells copied from a spreadsheet come with a picture of themselves.
    byId("message").onpaste = (event) => event.clipboardData.types.includes("text/rtf") || take(event, event.clipboardData);
    byId("main").ondragover = (event) => void (event.dataTransfer.types.includes("Files") && event.preventDefault());
    byId("main").ondrop = (event) => take(event, event.dataTransfer);
  }

  get files() {
    return this.#files;
  }

  set files(files) {
    this.#files = files;
    keepingFocus(() => arrange(byId("attached"), files.map((file) => cached(this.#chips, file, () => this.#chip(file)))));
  }

  #chip(file) {
    const remove = button("quiet", "×", () => (this.files = this.#files.filter((other) => other !== file)));
    remove.ariaLabel = `Remove ${file.name}`;
    return el("li", null, el("span", null, visible(file.name)), el("small", null, size(file.size)), remove);
  }
}

function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(new Error(`${file.name} could not be read. It may be a folder, or have changed`));
    reader.readAsDataURL(file);
  });
}

/** The `images` and `files` that `send` takes. */
export async function encode(all) {
  const [images, files] = [[], []];
  for (const file of all) {
    const [media_type, data] = [file.type || "application/octet-stream", await base64(file)];
    if (IMAGE_TYPES.includes(media_type) && data) images.push({ media_type, data });
    else files.push({ name: file.name, media_type, data });
  }
  return { images, files };
}

const decode = ({ name = "image", media_type: type, data }) => new File([Uint8Array.from(atob(data), (byte) => byte.charCodeAt(0))], name, { type });

/** What a turn was sent with, as files again. */
export async function sentWith(turn, session) {
  const [images, files] = await Promise.all([turn.image_count ? session.images(turn.id) : [], turn.file_names.length ? session.files(turn.id) : []]);
  return [...images, ...files].map(decode);
}

/** They load on demand, since each message may carry many megabytes. */
export function attachmentsView(turn, session) {
  const draw = ({ media_type, data }) => el("img", { src: `data:${media_type};base64,${data}`, alt: "Attached image" });
  const load = attempt("Could not load the images", async () => {
    const images = (await session.images(turn.id)).map(draw);
    keepingFocus(() => show.replaceWith(...images));
  });
  const show = turn.image_count && button("link", `Show images (${turn.image_count})`, load);
  const save = (i) => attempt("Could not load the file", async () => download(turn.file_names[i], decode((await session.files(turn.id))[i])));
  return el("div.attachments", null, show, ...turn.file_names.map((name, i) => button("link", visible(name), save(i))));
}
