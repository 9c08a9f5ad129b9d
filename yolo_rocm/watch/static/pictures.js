// Pictures need the key, which an <img> cannot send, so they are fetched and drawn on canvases.

import { call } from "./client.js";
import { html, svg, update } from "./elements.js";
import { shapes } from "./shapes.js";
import { moment } from "./times.js";

const PATIENCE_MS = 15000;
const STALE_MS = 2500;
// A live picture that takes longer than the first is followed by a smaller one.
const [SLOW_MS, QUICK_MS] = [700, 350];
const [LEAST_SIDE, LARGEST_SIDE] = [240, 1280];

// Runs at most `count` tasks at once.
function queue(count) {
  const waiting = [];
  return async (task) => {
    if (count) count--;
    else await new Promise((resolve) => waiting.push(resolve));
    try {
      return await task();
    } finally {
      if (waiting.length) waiting.shift()();
      else count++;
    }
  };
}

// A browser opens six connections to a server. With a queue each, live pictures never wait for
// thumbnails, and one connection is left for the status.
const live = queue(3);
export const inBackground = queue(2);

// Gives the JPEG as `image` and decoded as `bitmap`, or else `error`.
export async function fetchPicture(route, query) {
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const reply = await call(`${route}?${new URLSearchParams(query)}`, { signal });
  if (reply.aborted) return { error: `The picture took over ${PATIENCE_MS / 1000} s to come.` };
  try {
    return reply.error ? reply : { ...reply, bitmap: await createImageBitmap(reply.image) };
  } catch {
    return { error: "The picture is damaged." };
  }
}

export function paint(canvas, bitmap) {
  [canvas.width, canvas.height] = [bitmap.width, bitmap.height];
  canvas.getContext("2d").drawImage(bitmap, 0, 0);
  bitmap.close();
  return canvas;
}

// A camera's live picture under its regions. Whenever it is not being refreshed, it is covered,
// and while the next one is late, it says how old it is.
export class Screen {
  canvas = html("canvas", { role: "img" });
  regions = svg("svg", { "aria-hidden": true });
  cover = html("p", { class: "cover" });
  age = html("p", { class: "age", hidden: "" });
  element = html("div", { class: "screen" }, this.canvas, this.regions, this.age, this.cover);
  #camera = null;
  #isInView = false;
  #run = null;
  #side = LARGEST_SIDE; // The most that the link has lately carried in time.
  #ageTimer = null;

  constructor(intervalMs, isAllowed, onLayout = () => {}) {
    Object.assign(this, { intervalMs, isAllowed, onLayout });
    new IntersectionObserver((entries) => {
      this.#isInView = entries.at(-1).isIntersecting;
      this.#startOrStop();
    }).observe(this.element);
    new ResizeObserver(() => this.#drawRegions()).observe(this.element);
    document.addEventListener("visibilitychange", () => this.#startOrStop());
  }

  // The picture's size, and how many of its pixels one screen pixel covers.
  get view() {
    const { width, height } = this.#camera ?? {};
    const { clientWidth, clientHeight } = this.element;
    if (!width || !clientWidth) return null;
    return { width, height, unit: Math.max(width / clientWidth, height / clientHeight) };
  }

  show(camera) {
    if (camera.name !== this.#camera?.name) this.#run = null;
    this.#camera = camera;
    this.canvas.ariaLabel = `The live picture of ${camera.name}`;
    this.#drawRegions();
    this.#startOrStop();
  }

  #drawRegions() {
    const view = this.view;
    if (!view) return;
    this.regions.setAttribute("viewBox", `0 0 ${view.width} ${view.height}`);
    update(this.regions, shapes(this.#camera.regions, view));
    this.onLayout();
  }

  #coverWith(problem) {
    const since = this.#camera?.problem_since;
    const parts = problem
      ? [html("strong", {}, since ? `Unavailable since ${moment(since)}` : "Unavailable"), html("small", {}, problem)]
      : [html("span", {}, this.isAllowed() ? "Loading…" : "Paused")];
    update(this.cover, parts);
    this.cover.classList.toggle("bad", Boolean(problem));
    this.cover.hidden = false;
    clearTimeout(this.#ageTimer);
    this.age.hidden = true;
  }

  #showAge(takenAt) {
    const age = performance.now() - takenAt;
    this.age.hidden = age < STALE_MS;
    this.age.textContent = `Delayed: this picture is ${Math.round(age / 1000)} s old`;
    clearTimeout(this.#ageTimer);
    this.#ageTimer = setTimeout(() => this.#showAge(takenAt), 500);
  }

  #startOrStop() {
    const isSeen = this.#isInView && !document.hidden && this.isAllowed();
    const isWanted = isSeen && this.#camera && !this.#camera.problem;
    if (isWanted && this.#run) return;
    this.#coverWith(this.#camera?.problem);
    this.#run = isWanted ? {} : null;
    if (isWanted) this.#refresh(this.#run);
  }

  // Asks for no more pixels than the screen shows, or than the link carries in time.
  async #refresh(run) {
    const [start, view] = [performance.now(), this.view];
    if (run !== this.#run) return;
    const shown = view ? (Math.max(view.width, view.height) / view.unit) * devicePixelRatio : Infinity;
    const side = Math.ceil(Math.max(LEAST_SIDE, Math.min(shown, this.#side)));
    const { bitmap, error, askedAt } = await live(async () => {
      if (run !== this.#run) return {};
      return { askedAt: performance.now(), ...(await fetchPicture("v1/picture", { camera: this.#camera.name, side })) };
    });
    if (run !== this.#run) return bitmap?.close();
    const spent = performance.now() - start;
    // A JPEG's bytes grow with the square of its side.
    const growth = spent > SLOW_MS ? 0.9 * Math.sqrt(SLOW_MS / spent) : spent < QUICK_MS ? 1.15 : 1;
    this.#side = Math.min(LARGEST_SIDE, side * growth);
    if (error) {
      this.#coverWith(error);
    } else {
      paint(this.canvas, bitmap);
      this.cover.hidden = true;
      this.#showAge(askedAt);
    }
    setTimeout(() => this.#refresh(run), this.intervalMs - spent);
  }
}
