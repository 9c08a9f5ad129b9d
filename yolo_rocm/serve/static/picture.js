// Shows a reply of /v1/detect. Its preview has the picture, the colours, masks and skeletons.

import { byId, html, percent, svg } from "./elements.js";

const LABEL_PIXELS = 14;
const LABEL_SHIFTS = [0, 1.3, 2.6]; // A label moves down by these lines to avoid a better one.
const picture = byId("picture");
const image = picture.querySelector("image");

const scored = ({ label, score }) => `${label} ${percent(score)}`;
const caption = (one) => [one, ...Object.values(one.attributes ?? {})].map(scored).join(" | ");

function cornersOf({ box: [left, top, right, bottom], polygon }) {
  return polygon ?? [[left, top], [right, top], [right, bottom], [left, bottom]];
}

function marks(detection) {
  const { colour, mask, limbs = [], points = [] } = detection;
  return svg(
    "g",
    { fill: colour, stroke: colour },
    ...(mask?.length ? [svg("path", { class: "mask", d: `M${mask.join(" ")}Z` })] : []),
    svg("polygon", { class: "outline", points: cornersOf(detection).join(" ") }),
    ...limbs.map(([[x1, y1], [x2, y2]]) => svg("line", { x1, y1, x2, y2 })),
    ...points.map(([cx, cy]) => svg("circle", { cx, cy })),
  );
}

function label(detection) {
  const [x, y] = cornersOf(detection).reduce((top, corner) => (corner[1] < top[1] ? corner : top));
  return svg("text", { color: detection.colour, "data-x": x, "data-y": y }, caption(detection));
}

function listItem(detection) {
  const swatch = html("span", { class: "swatch" });
  swatch.style.background = detection.colour;
  return html("li", {}, swatch, caption(detection));
}

// Labels and points keep their size on the screen, and labels stay inside the picture.
function fitToScreen() {
  if (!picture.getClientRects().length) return;
  const size = LABEL_PIXELS / picture.getScreenCTM().a;
  picture.setAttribute("font-size", size);
  for (const point of picture.querySelectorAll("circle")) point.setAttribute("r", size / 5);
  const labels = [...picture.querySelectorAll("text")].reverse();
  const lengths = labels.map((text) => text.getComputedTextLength());
  const { width, height } = picture.viewBox.baseVal;
  const placed = [];
  labels.forEach((text, index) => {
    const x = Math.max(0, Math.min(text.dataset.x, width - lengths[index]));
    const top = Math.max(text.dataset.y - size / 3, size);
    const beside = placed.filter((other) => other.x < x + lengths[index] && x < other.right);
    const isFree = (y) => y < height && beside.every((other) => Math.abs(other.y - y) > size);
    const y = LABEL_SHIFTS.map((lines) => top + lines * size).find(isFree) ?? top;
    placed.push({ x, y, right: x + lengths[index] });
    text.setAttribute("x", x);
    text.setAttribute("y", y);
  });
}

export function showPicture({ width, height, preview }) {
  picture.setAttribute("viewBox", `0 0 ${width} ${height}`);
  for (const [name, value] of Object.entries({ width, height, href: preview.image })) {
    if (image.getAttribute(name) !== String(value)) image.setAttribute(name, value);
  }
  byId("result").hidden = false;
}

export function hidePicture() {
  byId("result").hidden = true;
  showDetections([]);
}

// Each is a detection of the reply, with its entry of the preview's shapes.
export function showDetections(found) {
  const worstFirst = found.toReversed(); // So that the best ends up on top.
  byId("marks").replaceChildren(...worstFirst.map(marks));
  byId("labels").replaceChildren(...worstFirst.map(label));
  byId("found").replaceChildren(...found.map(listItem));
  fitToScreen();
}

new ResizeObserver(fitToScreen).observe(picture.parentElement);
