// Shows the object that the address names: its picture in full, and its events.

import { address, link, query, replace, returnTo } from "./address.js";
import { byId, html, say, update } from "./elements.js";
import { Loader, download } from "./loader.js";
import { outageNote, regionTags, stay, title } from "./objects.js";
import { fetchPicture, paint } from "./pictures.js";
import { DELETED, NOT_FOUND } from "./thumbnails.js";
import { clock, dayName, duration, isSameDay, shortDate } from "./times.js";

const REFRESH_MS = 2000;
const MOST_EVENTS = 200;
const ACTIONS = {
  appear: () => "Appeared",
  leave: () => "Left",
  enter: ({ zone }) => `Entered ${zone}`,
  exit: ({ zone, dwell }) => `Left ${zone} after ${duration(dwell)}`,
  cross: ({ line, direction }) => `Crossed ${line}, ${direction}`,
};

const dialog = byId("viewer");
const objectLoader = new Loader(REFRESH_MS, showObject);
const eventLoader = new Loader(REFRESH_MS, showEvents);
let shownId = null;
let object = null;
let chosenName = null; // A picture other than its best.
let picture = {};

function cover(...parts) {
  byId("snapshot-cover").replaceChildren(...parts);
  byId("snapshot-cover").hidden = !parts.length;
  byId("save-snapshot").disabled = parts.length > 0;
}

// A better frame may replace a picture until its object has left.
async function showPicture() {
  const [name, left] = [chosenName ?? object.snapshot ?? "", object.last_seen];
  const buttons = object.snapshots.map((value, index) =>
    html("button", { value, "aria-pressed": value === name, "aria-label": `Picture ${index + 1}` }, `${index + 1}`),
  );
  update(byId("sightings"), buttons.length > 1 ? buttons : []);
  if (picture.name === name && picture.left === left) return;
  const wanted = (picture = { name, left });
  const { bitmap, image, error, status } = await fetchPicture("v1/snapshot", { name });
  if (wanted !== picture) return bitmap?.close();
  if (bitmap) {
    picture.image = image;
    byId("snapshot").parentElement.style.aspectRatio = `${bitmap.width} / ${bitmap.height}`;
    paint(byId("snapshot"), bitmap);
    return cover();
  }
  cover(html("strong", {}, "No picture"), html("small", {}, status === NOT_FOUND ? DELETED : error));
  if (status !== NOT_FOUND) picture = {};
}

function showObject({ objects, error }) {
  if (!objects?.length) {
    return cover(html("strong", {}, error ?? "The history does not hold this object. Old ones are deleted."));
  }
  [object] = objects;
  say("viewer-title", `${title(object)} on ${object.camera}`);
  const [day, time] = [html("strong", {}, dayName(object.first_seen)), html("div", {}, ...stay(object))];
  update(byId("viewer-summary"), [day, time, ...outageNote(object), regionTags(object)]);
  showPicture();
}

function showEvents({ events, next, error }) {
  say("viewer-note", error ?? (next ? `These are its latest ${MOST_EVENTS} events.` : ""), error ? "bad" : "");
  if (error) return;
  const inOrder = events.toReversed();
  const hasDates = events.some((event) => !isSameDay(event.wall_time, events[0].wall_time));
  const rows = inOrder.map((event) => {
    const time = hasDates ? `${shortDate(event.wall_time)}, ${clock(event.wall_time)}` : clock(event.wall_time);
    const note = event.interrupted ? [html("small", {}, "It was last seen then, before an outage.")] : [];
    return html("tr", {}, html("td", {}, time), html("td", {}, ACTIONS[event.type](event), ...note));
  });
  update(byId("events"), rows);
}

// The card that is `step` places from this object's, in the list behind the viewer.
function neighbour(step) {
  const own = document.querySelector(`.object[data-id="${CSS.escape(shownId)}"]`);
  const cards = [...(own?.closest("ol").querySelectorAll(".object") ?? [])];
  return cards[cards.indexOf(own) + step];
}

function turn(step) {
  const card = neighbour(step);
  if (card) replace(card.href);
}

// With no `id`, it closes.
export function showViewer(id = null) {
  if (id !== shownId) {
    [shownId, object, chosenName, picture] = [id, null, null, {}];
    for (const loader of [objectLoader, eventLoader]) loader.cancel();
    for (const part of ["viewer-summary", "sightings", "events", "viewer-note"]) byId(part).replaceChildren();
    say("viewer-title", "Object");
    cover("Loading…");
    if (!id) dialog.close();
    else if (!dialog.open) dialog.showModal();
  }
  if (!id) return;
  byId("previous-object").disabled = !neighbour(-1);
  byId("next-object").disabled = !neighbour(1);
  objectLoader.load(`v1/objects?${query({ id })}`);
  eventLoader.load(`v1/events?${query({ object: id, limit: MOST_EVENTS })}`);
}

dialog.addEventListener("close", () => {
  if (shownId && !dialog.open) returnTo(link({ ...address(), object: "" }));
});
dialog.addEventListener("click", ({ target, clientX: x, clientY: y }) => {
  const { left, right, top, bottom } = dialog.getBoundingClientRect();
  if (target === dialog && (x < left || x > right || y < top || y > bottom)) dialog.close();
});
addEventListener("keydown", ({ key, altKey }) => {
  if (dialog.open && !altKey && ["ArrowLeft", "ArrowRight"].includes(key)) turn(key === "ArrowLeft" ? -1 : 1);
});
byId("close-viewer").addEventListener("click", () => dialog.close());
byId("previous-object").addEventListener("click", () => turn(-1));
byId("next-object").addEventListener("click", () => turn(1));
byId("sightings").addEventListener("click", ({ target }) => {
  chosenName = target.value ?? chosenName;
  showPicture();
});
byId("save-snapshot").addEventListener("click", () => {
  if (picture.image) download(picture.image, picture.name.replaceAll("/", "-"));
});
