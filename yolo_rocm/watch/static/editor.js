// Draws one region on a camera's picture. The service checks it, and writes its YAML.

import { call } from "./client.js";
import { byId, say, svg, update } from "./elements.js";
import { Screen } from "./pictures.js";
import { shape } from "./shapes.js";

const PICTURE_MS = 250;
// These three are in screen pixels.
const EDGE_SNAP = 6;
const DRAG_START = 8;
const reach = (event) => (event.pointerType === "mouse" ? 10 : 22);
const KINDS = { zones: "zone", lines: "line", ignore: "ignored area" };
const AREA_ADVICE = "Click each corner, or drag a rectangle. An object is where its feet or wheels are.";
const LINE_ADVICE = "Click both ends, or drag from one to the other. The arrow points in.";

const dialog = byId("editor");
const layer = svg("svg", { id: "drawing", role: "img", "aria-label": "The drawing area" });
const screen = new Screen(PICTURE_MS, () => dialog.open, drawPoints);
let camera = null;
let points = []; // In fractions of the picture.
let history = [];
let drag = null;
let latestCheck = 0;

const chosenKey = () => dialog.querySelector("[name=kind]:checked").value;
const chosenKind = () => KINDS[chosenKey()];
const chosenName = () => (chosenKey() === "ignore" ? "" : byId("name").value.trim());

export const isEditing = () => dialog.open;

export function openEditor(chosen) {
  if (chosen.name !== camera?.name) [points, history] = [[], []];
  camera = chosen;
  say("editor-title", camera.name);
  dialog.showModal();
  showInEditor(camera);
  changed();
}

export function showInEditor(latest) {
  if (latest.name !== camera?.name) return;
  const hasRecovered = camera.problem && !latest.problem;
  camera = latest;
  screen.element.style.aspectRatio = camera.width ? `${camera.width} / ${camera.height}` : "";
  screen.show(camera);
  if (hasRecovered && dialog.open) changed();
}

const rectangle = ([[x1, y1], [x2, y2]]) => [[x1, y1], [x2, y1], [x2, y2], [x1, y2]];

function drawPoints() {
  const view = screen.view;
  if (!view) return;
  const kind = chosenKind();
  const pixels = points.map(([x, y]) => [x * view.width, y * view.height]);
  const corners = kind !== "line" && pixels.length === 2 ? rectangle(pixels) : pixels;
  const name = kind === "ignored area" ? "" : chosenName() || kind;
  const group = pixels.length > 1 ? shape({ kind, name, points: corners }, view) : svg("g", {});
  group.setAttribute("class", "drawn");
  group.append(...pixels.map(([cx, cy]) => svg("circle", { cx, cy, r: 5 * view.unit })));
  layer.setAttribute("viewBox", `0 0 ${view.width} ${view.height}`);
  update(layer, [group]);
}

function whereToPaste() {
  const [key, kind, name] = [chosenKey(), chosenKind(), chosenName()];
  const others = camera.regions.filter((region) => region.kind === kind);
  const where = `under the camera “${camera.name}” in the config, and restart.`;
  if (name && others.some((region) => region.name === name)) {
    return `Replace “${name}” with the second line, ${where}`;
  }
  return others.length ? `Add the second line to “${key}:” ${where}` : `Paste this ${where}`;
}

async function check() {
  const [key, kind, name] = [chosenKey(), chosenKind(), chosenName()];
  if (points.length < 2) return { advice: kind === "line" ? LINE_ADVICE : AREA_ADVICE };
  if (key !== "ignore" && !name) return { advice: "Drag a point to move it. Then give it a name." };
  const rival = name && camera.regions.find((one) => one.name === name && one.kind !== kind);
  if (rival) return { error: `A ${rival.kind} has that name. Choose another.` };
  const query = new URLSearchParams({ key, name, points: points.join() });
  return { ...(await call(`region?${query}`)), advice: whereToPaste() };
}

