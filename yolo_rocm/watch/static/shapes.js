// Draws regions in a picture's pixels. `unit` is how many of those one screen pixel covers.

import { svg } from "./elements.js";

const CLASSES = { line: "line", zone: "zone", "ignored area": "ignore" };
const FONT = 13;
const ARROW = 26;

const middle = (points) =>
  [0, 1].map((axis) => points.reduce((sum, point) => sum + point[axis], 0) / points.length);

const outlined = (tag, points) =>
  [{ class: "halo" }, {}].map((more) => svg(tag, { points: points.join(" "), ...more }));

function caption(text, [x, y], { width, height, unit }) {
  const inside = (value, margin, size) => Math.max(margin, Math.min(value, size - margin));
  const place = {
    x: inside(x, Math.min(0.32 * FONT * unit * text.length, width / 2), width),
    y: inside(y, FONT * unit * 0.7, height),
  };
  return svg("text", { ...place, "font-size": FONT * unit }, text);
}

// For a line drawn from top to bottom, left to right is in.
function lineParts(name, points, view) {
  const [[x1, y1], [x2, y2]] = points;
  const length = Math.hypot(x2 - x1, y2 - y1) / view.unit || 1;
  const [dx, dy] = [(x2 - x1) / length, (y2 - y1) / length];
  const [x, y] = middle(points);
  const at = (inwards, along = 0) => [x + inwards * dy + along * dx, y - inwards * dx + along * dy];
  const tip = at(ARROW);
  const nameOffset = 12 + (0.3 * FONT * name.length * Math.abs(dy)) / view.unit;
  return [
    ...outlined("polyline", points),
    ...outlined("polyline", [at(0), tip, at(ARROW - 7, 5), tip, at(ARROW - 7, -5)]),
    caption("in", at(ARROW + 11), view),
    caption(name, at(-nameOffset), view),
  ];
}

export function shape({ kind, name, points }, view) {
  const parts =
    kind === "line"
      ? lineParts(name, points, view)
      : [...outlined("polygon", points), caption(name || "ignored", middle(points), view)];
  return svg("g", { class: CLASSES[kind] }, ...parts);
}
