// Shows the recent events. A snapshot is fetched once, when it comes into view.

import { byId, html, say } from "./elements.js";
import { fetchPicture, paint } from "./pictures.js";

const THUMBNAIL_WIDTH = 80;
const RETRY_MS = 5000;
const NOT_FOUND = 404;
const ACTIONS = {
  appear: () => "appeared",
  leave: () => "left",
  enter: ({ zone }) => `entered ${zone}`,
  exit: ({ zone, dwell }) => `left ${zone} after ${duration(dwell)}`,
  cross: ({ line, direction }) => `crossed ${line}, ${direction}`,
};

let items = new Map();

const duration = (seconds) =>
  seconds < 120 ? `${Number(seconds.toFixed(1))}\u00a0s` : `${Math.round(seconds / 60)}\u00a0min`;

const loader = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) if (isIntersecting) loadThumbnail(target);
});

async function loadThumbnail(button) {
  loader.unobserve(button);
  const query = { name: button.value };
  const isWanted = () => button.isConnected;
  const { bitmap, error, status } = await fetchPicture("v1/snapshot", query, isWanted);
  if (bitmap) {
    button.replaceChildren(html("canvas", {}));
    paint(button.firstChild, bitmap, THUMBNAIL_WIDTH);
  } else if (error) {
    button.replaceChildren(html("small", { title: error }, "No picture"));
    if (status !== NOT_FOUND) setTimeout(() => isWanted() && loader.observe(button), RETRY_MS);
  }
}

async function enlarge(name, title) {
  const { bitmap, error } = await fetchPicture("v1/snapshot", { name });
  if (bitmap) paint(byId("snapshot"), bitmap);
  byId("snapshot").hidden = !bitmap;
  say("viewer-title", title);
  say("viewer-error", error ?? "", "bad");
  byId("viewer").showModal();
}

function eventItem(event) {
  const said = Object.values(event.attributes ?? {}).map((one) => one.label).filter(Boolean);
  const who = said.length ? `${event.label} (${said.join(", ")})` : event.label;
  const what = `${who} ${ACTIONS[event.type](event)}`;
  const moment = new Date(event.wall_time);
  const isToday = moment.toDateString() === new Date().toDateString();
  const where = `${event.source}, ${isToday ? moment.toLocaleTimeString() : moment.toLocaleString()}`;
  const item = html("li", {}, html("div", {}, what, html("small", {}, where)));
  if (event.snapshot) {
    const attributes = { class: "thumbnail", value: event.snapshot, "aria-label": "Snapshot" };
    const button = html("button", attributes);
    button.addEventListener("click", () => enlarge(event.snapshot, `${what}: ${where}`));
    loader.observe(button);
    item.append(button);
  }
  return item;
}

export function showEvents(events) {
  const shown = new Map(events.map((event) => [event.id, items.get(event.id) ?? eventItem(event)]));
  for (const [id, item] of items) {
    if (shown.has(id)) continue;
    for (const button of item.querySelectorAll("button")) loader.unobserve(button);
    item.remove();
  }
  items = shown;
  const list = byId("events");
  [...items.values()].forEach((item, index) => {
    if (list.children[index] !== item) list.insertBefore(item, list.children[index] ?? null);
  });
  byId("no-events").hidden = items.size > 0;
}
