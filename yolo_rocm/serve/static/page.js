// Labels, names and errors come from outside, so they are only ever added as text nodes.

import { upright } from "./upright.js";

const POLL_MS = 1000;
const SEEN_SCORE = 0.5;
const byId = (id) => document.getElementById(id);

let authorization = {};
let photo = null;
let photoUrl = null;
let latestUpload = 0;

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const html = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function say(id, text, tone = "") {
  // A screen reader announces every change.
  if (byId(id).textContent !== text) byId(id).textContent = text;
  byId(id).className = tone;
}

async function call(path, options = {}) {
  try {
    return await (await fetch(path, { ...options, headers: authorization })).json();
  } catch {
    return { error: "The server does not answer.", isUnreachable: true };
  }
}

function statusRow(model) {
  const cell = (text, detail, tone = "") =>
    html("td", { class: tone }, String(text), html("small", {}, detail ?? ""));
  const format = [model.precision, model.input_size?.join("×")].filter(Boolean).join(", ");
  const lastError = model.last_error && `Last error: ${model.last_error}`;
  return html(
    "tr",
    {},
    cell(model.name, model.file),
    cell(model.device ?? "–", format),
    cell(model.state, model.note ?? lastError, model.answering ? "good" : "bad"),
    cell(`${model.requests_per_second.toFixed(1)}/s`),
    cell(model.median_ms === null ? "–" : `${model.median_ms.toFixed(1)} ms`),
    cell(model.restarts),
  );
}

function offerModels(names) {
  const select = byId("model");
  const offered = [...select.options].map((option) => option.value);
  if (JSON.stringify(offered) === JSON.stringify(names)) return;
  const chosen = select.value;
  select.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
}

async function showHealth() {
  const { ready, models, error, isUnreachable } = await call("healthz");
  say("health", error ?? (ready ? "Ready" : "Not ready"), ready ? "good" : "bad");
  byId("models").replaceChildren(...(models ?? []).map(statusRow));
  if (isUnreachable) return;
  byId("unlock").hidden = Boolean(models);
  document.querySelector("main").hidden = !models;
  if (models) offerModels(models.map((model) => model.name));
}

async function poll() {
  if (!document.hidden) await showHealth();
  setTimeout(poll, POLL_MS);
}

const caption = ({ label, score }) => `${label} ${Math.round(100 * score)}%`;

function marks(detection, { width, height }) {
  const [left, top, right, bottom] = detection.box;
  const corners = detection.polygon ?? [[left, top], [right, top], [right, bottom], [left, bottom]];
  const colour = `hsl(${(150 + 137.5 * detection.class_id) % 360} 95% 62%)`;
  const size = Math.max(width, height) / 42;
  const seen = (detection.keypoints ?? []).filter(
    ([x, y, score]) => score >= SEEN_SCORE && x > 0 && y > 0 && x < width && y < height,
  );
  const isNearRightEdge = left > 0.8 * width;
  const place = {
    x: isNearRightEdge ? right : left,
    y: Math.max(top - size / 3, size),
    "text-anchor": isNearRightEdge ? "end" : "start",
  };
  return svg(
    "g",
    { fill: colour },
    svg("polygon", { class: "outline", points: corners.join(" "), stroke: colour }),
    ...seen.map(([cx, cy]) => svg("circle", { cx, cy, r: size / 5 })),
    svg("text", { ...place, "font-size": size }, caption(detection)),
  );
}

// A browser reads fewer formats than the server.
async function canShow(url, { width, height }) {
  const image = html("img", { src: url });
  await image.decode().catch(() => {});
  return image.naturalWidth === width && image.naturalHeight === height;
}

function draw(record, url) {
  const { width, height, detections } = record;
  byId("picture").setAttribute("viewBox", `0 0 ${width} ${height}`);
  byId("picture").replaceChildren(
    url ? svg("image", { href: url, width, height }) : svg("rect", { class: "backdrop", width, height }),
    ...detections.toReversed().map((detection) => marks(detection, record)),
  );
  byId("found").replaceChildren(...detections.map((detection) => html("li", {}, caption(detection))));
  byId("result").hidden = false;
}

async function detect(file) {
  if (!file) return;
  const upload = ++latestUpload;
  photo = file;
  byId("result").hidden = true;
  say("summary", `${file.name}: detecting…`);
  const body = new FormData();
  body.append("model", byId("model").value);
  body.append("image", file);
  const record = await call("v1/detect", { method: "POST", body });
  const url = URL.createObjectURL(await upright(file));
  const isShown = !record.error && (await canShow(url, record));
  if (upload !== latestUpload) return URL.revokeObjectURL(url);
  URL.revokeObjectURL(photoUrl);
  photoUrl = url;
  if (record.error) return say("summary", `${file.name}: ${record.error}`, "bad");
  draw(record, isShown ? photoUrl : null);
  const speed = `${record.inference_ms.toFixed(1)} ms on ${record.device}`;
  const apology = isShown ? "" : " This browser cannot show the photo itself.";
  say("summary", `${file.name}: ${record.detections.length} found in ${speed}.${apology}`);
}

byId("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  const bytes = new TextEncoder().encode(byId("key").value); // A header holds bytes.
  authorization = { Authorization: `Bearer ${String.fromCharCode(...bytes)}` };
  showHealth();
});
byId("file").addEventListener("change", (event) => {
  detect(event.target.files[0]);
  event.target.value = ""; // So that the same file can be chosen again.
});
byId("model").addEventListener("change", () => detect(photo));
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    byId("drop").classList.toggle("armed", type === "dragover");
    if (type === "drop") detect(event.dataTransfer.files[0]);
  });
}
poll();
