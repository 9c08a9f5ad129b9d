// A list of cards, one for each object. It moves only when told to, so a click hits what was aimed at.

import { address, link } from "./address.js";
import { call } from "./client.js";
import { html, update } from "./elements.js";
import { Thumbnail } from "./thumbnails.js";
import { clock, dayName, duration, isSameDay, isToday, shortDate } from "./times.js";

// Its label, with what second models have said of it.
export function title({ label, attributes }) {
  const said = Object.values(attributes ?? {}).map((one) => one.label).filter(Boolean);
  return said.length ? `${label} (${said.join(", ")})` : label;
}

export function stay({ first_seen: first, last_seen: last }) {
  if (!last) return html("span", { class: "good" }, "in view");
  return duration(Math.max(0, new Date(last) - new Date(first)) / 1000);
}

export function regionTags({ zones, lines }) {
  const crossings = (line) =>
    ["in", "out"].filter((way) => line[way]).map((way) => (line[way] > 1 ? `${way} ×${line[way]}` : way));
  const texts = [
    ...lines.map((line) => `${line.name}: ${crossings(line).join(", ")}`),
    ...zones.map(({ name, seconds }) => `${name}: ${seconds === null ? "inside" : duration(seconds)}`),
  ];
  return html("span", { class: "tags", title: texts.join("\n") }, ...texts.map((text) => html("span", {}, text)));
}

function briefCaption(object) {
  const time = object.first_seen;
  const date = isToday(time) ? [] : [html("small", {}, shortDate(time))];
  return [html("strong", {}, title(object)), html("small", {}, clock(time)), ...date];
}

const fullCaption = (object) => [
  html("strong", { title: title(object) }, title(object)),
  html("small", {}, clock(object.first_seen), " · ", stay(object)),
  html("small", {}, object.camera),
  regionTags(object),
];

class ObjectCard {
  thumbnail = new Thumbnail();
  caption = html("span", { class: "caption" });
  anchor = html("a", { class: "object" }, this.thumbnail.element, this.caption);
  element = html("li", {}, this.anchor);

  constructor(describe) {
    this.describe = describe;
  }

  show(object) {
    const before = this.object;
    this.object = object;
    if (object.snapshot !== before?.snapshot || object.last_seen !== before?.last_seen) {
      this.thumbnail.show(object.snapshot ?? "");
    }
    this.anchor.dataset.id = object.id;
    this.anchor.href = link({ ...address(), object: object.id });
    update(this.caption, this.describe(object));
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

  show(reply, mayMove = false) {
    this.#latest = reply;
    const added = reply.objects.filter((object) => !this.#cards.has(object.id)).length;
    if (!this.#cards.size || (added && mayMove)) return this.#move(reply);
    if (!added) this.shown = { ...this.shown, next: this.shown.next ?? reply.next };
    const fresh = new Map(reply.objects.map((object) => [object.id, object]));
    for (const [id, card] of this.#cards) card.show(fresh.get(id) ?? card.object);
    for (const [heading, time] of this.#days) update(heading, [html("h2", {}, dayName(time))]);
    this.newButton.hidden = !added;
    this.newButton.textContent = `${added}${added === fresh.size && reply.next ? "+" : ""} new`;
    this.#catchUp([...this.#cards.values()].filter(({ object }) => !object.last_seen && !fresh.has(object.id)));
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
