// Adds, changes and deletes a camera's regions. The service checks each change, and saves it.

import { call } from "./client.js";
import { Board } from "./editor-board.js";
import { byId, html, say, update } from "./elements.js";
import { CLASSES, isOutside } from "./shapes.js";

const ADVICE = {
  none: "A zone counts what enters it, and a line what crosses it. An ignored area counts nothing.",
  some: "Choose a region to move, rename or delete it, or draw a new one.",
  newLine: "Drag from one end to the other, or tap both ends.",
  newArea: "Drag a rectangle, or tap each corner. An object is where its feet or wheels are.",
  line: "Drag an end, or the whole line. The arrow points in.",
  area: "Drag a corner, or the whole shape. Tap an edge to add a corner.",
  outside: "It lies outside the picture, so it does nothing. Redraw it, or delete it.",
};
const CHANGED_ELSEWHERE = "This region was changed or deleted from another page. Save to keep yours, or cancel.";
const NOTHING = { regions: [], taken: [], flags: "", problem: null };

const dialog = byId("editor");
const board = new Board(() => dialog.open, choose, reshape);
let camera = null;
let saved = NOTHING; // The service's list.
// The region being worked on. `id` is that of the saved one, and `history` holds earlier shapes.
let draft = null;
let preview = {}; // What the service says of the draft.
let notice = null; // Shown in place of the advice, until the next change.
let failure = ""; // Why the latest Save failed.
let isSaving = false;
let [latestList, latestPreview] = [0, 0];

const described = ({ kind, name }) => (name ? `the ${kind} “${name}”` : `the ${kind}`);
const liesOutside = (region) => region.points?.length > 1 && isOutside(region, { width: 1, height: 1 });
const original = () => saved.regions.find((one) => one.id === draft.id);
const isMoved = () => !original() || draft.isStale || draft.history.length > 0;
const isChanged = () => draft.isDeleting || isMoved() || draft.name !== original().name;
const isComplete = () =>
  draft.isDeleting || ((!isMoved() || draft.points.length > 1) && (draft.name || draft.kind === "ignored area"));

export const isEditing = () => dialog.open;

export function openEditor(chosen) {
  [camera, saved] = [{ name: chosen.name }, NOTHING];
  say("editor-title", `Regions of ${chosen.name}`);
  dialog.showModal();
  start(null);
  showInEditor(chosen);
}

export function showInEditor(latest) {
  if (latest.name !== camera?.name) return;
  const layout = ({ regions, problem }) => JSON.stringify([regions, problem]);
  const isNews = layout(latest) !== layout(camera);
  camera = latest;
  board.screen.element.style.aspectRatio = camera.width ? `${camera.width} / ${camera.height}` : "";
  board.screen.show({ ...camera, regions: [] });
  if (isNews && dialog.open) list();
}

async function list() {
  const thisList = ++latestList;
  const reply = await call(`regions?${new URLSearchParams({ camera: camera.name })}`);
  if (thisList !== latestList || isSaving) return;
  if (reply.error) notice = [reply.error, "bad"];
  else saved = reply;
  if (draft?.isUnnamed) suggestName();
  if (!draft?.id || original()) return check();
  const namesake = saved.regions.find((one) => one.name && one.name === draft.savedName && one.kind === draft.kind);
  Object.assign(draft, { id: namesake?.id, isStale: true, isDeleting: false });
  changed([CHANGED_ELSEWHERE, "warning"]);
}

function start(region, message = null) {
  const points = region?.points ?? [];
  draft = region && { ...region, points, savedName: region.name, history: [], isOpen: !region.id };
  byId("region-name").value = region?.name ?? "";
  changed(message);
}

// Regions may have been pasted into the file since the last list, so the name waits for a new one.
function startNew(kind) {
  start({ kind, name: freeName(kind), isUnnamed: true });
  list();
}

function suggestName() {
  const name = freeName(draft.kind);
  if (name !== draft.name) byId("region-name").value = name; // Setting it would clear the selection.
  Object.assign(draft, { name, isUnnamed: false });
}

// A tap on another region must not throw work away.
function choose(region) {
  if (!draft || !isChanged()) start(region);
}

function reshape(points, isOpen) {
  const fraction = (value) => Number(Math.max(0, Math.min(1, value)).toFixed(3));
  draft.history.push({ points: draft.points, isOpen: draft.isOpen });
  Object.assign(draft, { points: points.map((point) => point.map(fraction)), isOpen, isDeleting: false });
  changed();
}

function undo() {
  Object.assign(draft, draft.history.pop());
  changed();
}

function post(route) {
  const { id, kind, name, points, isDeleting } = draft;
  const fields = { camera: camera.name, id, kind, name, points: isMoved() && points.join(), delete: isDeleting };
  const body = new FormData();
  for (const [key, value] of Object.entries(fields)) if (value) body.set(key, value);
  return call(route, { method: "POST", body });
}

function changed(message = null) {
  [notice, failure, preview] = [message, "", {}];
  check();
}

async function check() {
  const thisPreview = ++latestPreview;
  show();
  if (!draft || !isChanged() || !isComplete()) return;
  const reply = await post("regions/preview");
  if (thisPreview !== latestPreview) return;
  preview = reply;
  if (!reply.error) saved = { ...saved, problem: reply.problem };
  if (reply.problem) byId("by-hand").open = true;
  show();
}

