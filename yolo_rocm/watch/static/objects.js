// A list of cards, one for each object. It moves only when told to, so a click hits what was aimed at.

import { address, link } from "./address.js";
import { call } from "./client.js";
import { html, update } from "./elements.js";
import { Thumbnail } from "./thumbnails.js";
import { clock, dayName, duration, isSameDay, isToday, minute, shortDate } from "./times.js";

// A card's height is set when the list moves, with a row to spare for an object that has not left.
const FEWEST_TAGS = 2;
const MOST_TAGS = 6;

// Its label, with what second models have said of it.
export function title({ label, attributes }) {
  const said = Object.values(attributes ?? {}).map((one) => one.label).filter(Boolean);
  return said.length ? `${label} (${said.join(", ")})` : label;
}

// When it came, and how long it stayed if that is known.
export function stay({ first_seen: first, last_seen: last, unseen_since: unseen }) {
  if (unseen) return [clock(first)];
  if (!last) return [clock(first), " · ", html("span", { class: "good" }, "in view")];
  return [clock(first), " · ", duration(Math.max(0, new Date(last) - new Date(first)) / 1000)];
}

export function outageNote({ unseen_since: time }) {
  if (!time) return [];
  const since = isToday(time) ? minute(time) : `${shortDate(time)}, ${minute(time)}`;
  return [html("span", { class: "outage" }, `camera unavailable since ${since}`)];
}

export function regionTags({ zones, lines, unseen_since: unseen }, most = Infinity) {
  const crossings = (line) =>
    ["in", "out"].filter((way) => line[way]).map((way) => (line[way] > 1 ? `${way} ×${line[way]}` : way));
  const dwell = ({ seconds }) => (seconds !== null ? duration(seconds) : unseen ? "entered" : "inside");
  const tag = (name, text) =>
    html("span", { title: `${name}: ${text}` }, html("span", {}, `${name}:`), html("span", {}, text));
  const tags = [
    ...lines.map((line) => tag(line.name, crossings(line).join(", "))),
    ...zones.map((zone) => tag(zone.name, dwell(zone))),
  ];
  if (tags.length > most) {
    const rest = tags.splice(most - 1);
    tags.push(html("span", { title: rest.map((one) => one.title).join("\n") }, `${rest.length} more`));
  }
  return html("span", { class: "tags" }, ...tags);
}

function briefCaption(object) {
  const time = object.first_seen;
  const date = isToday(time) ? [] : [html("small", {}, shortDate(time))];
  return [html("strong", {}, title(object)), html("small", {}, clock(time)), ...date];
}

const fullCaption = (object, tagRows) => [
  html("strong", { title: title(object) }, title(object)),
  html("small", {}, ...stay(object)),
  html("small", {}, object.camera),
  regionTags(object, tagRows),
  ...outageNote(object),
];

class ObjectCard {
  thumbnail = new Thumbnail();
  caption = html("span", { class: "caption" });
  anchor = html("a", { class: "object" }, this.thumbnail.element, this.caption);
  element = html("li", {}, this.anchor);

  constructor(describe) {
    this.describe = describe;
  }

  fit({ zones, lines, last_seen: last }) {
    const count = zones.length + lines.length;
    this.tagRows = Math.min(last ? count : Math.max(count + 1, FEWEST_TAGS), MOST_TAGS);
    this.caption.style.setProperty("--tag-rows", this.tagRows);
  }

  // Dims it, and returns true, if its object was last seen before `since`.
  expire(since) {
    const end = this.object.last_seen ?? this.object.unseen_since;
    return this.element.classList.toggle("expired", Boolean(since && end) && new Date(end) < new Date(since));
  }

  show(object) {
    const before = this.object;
    this.object = object;
    if (object.snapshot !== before?.snapshot || object.last_seen !== before?.last_seen) {
      this.thumbnail.show(object.snapshot ?? "");
    }
    this.anchor.dataset.id = object.id;
    this.anchor.href = link({ ...address(), object: object.id });
    update(this.caption, this.describe(object, this.tagRows));
  }
}

export class ObjectList {
  element = html("ol", { class: "objects" });
  newButton = html("button", { class: "new primary", hidden: "" });
  // The reply of /v1/objects that is on the screen.
  shown = null;
  #latest = null;
  #cards = new Map();
  #days = new Map(); // Each heading's time.
  #isCatchingUp = false;

  // A brief list is a single row, and a full one has a heading for each day.
  constructor({ isBrief = false, onMove = () => {} } = {}) {
    Object.assign(this, { isBrief, onMove });
    this.newButton.addEventListener("click", () => this.#move(this.#latest));
  }

  clear() {
    this.#move(null);
  }

  // `since` is where the reply's span starts. Cards that it has passed wait for the button too.
  show(reply, { mayMove = false, since = null } = {}) {
    this.#latest = reply;
    const added = reply.objects.filter((object) => !this.#cards.has(object.id)).length;
    if (!this.#cards.size || (added && mayMove)) return this.#move(reply);
    if (!added) this.shown = { ...this.shown, next: this.shown.next ?? reply.next };
    const fresh = new Map(reply.objects.map((object) => [object.id, object]));
    for (const [id, card] of this.#cards) card.show(fresh.get(id) ?? card.object);
    for (const [heading, time] of this.#days) update(heading, [html("h2", {}, dayName(time))]);
    const cards = [...this.#cards.values()];
    const expired = cards.filter((card) => card.expire(!fresh.has(card.object.id) && since));
    const more = added === fresh.size && reply.next ? "+" : "";
    this.newButton.hidden = !added && !expired.length;
    this.newButton.textContent = added ? `${added}${more} new` : "Hide old";
    this.#catchUp(cards.filter(({ object }) => !object.last_seen && !fresh.has(object.id)));
  }

  // These were in view when newer objects pushed them out of the replies.
  async #catchUp(cards) {
    if (this.#isCatchingUp) return;
    this.#isCatchingUp = true;
    for (const card of cards) {
      const { objects } = await call(`v1/objects?id=${card.object.id}`);
      if (objects?.length && card.element.isConnected) card.show(objects[0]);
    }
    this.#isCatchingUp = false;
  }

  #move(reply) {
    const [old, items] = [this.#cards, []];
    [this.shown, this.#cards, this.#days] = [reply, new Map(), new Map()];
    reply?.objects.forEach((object, index) => {
      const [time, previous] = [object.first_seen, reply.objects[index - 1]];
      if (!this.isBrief && !(previous && isSameDay(previous.first_seen, time))) {
        items.push(html("li", { class: "day" }, html("h2", {}, dayName(time))));
        this.#days.set(items.at(-1), time);
      }
      const card = old.get(object.id) ?? new ObjectCard(this.isBrief ? briefCaption : fullCaption);
      card.fit(object);
      card.show(object);
      this.#cards.set(object.id, card);
      items.push(card.element);
    });
    for (const [id, card] of old) if (!this.#cards.has(id)) card.thumbnail.close();
    this.element.replaceChildren(...items);
    this.newButton.hidden = true;
    this.onMove();
  }
}
