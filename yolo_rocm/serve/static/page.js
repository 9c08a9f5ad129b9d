// Uploads photos, and handles the controls.

import { UNAUTHORIZED, call, poll } from "./client.js";
import { byId, percent, say } from "./elements.js";
import { showPicture } from "./picture.js";
import { showNoStatus, showStatus } from "./status.js";

let photo = null;
let isConfidenceChosen = false;
let latestUpload = 0;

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

function showHealth(health) {
  if (health.error) return showNoStatus(health.error);
  showStatus(health);
  byId("unlock").hidden = Boolean(health.models);
  document.querySelector("main").hidden = !health.models;
  if (health.models) offerModels(health.models);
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
poll("healthz", showHealth);