async function save() {
  isSaving = true;
  show();
  const [done, reply] = [draft, await post("regions/save")];
  isSaving = false;
  if (draft !== done) return list();
  if (reply.error) {
    changed(); // The file may have changed, and the steps by hand with it.
    failure = reply.error;
    byId("by-hand").open = true;
    return list();
  }
  latestList++;
  saved = reply;
  const message = done.isDeleting ? `Deleted ${described(done)}.` : `Saved ${described(done)}. It applies from now on.`;
  start(null, [message, "good"]);
}

function advice() {
  if (preview.error) return [preview.error, "bad"];
  if (notice) return notice;
  if (!draft) return [saved.regions.length ? ADVICE.some : ADVICE.none];
  if (draft.isDeleting) return [`Delete ${described(original())}? Its past events are kept.`, "warning"];
  if (liesOutside(draft)) return [ADVICE.outside, "warning"];
  if (draft.kind === "line") return [draft.isOpen ? ADVICE.newLine : ADVICE.line];
  return [draft.isOpen ? ADVICE.newArea : ADVICE.area];
}

function listItem(region) {
  const note = liesOutside(region)
    ? html("small", { class: "warning" }, `This ${region.kind} lies outside the picture`)
    : html("small", {}, region.name && region.kind);
  const attributes = { class: CLASSES[region.kind], value: region.id };
  return html("li", {}, html("button", attributes, html("span", {}, region.name || "Ignored area", note)));
}

function offer({ advice, text }, { rows = text.trimEnd().split("\n").length + 1, isPrimary = false }) {
  const field = html("textarea", { readonly: "", rows, "aria-label": "Text to copy" }, text);
  const button = html("button", { class: isPrimary ? "primary" : "" }, "Copy");
  return html("div", { class: "offer" }, html("p", {}, advice), ...(text ? [button, field] : []));
}

function show() {
  board.show(saved.regions, draft);
  say("advice", ...advice());
  say("cannot-save", failure || saved.problem || "", failure ? "bad" : "warning");
  update(byId("region-list"), saved.regions.map(listItem));
  const [steps, flags] = [preview.steps ?? [], preview.flags ?? (draft && isChanged() ? "" : saved.flags)];
  say("steps-note", preview.note ?? "", steps.length ? "warning" : "good");
  update(byId("steps"), steps.map((step) => offer(step, { isPrimary: Boolean(saved.problem) })));
  update(byId("flags"), [offer({ advice: "These give all of this camera’s regions.", text: flags }, { rows: 4 })]);
  byId("by-hand").hidden = !steps.length && !preview.note;
  byId("for-detect").hidden = !flags;
  byId("choosing").hidden = Boolean(draft);
  byId("draft").hidden = !draft;
  if (!draft) return;
  byId("naming").hidden = draft.kind === "ignored area" || draft.isDeleting;
  byId("shaping").hidden = draft.isDeleting;
  byId("flip").hidden = draft.kind !== "line";
  byId("delete").hidden = !draft.id;
  byId("undo").disabled = !draft.history.length;
  byId("redraw").disabled = !draft.points.length;
  byId("flip").disabled = draft.points.length < 2;
  const isRefused = Boolean(saved.problem) || preview.status === 400;
  byId("save").disabled = isSaving || isRefused || !isChanged() || !isComplete();
  const look = draft.isDeleting ? "primary deletes" : "primary";
  say("save", draft.isDeleting ? "Delete" : "Save", saved.problem ? "" : look);
  say("cancel", saved.problem ? "Back" : "Cancel");
}

function freeName(kind) {
  if (kind === "ignored area") return "";
  let number = 1;
  while (saved.taken.includes(`${kind} ${number}`)) number++;
  return `${kind} ${number}`;
}

// navigator.clipboard is absent over plain http from another machine, and this works everywhere.
function copy(button) {
  button.nextElementSibling.focus();
  button.nextElementSibling.select();
  button.textContent = document.execCommand("copy") ? "Copied" : "Copy it by hand";
}

function onButton(id, act) {
  byId(id).addEventListener("click", ({ target }) => target.closest("button") && act(target.closest("button")));
}

onButton("new-region", ({ value }) => startNew(value));
onButton("region-list", ({ value }) => start(saved.regions.find((one) => one.id === value)));
onButton("undo", undo);
onButton("redraw", () => reshape([], true));
onButton("flip", () => reshape(draft.points.toReversed(), false));
onButton("cancel", () => start(null));
onButton("delete", () => {
  draft.isDeleting = true;
  changed();
});
onButton("steps", copy);
onButton("flags", copy);
byId("region-name").addEventListener("focus", ({ target }) => draft.id || target.select());
byId("region-name").addEventListener("input", ({ target }) => {
  Object.assign(draft, { name: target.value.trim(), isUnnamed: false });
  changed();
});
byId("draft").addEventListener("submit", (event) => {
  event.preventDefault();
  save();
});
// The user may be back from editing the file, or from making it writable.
addEventListener("focus", () => dialog.open && list());
document.addEventListener("keydown", (event) => {
  const isUndo = (event.ctrlKey || event.metaKey) && event.key === "z";
  if (!dialog.open || !draft || !isUndo || event.target === byId("region-name")) return;
  event.preventDefault();
  undo();
});

byId("board").append(board.screen.element);
