// The Live view: each camera with its picture, its latest objects and its counts.

import { link } from "./address.js";
import { isEditing, openEditor, showInEditor } from "./editor.js";
import { byId, html, update } from "./elements.js";
import { Screen } from "./pictures.js";
import { RecentObjects } from "./recent.js";

const PICTURE_MS = 1000;
const MOST_LABELS = 8;
const WHOLE_PICTURE = { kind: "picture", name: "" };
const WAYS = {
  picture: { appear: "seen" },
  zone: { enter: "in", exit: "out" },
  line: { in: "in", out: "out" },
};

const cards = new Map();

const sum = (entries) => entries.reduce((total, entry) => total + entry.count, 0);
const row = (tag, texts) => html("tr", {}, ...texts.map((text) => html(tag, {}, text)));

// One row for each label that has been counted there, or a single row of zeros.
function countRows({ kind, name }, { name: camera, occupancy, totals }) {
  const present = (occupancy ?? []).filter((entry) => entry.zone === name && entry.count);
  const today = totals.filter((entry) => entry.region === name && entry.count);
  const labels = [...new Set([...present, ...today].map((entry) => entry.label))].sort();
  return (labels.length ? labels : [""]).map((label, index) => {
    const own = (entries) => entries.filter((entry) => entry.label === label);
    const now = kind === "line" ? "" : occupancy ? String(sum(own(present))) : "?";
    const ways = Object.entries(WAYS[kind]).map(([way, word]) => {
      const count = sum(own(today).filter((entry) => entry.way === way));
      return `${count.toLocaleString("en")} ${word}`;
    });
    const href = link({ view: "history", camera, label, region: name, period: "today" });
    const what = label && html("a", { href }, label);
    return row("td", [index ? "" : name || "Anywhere", what, now, ways.join(", ")]);
  });
}

function lookingFor({ labels }) {
  if (labels.join() === "person") return 'Looks for people only. Its "classes" in the config can add others.';
  const names = labels.slice(0, MOST_LABELS);
  if (labels.length > MOST_LABELS) names.push(`${labels.length - MOST_LABELS} more`);
  return `Looks for ${new Intl.ListFormat("en-GB").format(names)}.`;
}

function outsideWarning({ kind, name }) {
  const which = name ? `The ${kind} “${name}”` : `An ${kind}`;
  return html("p", { class: "warning" }, `${which} lies outside the picture, so it does nothing. Move or delete it.`);
}

class Card {
  screen = new Screen(PICTURE_MS, () => !isEditing());
  rate = html("small", {});
  notes = html("div", { class: "notes" });
  counts = html("tbody", {});

  constructor(name) {
    this.recent = new RecentObjects(name);
    const button = html("button", { class: "edit", "aria-label": `Lines and zones of ${name}` }, "Lines and zones");
    const headings = html("thead", {}, row("th", ["Where", "What", "Now", "Today"]));
    this.element = html(
      "section",
      { class: "camera card" },
      html("header", {}, html("div", {}, html("h3", {}, name), this.rate), button),
      this.screen.element,
      this.notes,
      this.recent.element,
      html("table", { class: "counts" }, headings, this.counts),
    );
    for (const target of [button, this.screen.canvas, this.screen.regions]) {
      target.addEventListener("click", () => {
        openEditor(this.camera);
        showAgain();
      });
    }
  }

  show(camera) {
    this.camera = camera;
    this.screen.show(camera);
    showInEditor(camera);
    this.rate.textContent = camera.problem ? "" : `${camera.frames_per_second.toFixed(1)} frames/s`;
    const looks = html("small", { class: "looks", title: camera.labels.join(", ") }, lookingFor(camera));
    update(this.notes, [looks, ...camera.regions.filter((region) => region.is_outside).map(outsideWarning)]);
    const places = [WHOLE_PICTURE, ...camera.regions.filter((region) => region.kind in WAYS)];
    update(this.counts, places.flatMap((place) => countRows(place, camera)));
  }
}

function showAgain() {
  for (const card of cards.values()) card.show(card.camera);
}

export function showCameras(cameras) {
  const names = cameras.map((camera) => camera.name);
  if (JSON.stringify(names) !== JSON.stringify([...cards.keys()])) {
    showNoCameras("It is no longer in the config.");
    cards.clear();
    for (const name of names) cards.set(name, new Card(name));
    byId("cameras").replaceChildren(...[...cards.values()].map((card) => card.element));
  }
  for (const camera of cameras) cards.get(camera.name).show(camera);
}

export function showNoCameras(problem) {
  for (const card of cards.values()) card.show({ ...card.camera, problem, problem_since: null, occupancy: null });
}

export const liveView = {
  element: byId("live"),

  refresh() {
    for (const card of cards.values()) card.recent.refresh();
  },

  clear() {
    for (const card of cards.values()) card.recent.clear();
  },
};

byId("editor").addEventListener("close", showAgain);
document.addEventListener("visibilitychange", liveView.clear);
