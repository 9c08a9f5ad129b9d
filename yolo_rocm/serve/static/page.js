// Handles the controls, and passes on each reply of /healthz.

import { poll } from "./client.js";
import { byId, percent, say } from "./elements.js";
import { choosePhoto, chooseSettings, retry, serverIsReady } from "./photo.js";
import { hasRoom, showNoStatus, showStatus } from "./status.js";

const [select, slider] = [byId("model"), byId("confidence")];
let models = [];
let isConfidenceChosen = false;

const chosenModel = () => models[select.selectedIndex];

function applyControls() {
  const model = chosenModel();
  const confidence = isConfidenceChosen ? slider.valueAsNumber : model.score_threshold;
  slider.value = confidence;
  say("percent", percent(confidence));
  // One answer at the slider's lowest value then serves for every other.
  const threshold = model.filterable ? Math.min(slider.min, model.score_threshold) : confidence;
  chooseSettings({ model: model.name, threshold, confidence });
}

function offerModels() {
  const chosen = select.value;
  const names = models.map((model) => model.name);
  const offered = [...select.options].map((option) => option.value);
  if (JSON.stringify(offered) !== JSON.stringify(names)) {
    select.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
  }
}

function showHealth(health) {
  if (health.error) return showNoStatus(health.error);
  showStatus(health);
  byId("unlock").hidden = Boolean(health.models);
  document.querySelector("main").hidden = !health.models;
  if (!health.models) return;
  models = health.models;
  offerModels();
  applyControls();
  if (chosenModel().answering) serverIsReady(hasRoom(health));
}

byId("file").addEventListener("change", (event) => {
  choosePhoto(event.target.files[0]);
  event.target.value = ""; // So that the same file can be chosen again.
});
byId("retry").addEventListener("click", retry);
select.addEventListener("change", applyControls);
slider.addEventListener("input", () => {
  isConfidenceChosen = true;
  applyControls();
});
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    byId("drop").classList.toggle("armed", type === "dragover");
    if (type === "drop" && models.length) choosePhoto(event.dataTransfer.files[0]);
  });
}
poll("healthz", showHealth);
