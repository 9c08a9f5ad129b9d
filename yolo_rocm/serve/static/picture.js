// Shows a reply of /v1/detect. Its preview has the picture, the colours, masks and skeletons.

import { byId, html, percent, svg } from "./elements.js";

const LABEL_PIXELS = 14;
const picture = byId("picture");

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
  if (byId("result").hidden) return;
  const size = LABEL_PIXELS / picture.getScreenCTM().a;
  picture.setAttribute("font-size", size);
  for (const point of picture.querySelectorAll("circle")) point.setAttribute("r", size / 5);
  const labels = [...picture.querySelectorAll("text")];
  const rooms = labels.map((text) => picture.viewBox.baseVal.width - text.getComputedTextLength());
  labels.forEach((text, index) => {
    text.setAttribute("x", Math.max(0, Math.min(text.dataset.x, rooms[index])));
    text.setAttribute("y", Math.max(text.dataset.y - size / 3, size));
  });
}

export function showPicture({ width, height, detections, preview }) {
  const found = detections.map((detection, row) => ({ ...detection, ...preview.shapes[row] }));
  const worstFirst = found.toReversed(); // So that the best ends up on top.
  picture.setAttribute("viewBox", `0 0 ${width} ${height}`);
  picture.replaceChildren(
    svg("image", { href: preview.image, width, height, preserveAspectRatio: "none" }),
    ...worstFirst.map(marks),
    ...worstFirst.map(label),
  );
  byId("found").replaceChildren(...found.map(listItem));
  byId("result").hidden = false;
  fitToScreen();
}

new ResizeObserver(fitToScreen).observe(picture.parentElement);
