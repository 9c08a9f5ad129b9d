// Draws regions in a picture's pixels. `unit` is how many of those one screen pixel covers.

import { svg } from "./elements.js";

export const CLASSES = { line: "line", zone: "zone", "ignored area": "ignore" };
// These three are in screen pixels.
const FONT = 13;
const ROW = 17;
const ARROW = 26;
// Where a name is tried, nearest first: in its own widths across, and in rows down.
const SHIFTS = [0, -1, 1]
  .flatMap((across) => [0, -1, 1, -2, 2, -3, 3, -4, 4, -5, 5].map((down) => [across, down]))
  .sort(([x1, y1], [x2, y2]) => Math.hypot(3 * x1, y1) - Math.hypot(3 * x2, y2));

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `600 ${FONT}px ${getComputedStyle(document.body).fontFamily}`;
const textWidth = (text) => ruler.measureText(text).width + 6;

const clamp = (value, margin, size) => Math.max(margin, Math.min(value, size - margin));

const middle = (points) =>
  [0, 1].map((axis) => points.reduce((sum, point) => sum + point[axis], 0) / points.length);

const outlined = (tag, points) =>
  [{ class: "halo" }, {}].map((more) => svg(tag, { points: points.join(" "), ...more }));

export const isOutside = ({ points }, { width, height }) =>
  [width, height].some(
    (size, axis) => points.every((one) => one[axis] > size) || points.every((one) => one[axis] < 0),
  );

// Gives a function that puts a text as near to a point as the earlier texts allow.
function captioner({ width, height, unit }) {
  const taken = [];
  const overlap = (a, b) =>
    Math.max(0, (a.width + b.width) / 2 - Math.abs(a.x - b.x)) *
    Math.max(0, (ROW - 1) * unit - Math.abs(a.y - b.y));
  const covered = (box) => taken.reduce((sum, other) => sum + overlap(box, other), 0);
  return (text, [x, y]) => {
    const own = Math.min(textWidth(text) * unit, width);
    const boxes = SHIFTS.map(([across, down]) => ({
      x: clamp(x + across * own, own / 2, width),
      y: clamp(y + down * ROW * unit, (ROW * unit) / 2, height),
      width: own,
    }));
    const best = boxes.reduce((a, b) => (covered(b) < covered(a) ? b : a));
    taken.push(best);
    return svg("text", { x: best.x, y: best.y, "font-size": FONT * unit }, text);
  };
}

// For a line drawn from top to bottom, left to right is in.
function line(name, points, [x, y], unit) {
  const [[x1, y1], [x2, y2]] = points;
  const length = Math.hypot(x2 - x1, y2 - y1) / unit || 1;
  const [dx, dy] = [(x2 - x1) / length, (y2 - y1) / length];
  const at = (inwards, along = 0) => [x + inwards * dy + along * dx, y - inwards * dx + along * dy];
  const tip = at(ARROW);
  const arrow = [at(0), tip, at(ARROW - 7, 5), tip, at(ARROW - 7, -5)];
  return {
    strokes: [...outlined("polyline", points), ...outlined("polyline", arrow)],
    tip: at(ARROW + 11),
    place: at(-12 - (textWidth(name) * Math.abs(dy)) / unit / 2),
  };
}

// The regions' outlines, and over them their names. One outside the picture has neither.
export function shapes(regions, view) {
  const caption = captioner(view);
  const inside = ([x, y]) => [clamp(x, 0, view.width), clamp(y, 0, view.height)];
  const drawings = regions
    .filter((region) => !isOutside(region, view))
    .map(({ kind, name, points, isDraft }) => {
      const centre = middle(points.map(inside));
      const area = { strokes: outlined("polygon", points), place: centre };
      return {
        ...(kind === "line" ? line(name, points, centre, view.unit) : area),
        name: kind === "ignored area" ? "ignored" : name,
        group: (...parts) => svg("g", { class: CLASSES[kind] + (isDraft ? " drawn" : "") }, ...parts),
      };
    });
  // Names are placed last, so that each "in" stays at its arrow.
  return [
    ...drawings.map(({ group, strokes }) => group(...strokes)),
    ...drawings.filter(({ tip }) => tip).map(({ group, tip }) => group(caption("in", tip))),
    ...drawings.map(({ group, name, place }) => group(caption(name, place))),
  ];
}
