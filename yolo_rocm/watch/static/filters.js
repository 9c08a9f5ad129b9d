// The filters of the history and the counts. They show the address, and change it.

import { address, go, link } from "./address.js";
import { byId, html, update } from "./elements.js";
import { Loader } from "./loader.js";
import { fieldValue } from "./times.js";

const REFRESH_MS = 30000;

const form = byId("filters");
const fields = form.elements;
let configured = [];
let shownAddress = null;

// What the history holds. That includes cameras and regions that the config no longer has.
export let kept = { cameras: [], oldest: null };

const loader = new Loader(REFRESH_MS, (reply) => {
  if (!reply.error) kept = reply; // The view reports a history that cannot be read.
  showChoices();
});

const camerasNamed = (name) => [...configured, ...kept.cameras].filter((one) => !name || one.name === name);

function offer(select, names) {
  const chosen = address()[select.name] ?? "";
  const all = [...new Set([...names, chosen])].filter(Boolean).sort((one, other) => one.localeCompare(other));
  update(select, ["", ...all].map((value) => html("option", { value }, value || "All")));
  if (select.value !== chosen) select.value = chosen;
}

function showChoices() {
  const cameras = camerasNamed(address().camera);
  offer(fields.camera, camerasNamed("").map((camera) => camera.name));
  offer(fields.label, cameras.flatMap((camera) => camera.labels));
  offer(fields.region, cameras.flatMap((camera) => camera.regions));
}

function showTimes({ view, period = "", since = "", until = "", day = "" }) {
  fields.period.value = since || until ? "between" : period;
  const parts = [view, view === "history" && fields.period.value];
  for (const label of form.querySelectorAll("[data-only]")) label.hidden = !parts.includes(label.dataset.only);
  for (const [name, value] of Object.entries({ since: fieldValue(since), until: fieldValue(until), day })) {
    if (fields[name].value !== value) fields[name].value = value; // Setting it would interrupt typing.
  }
}

export function showFilters(cameras) {
  configured = cameras.map((camera) => ({ ...camera, regions: camera.regions.map((region) => region.name) }));
  loader.load("v1/filters");
  showChoices();
  if (shownAddress !== location.search) showTimes(address());
  shownAddress = location.search;
}

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("change", ({ target: { name, type, value, validity } }) => {
  if (!validity.valid) return; // A date is still being typed.
  const next = { ...address(), page: "", [name]: value };
  if (type === "datetime-local") Object.assign(next, { period: "between", [name]: new Date(value).toJSON() });
  if (name === "period") next.since = next.until = "";
  if (name === "camera" && !camerasNamed(value).some((one) => one.regions.includes(next.region))) next.region = "";
  go(link(next));
});
