// Talks to the server, and handles the controls.

import { byId, percent, say } from "./elements.js";
import { showPicture } from "./picture.js";
import { showNoStatus, showStatus } from "./status.js";

const POLL_MS = 1000;
const PATIENCE_MS = 3000;
const UNAUTHORIZED = 401;
const NOT_ANSWERING = "The server is not answering. Check that it is running.";
const WRONG_KEY = "That key is wrong. Check it, and enter it again.";

let key = storedKey();
let photo = null;
let isConfidenceChosen = false;
let latestPoll = 0;
let latestUpload = 0;

// A browser that blocks cookies also blocks storage. The key then lasts until a reload.
function storedKey() {
  try {
    return sessionStorage.getItem("key") ?? "";
  } catch {
    return "";
  }
}

function setKey(value) {
  key = value;
  try {
    sessionStorage.setItem("key", value);
  } catch {}
}

async function call(path, options) {
  const bytes = String.fromCharCode(...new TextEncoder().encode(key)); // A header holds bytes.
  const headers = key ? { Authorization: `Bearer ${bytes}` } : {};
  try {
    const response = await fetch(path, { ...options, headers });
    return { ...(await response.json()), status: response.status };
  } catch {
    return { error: NOT_ANSWERING };
  }
}

function showConfidence() {
  say("percent", percent(byId("confidence").value));
}

function offerModels(models) {
  const select = byId("model");
  const chosen = select.value;
  const names = models.map((model) => model.name);
  const offered = [...select.options].map((option) => option.value);
  if (JSON.stringify(offered) !== JSON.stringify(names)) {
    select.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
    if (select.value !== chosen) detect(photo);
  }
  if (!isConfidenceChosen) {
    byId("confidence").value = models[select.selectedIndex].score_threshold;
    showConfidence();
  }
}

async function checkHealth() {
  const thisPoll = ++latestPoll;
  const health = await call("healthz", { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (thisPoll !== latestPoll) return;
  if (health.status === UNAUTHORIZED && key) {
    setKey(""); // Or each poll would count as a refused request.
    say("key-error", WRONG_KEY, "bad");
    return checkHealth();
  }
  if (health.error) return showNoStatus(health.error);
  showStatus(health);
  byId("unlock").hidden = Boolean(health.models);
  document.querySelector("main").hidden = !health.models;
  if (health.models) offerModels(health.models);
}

async function poll() {
  try {
    if (!document.hidden) await checkHealth();
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

async function upload(file) {
  const bytes = await file.arrayBuffer().catch(() => null);
  if (!bytes) return { error: "It cannot be read. Choose a photo that is on this device." };
  if (!bytes.byteLength) return { error: "The file is empty. Choose another photo." };
  const body = new FormData();
  body.append("model", byId("model").value);
  body.append("preview", "true");
  if (isConfidenceChosen) body.append("min_confidence", byId("confidence").value);
  body.append("image", new Blob([bytes]));
  const record = await call("v1/detect", { method: "POST", body });
  if (record.status !== UNAUTHORIZED) return record;
  return { error: "The server did not accept the key. Enter it, and choose the photo again." };
}

async function detect(file) {
  if (!file) return;
  const thisUpload = ++latestUpload;
  photo = file;
  byId("result").hidden = true;
  say("summary", `${file.name}: detecting…`);
  const record = await upload(file);
  if (thisUpload !== latestUpload) return;
  if (record.error) return say("summary", `${file.name}: ${record.error}`, "bad");
  showPicture(record);
  const { detections, model, inference_ms, device } = record;
  const speed = `${inference_ms.toFixed(1)} ms on ${device}`;
  const advice = detections.length ? "" : " A lower confidence may find more.";
  say("summary", `${file.name}: ${detections.length} found by ${model} in ${speed}.${advice}`);
}

byId("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  setKey(byId("key").value);
  byId("key").value = "";
  say("key-error", "");
  checkHealth();
});
byId("file").addEventListener("change", (event) => {
  detect(event.target.files[0]);
  event.target.value = ""; // So that the same file can be chosen again.
});
byId("model").addEventListener("change", () => detect(photo));
byId("confidence").addEventListener("input", () => {
  isConfidenceChosen = true;
  showConfidence();
});
byId("confidence").addEventListener("change", () => detect(photo));
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    byId("drop").classList.toggle("armed", type === "dragover");
    if (type === "drop" && byId("model").value) detect(event.dataTransfer.files[0]);
  });
}
poll();