async function changed() {
  const thisCheck = ++latestCheck;
  drawPoints();
  byId("naming").hidden = chosenKey() === "ignore";
  byId("flip").hidden = chosenKey() !== "lines";
  byId("flip").disabled = points.length < 2;
  byId("undo").disabled = !history.length;
  byId("clear").disabled = !points.length;
  byId("yaml").value = "";
  byId("copy").disabled = true;
  say("copied", "");
  const { yaml = "", error, advice } = await check();
  if (thisCheck !== latestCheck) return;
  byId("yaml").value = yaml;
  byId("copy").disabled = !yaml;
  say("advice", error ?? advice, error ? "bad" : "");
}

function replacePoints(next) {
  history.push(points);
  points = next;
}

function undo() {
  if (drag || !history.length) return;
  points = history.pop();
  if (points.length > 2 && chosenKey() === "lines") {
    dialog.querySelector("[name=kind][value=zones]").checked = true;
  }
  changed();
}

function pointAt({ clientX, clientY }) {
  const { width, height, unit } = screen.view;
  const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(layer.getScreenCTM().inverse());
  const margin = EDGE_SNAP * unit;
  const fraction = (value, size) =>
    value < margin ? 0 : value > size - margin ? 1 : Number((value / size).toFixed(3));
  return [fraction(x, width), fraction(y, height)];
}

function screenDistance([x1, y1], [x2, y2]) {
  const { width, height, unit } = screen.view;
  return Math.hypot((x2 - x1) * width, (y2 - y1) * height) / unit;
}

layer.addEventListener("pointerdown", (event) => {
  if (event.button || !event.isPrimary) return;
  layer.setPointerCapture(event.pointerId);
  const start = pointAt(event);
  const index = points.findIndex((point) => screenDistance(point, start) < reach(event));
  if (index >= 0) return (drag = { start, index, isNew: false });
  const kept = chosenKey() === "lines" && points.length === 2 ? [] : points;
  replacePoints([...kept, start]);
  // Dragging from the first point makes a second one.
  drag = { start, index: Math.max(1, kept.length), isNew: true };
  drawPoints();
});
layer.addEventListener("pointermove", (event) => {
  if (!drag || !event.isPrimary) return;
  const point = pointAt(event);
  if (!drag.hasMoved && screenDistance(point, drag.start) < DRAG_START) return;
  if (!drag.hasMoved && !drag.isNew) replacePoints([...points]);
  drag.hasMoved = true;
  points[drag.index] = point;
  drawPoints();
});
for (const type of ["pointerup", "pointercancel"]) {
  layer.addEventListener(type, (event) => {
    if (!drag || !event.isPrimary) return;
    const isRectangle = drag.isNew && drag.hasMoved && points.length === 2 && chosenKey() !== "lines";
    if (isRectangle) points = rectangle(points);
    drag = null;
    changed();
  });
}

byId("kinds").addEventListener("change", () => {
  if (chosenKey() === "lines" && points.length > 2) replacePoints([]);
  changed();
});
byId("name").addEventListener("input", changed);
byId("undo").addEventListener("click", undo);
byId("clear").addEventListener("click", () => {
  replacePoints([]);
  changed();
});
byId("flip").addEventListener("click", () => {
  replacePoints(points.toReversed());
  changed();
});
document.addEventListener("keydown", (event) => {
  const isUndo = (event.ctrlKey || event.metaKey) && event.key === "z";
  if (!dialog.open || !isUndo || event.target === byId("name")) return;
  event.preventDefault();
  undo();
});
// navigator.clipboard is absent over plain http from another machine, and this works everywhere.
byId("copy").addEventListener("click", () => {
  byId("yaml").focus();
  byId("yaml").select();
  if (document.execCommand("copy")) say("copied", "Copied", "good");
  else say("copied", "The browser refused. Copy the selected text.", "bad");
});

screen.cover.before(layer);
byId("board").append(screen.element);
