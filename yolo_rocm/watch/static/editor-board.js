// The picture on which a region is chosen, drawn and moved. Points are fractions of the picture.

import { svg, update } from "./elements.js";
import { Screen } from "./pictures.js";
import { shapes } from "./shapes.js";

const PICTURE_MS = 250;
// These three are in screen pixels.
const EDGE_SNAP = 6;
const DRAG_START = 8;
const reach = (event) => (event.pointerType === "mouse" ? 10 : 22);

const rectangle = ([[x1, y1], [x2, y2]]) => [[x1, y1], [x2, y1], [x2, y2], [x1, y2]];
const corners = ({ kind, points }) => (kind !== "line" && points.length === 2 ? rectangle(points) : points);
const edges = (points) => points.map((point, index) => [point, points[(index + 1) % points.length]]);

// How far `point` is from each edge of a polygon.
const distances = ([x, y], points) =>
  edges(points).map(([[x1, y1], [x2, y2]]) => {
    const [dx, dy] = [x2 - x1, y2 - y1];
    const share = Math.max(0, Math.min(1, ((x - x1) * dx + (y - y1) * dy) / (dx * dx + dy * dy) || 0));
    return Math.hypot(x - x1 - share * dx, y - y1 - share * dy);
  });

const encloses = ([x, y], points) =>
  edges(points).filter(([[x1, y1], [x2, y2]]) => y1 > y !== y2 > y && x < x1 + ((y - y1) * (x2 - x1)) / (y2 - y1))
    .length % 2 === 1;

// Moves the points together, and no further out of the picture than they are.
function shifted(points, from, to) {
  const [dx, dy] = [0, 1].map((axis) => {
    const values = points.map((point) => point[axis]);
    const [least, most] = [Math.min(0, -Math.min(...values)), Math.max(0, 1 - Math.max(...values))];
    return Math.max(least, Math.min(most, to[axis] - from[axis]));
  });
  return points.map(([x, y]) => [x + dx, y + dy]);
}

// `onChoose` gets the region that was tapped, and `onShape` the draft's points after a gesture,
// and whether further taps add corners.
export class Board {
  layer = svg("svg", { id: "drawing", role: "img", "aria-label": "The drawing area" });
  #regions = [];
  #draft = null;
  #gesture = null;

  constructor(isOpen, onChoose, onShape) {
    Object.assign(this, { onChoose, onShape });
    this.screen = new Screen(PICTURE_MS, isOpen, () => this.#draw());
    this.screen.regions.after(this.layer);
    const on = (type, act) => this.layer.addEventListener(type, (event) => event.isPrimary && act(event));
    on("pointerdown", (event) => this.#press(event));
    on("pointermove", (event) => this.#move(event));
    on("pointerup", () => this.#release());
    on("pointercancel", () => {
      this.#gesture = null;
      this.#draw();
    });
  }

  show(regions, draft) {
    if (draft !== this.#draft) this.#gesture = null;
    [this.#regions, this.#draft] = [regions.filter((one) => one.points && one.id !== draft?.id), draft];
    this.layer.classList.toggle("active", Boolean(draft));
    this.#draw();
  }

  #draw() {
    const view = this.screen.view;
    if (!view) return;
    const inPixels = (points) => points.map(([x, y]) => [x * view.width, y * view.height]);
    const points = this.#gesture?.points ?? this.#draft?.points ?? [];
    const drawn = points.length > 1 ? [{ ...this.#draft, points, isDraft: true }] : [];
    const all = [...this.#regions, ...drawn].map((one) => ({ ...one, points: inPixels(corners(one)) }));
    const handles = inPixels(points).map(([cx, cy]) => svg("circle", { cx, cy, r: 6 * view.unit }));
    this.layer.setAttribute("viewBox", `0 0 ${view.width} ${view.height}`);
    // A touch ends if the element under the finger is replaced, so only the layer takes touches.
    update(this.layer, [svg("g", { "pointer-events": "none" }, ...shapes(all, view), ...handles)]);
  }

  #pointAt({ clientX, clientY }) {
    const { width, height, unit } = this.screen.view;
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(this.layer.getScreenCTM().inverse());
    const margin = EDGE_SNAP * unit;
    const fraction = (value, size) => (value < margin ? 0 : value > size - margin ? 1 : value / size);
    return [fraction(x, width), fraction(y, height)];
  }

  #onScreen([x, y]) {
    const { width, height, unit } = this.screen.view;
    return [(x * width) / unit, (y * height) / unit];
  }

  #apart(a, b) {
    return Math.hypot(...this.#onScreen([a[0] - b[0], a[1] - b[1]]));
  }

  // The nearest edge within reach, or -1, and how far that is. Inside counts as barely in reach.
  #touch(region, { start, reach }) {
    const away = distances(this.#onScreen(start), corners(region).map((point) => this.#onScreen(point)));
    const least = Math.min(...away);
    if (least < reach) return { edge: away.indexOf(least), distance: least };
    return encloses(start, corners(region)) ? { edge: -1, distance: reach + least } : null;
  }

  #press(event) {
    if (event.button || !this.screen.view) return;
    this.layer.setPointerCapture(event.pointerId);
    const start = this.#pointAt(event);
    const away = (this.#draft?.points ?? []).map((point) => this.#apart(point, start));
    const corner = Math.min(...away) < reach(event) ? away.indexOf(Math.min(...away)) : -1;
    this.#gesture = { start, corner, reach: reach(event) };
  }

  #move(event) {
    const [gesture, draft] = [this.#gesture, this.#draft];
    if (!gesture || !draft) return;
    const point = this.#pointAt(event);
    if (!gesture.points && this.#apart(point, gesture.start) < DRAG_START) return;
    if (gesture.corner >= 0) gesture.points = draft.points.with(gesture.corner, point);
    else if (draft.points.length < 2) gesture.points = corners({ ...draft, points: [gesture.start, point] });
    else if (this.#touch(draft, gesture)) gesture.points = shifted(draft.points, gesture.start, point);
    this.#draw();
  }

  #release() {
    const [gesture, draft] = [this.#gesture, this.#draft];
    this.#gesture = null;
    if (!gesture) return;
    if (gesture.points) {
      const isOpen = draft.isOpen && gesture.points.length === draft.points.length;
      return this.onShape(gesture.points, isOpen);
    }
    if (gesture.corner >= 0) return;
    if (draft?.isOpen) {
      return this.onShape([...draft.points, gesture.start], draft.kind !== "line" || !draft.points.length);
    }
    const touch = draft && this.#touch(draft, gesture);
    if (touch?.edge >= 0 && draft.kind !== "line") {
      return this.onShape(corners(draft).toSpliced(touch.edge + 1, 0, gesture.start), false);
    }
    const touched = this.#regions.map((region) => ({ region, ...this.#touch(region, gesture) }));
    const [nearest] = touched.filter((one) => "edge" in one).sort((a, b) => a.distance - b.distance);
    if (nearest && !touch) this.onChoose(nearest.region);
  }
}
