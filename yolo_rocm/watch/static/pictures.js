// Pictures need the key, which an <img> cannot send, so they are fetched and drawn on canvases.

import { call } from "./client.js";
import { html, svg, update } from "./elements.js";
import { shape } from "./shapes.js";

const PATIENCE_MS = 5000;
const AT_ONCE = 3; // A browser opens six connections to a server, and the status needs one.

const waiting = [];
let running = 0;

// Gives `bitmap` or `error`, or neither if the picture is no longer wanted when its turn comes.
export async function fetchPicture(route, query, isWanted = () => true) {
  if (running < AT_ONCE) running++;
  else await new Promise((resolve) => waiting.push(resolve));
  try {
    if (!isWanted()) return {};
    const signal = AbortSignal.timeout(PATIENCE_MS);
    const reply = await call(`${route}?${new URLSearchParams(query)}`, { signal });
    if (signal.aborted) return { error: `The picture took over ${PATIENCE_MS / 1000} s to come.` };
    return reply.error ? reply : { bitmap: await createImageBitmap(reply.image) };
  } catch {
    return { error: "The picture is damaged." };
  } finally {
    if (waiting.length) waiting.shift()();
    else running--;
  }
}

// The canvas holds no more pixels than the screen shows at `width`.
export function paint(canvas, bitmap, width = Infinity) {
  const scale = Math.min(1, (width * devicePixelRatio) / bitmap.width);
  canvas.width = Math.ceil(bitmap.width * scale);
  canvas.height = Math.ceil(bitmap.height * scale);
  const context = canvas.getContext("2d");
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  bitmap.close();
}

// A camera's live picture under its regions. Whenever it is not being refreshed, it is covered.
export class Screen {
  canvas = html("canvas", { role: "img" });
  regions = svg("svg", { "aria-hidden": true });
  cover = html("p", { class: "cover" });
  element = html("div", { class: "screen" }, this.canvas, this.regions, this.cover);
  #camera = null;
  #isInView = false;
  #run = null;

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
    update(this.regions, this.#camera.regions.map((region) => shape(region, view)));
    this.onLayout();
  }

  #coverWith(problem) {
    const parts = problem
      ? [html("strong", {}, "Unavailable"), html("small", {}, problem)]
      : [html("span", {}, this.isAllowed() ? "Loading…" : "Paused")];
    update(this.cover, parts);
    this.cover.classList.toggle("bad", Boolean(problem));
    this.cover.hidden = false;
  }

  #startOrStop() {
    const isSeen = this.#isInView && !document.hidden && this.isAllowed();
    const isWanted = isSeen && this.#camera && !this.#camera.problem;
    if (isWanted && this.#run) return;
    this.#coverWith(this.#camera?.problem);
    this.#run = isWanted ? {} : null;
    if (isWanted) this.#refresh(this.#run);
  }

  async #refresh(run) {
    const isCurrent = () => run === this.#run;
    if (!isCurrent()) return;
    const start = performance.now();
    const query = { camera: this.#camera.name };
    const { bitmap, error } = await fetchPicture("v1/picture", query, isCurrent);
    if (!isCurrent()) return bitmap?.close();
    if (error) this.#coverWith(error);
    else paint(this.canvas, bitmap, this.element.clientWidth);
    this.cover.hidden = !error;
    setTimeout(() => this.#refresh(run), this.intervalMs - (performance.now() - start));
  }
}
