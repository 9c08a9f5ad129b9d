// An object's picture, small and cropped to it. It is fetched when it comes into view.

import { html } from "./elements.js";
import { fetchPicture, inBackground, paint } from "./pictures.js";

const LARGEST_SIDE = 320;
const RETRY_MS = 5000;
export const NOT_FOUND = 404;
export const DELETED = "Pictures are deleted sooner than events.";

export class Thumbnail {
  element = html("span", { class: "thumbnail" });
  #name = null;
  #isInView = false;
  #isDue = false;
  #observer = new IntersectionObserver(
    (entries) => {
      this.#isInView = entries.at(-1).isIntersecting;
      if (this.#isInView) inBackground(() => this.#load());
    },
    { rootMargin: "200px 0px" },
  );

  // Also fetches the same name again, as a better frame may have replaced it.
  show(name) {
    [this.#name, this.#isDue] = [name, true];
    this.#observer.disconnect();
    this.#observer.observe(this.element);
  }

  close() {
    this.#isDue = false;
    this.#observer.disconnect();
  }

  async #load() {
    if (!this.#isInView || !this.#isDue) return;
    this.close();
    const name = this.#name;
    const side = Math.min(LARGEST_SIDE, Math.ceil(this.element.clientWidth * devicePixelRatio)) || LARGEST_SIDE;
    const { bitmap, error, status } = await fetchPicture("v1/snapshot", { name, side, crop: 1 });
    if (name !== this.#name) return bitmap?.close();
    if (bitmap) return this.element.replaceChildren(paint(html("canvas", {}), bitmap));
    const cause = status === NOT_FOUND ? DELETED : error;
    this.element.replaceChildren(html("small", { title: cause }, html("strong", {}, "No picture"), cause));
    if (status !== NOT_FOUND) setTimeout(() => this.element.isConnected && this.show(this.#name), RETRY_MS);
  }
}
