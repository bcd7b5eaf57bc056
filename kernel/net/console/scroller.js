// Follows the end of the transcript, but only while the reader is there.

const SLACK_PX = 4;
// Nearer the end than this, the button that jumps there is not worth its room.
const JUMP_PX = 120;

export class Scroller {
  #box; #jump;
  #following = true;
  #top = 0;
  #still = false;

  constructor(box, content, jump) {
    [this.#box, this.#jump] = [box, jump];
    box.addEventListener("scroll", () => this.#look(), { passive: true });
    // Opening something to read it must not carry it out of sight.
    box.addEventListener("click", ({ target }) => {
      if (!target.closest("summary, .link, .options")) return;
      this.#following = false;
      requestAnimationFrame(() => this.#look());
    });
    jump.onclick = () => {
      this.toEnd();
      box.focus();
    };
    const observer = new ResizeObserver(() => {
      this.#look();
      if (this.#following) this.toEnd();
    });
    observer.observe(box);
    observer.observe(content);
  }

  /** Begin on other content. A `still` one is read from its top, and its end is never followed. */
  start(still) {
    [this.#still, this.#following] = [still, !still];
    this.#top = this.#box.scrollTop = still ? 0 : this.#box.scrollHeight;
    this.#look();
  }

  toEnd() {
    this.#box.scrollTop = this.#box.scrollHeight;
    this.#look();
  }

  /** If following the end has put the top of `node` out of sight, go back to it. */
  reveal(node) {
    const hidden = this.#box.getBoundingClientRect().top - node.getBoundingClientRect().top;
    if (!this.#following || hidden <= 0) return;
    this.#box.scrollTop -= hidden;
    this.#look();
  }

  /** Make a change above `anchor` without moving it on the screen. */
  holding(anchor, change) {
    const before = anchor.getBoundingClientRect().top;
    change();
    this.#box.scrollTop += anchor.getBoundingClientRect().top - before;
    this.#top = this.#box.scrollTop;
  }

  /** Call just before and after drawing, so that a page that shrinks is not taken for a reader going up. */
  around(draw) {
    this.#look();
    draw();
    if (this.#following) this.toEnd();
  }

  #look() {
    const { scrollTop, scrollHeight, clientHeight } = this.#box;
    const below = scrollHeight - scrollTop - clientHeight;
    if (below <= SLACK_PX) this.#following = !this.#still;
    else if (scrollTop < this.#top) this.#following = false;
    this.#top = scrollTop;
    this.#jump.hidden = this.#following || below < JUMP_PX;
  }
}
