// A camera's latest objects. They follow what happens only while nobody can be aiming at one.

import { link, query } from "./address.js";
import { html } from "./elements.js";
import { Loader } from "./loader.js";
import { ObjectList } from "./objects.js";

const COUNT = 5;
const REFRESH_MS = 1500;
const AIMING_MS = 4000;

// A finger gives no sign that it is aiming, so on a touch screen they wait for their button.
let heldUntil = matchMedia("(pointer: coarse)").matches ? Infinity : 0;
for (const type of ["pointermove", "pointerdown"]) {
  addEventListener(type, ({ pointerType }) => {
    heldUntil = pointerType === "mouse" ? performance.now() + AIMING_MS : Infinity;
  });
}

export class RecentObjects {
  #list = new ObjectList({ isBrief: true });
  #note = html("small", {});
  #loader = new Loader(REFRESH_MS, (reply) => this.#show(reply));

  constructor(camera) {
    this.path = `v1/objects?${query({ camera, limit: COUNT })}`;
    const href = link({ view: "history", camera });
    const all = html("a", { href, "aria-label": `See all objects of ${camera}` }, "See all");
    const header = html("header", {}, html("h4", {}, "Latest"), this.#list.newButton, all);
    this.element = html("div", { class: "recent" }, header, this.#list.element, this.#note);
  }

  refresh() {
    const { top, bottom } = this.element.getBoundingClientRect();
    if (bottom > 0 && top < innerHeight * 1.5) this.#loader.load(this.path);
  }

  clear() {
    this.#loader.cancel();
    this.#list.clear();
  }

  #show(reply) {
    this.#note.textContent = reply.error ?? (reply.objects.length ? "" : "Nothing has been seen yet.");
    this.#note.className = reply.error ? "bad" : "";
    if (reply.error) return;
    const isInUse = this.#list.element.matches(":hover, :has(:focus-visible)") || document.querySelector(":modal");
    this.#list.show(reply, { mayMove: !isInUse && performance.now() > heldUntil });
  }
}
