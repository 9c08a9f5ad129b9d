// The History view: a page of the objects that the filters let through.

import { address, point, query } from "./address.js";
import { byId, say } from "./elements.js";
import { kept } from "./filters.js";
import { Loader } from "./loader.js";
import { ObjectList } from "./objects.js";
import { midnight, moment } from "./times.js";

const PAGE_SIZE = 48;
const REFRESH_MS = 3000;
const MINUTE_MS = 60000;
const PERIODS = new Map([
  ["15m", (now) => [now - 15 * MINUTE_MS]],
  ["1h", (now) => [now - 60 * MINUTE_MS]],
  ["today", (now) => [midnight(now)]],
  ["yesterday", (now) => [midnight(now, -1), midnight(now)]],
  ["7d", (now) => [now - 7 * 24 * 60 * MINUTE_MS]],
]);

const list = new ObjectList({ onMove: showPages });
const loader = new Loader(REFRESH_MS, show);
const previousPages = new Map(); // The server only says which page is next.
let shownView = null;
let path = null;

const view = () => ({ ...address(), object: "" });

function pathOf({ camera, label, region, order, page, period, since, until }) {
  const times = PERIODS.get(period)?.(Date.now()).map((time) => new Date(time).toJSON()) ?? [since, until];
  const fields = { camera, label, region, order, page, since: times[0], until: times[1], limit: PAGE_SIZE };
  return `v1/objects?${query(fields)}`;
}

function showPages() {
  const [{ order, page = "" }, next] = [view(), list.shown?.next];
  const [back, forward] = order === "oldest" ? ["Older", "Newer"] : ["Newer", "Older"];
  if (next) previousPages.set(next, page);
  byId("previous-page").textContent = previousPages.has(page) || !page ? `‹ ${back}` : "‹ First page";
  byId("next-page").textContent = `${forward} ›`;
  point(byId("previous-page"), page && { ...view(), page: previousPages.get(page) });
  point(byId("next-page"), next && { ...view(), page: next });
  byId("pages").hidden = !list.shown || !(page || next);
}

function show(reply) {
  if (reply.error) return say("history-note", reply.error, "bad");
  list.show(reply);
  showPages();
  const start = kept.oldest ? ` The history goes back to ${moment(kept.oldest)}.` : "";
  say("history-note", list.shown.objects.length ? "" : `No object was found.${start}`);
}

export const historyView = {
  element: byId("history"),

  refresh() {
    // "Today" means another day after midnight.
    const wanted = `${query(view())} ${view().period && midnight(Date.now())}`;
    if (wanted !== shownView) {
      this.clear();
      [shownView, path] = [wanted, pathOf(view())];
      const isOldest = view().order === "oldest";
      point(byId("newest"), { ...view(), page: "", order: "" }, !isOldest);
      point(byId("oldest"), { ...view(), page: "", order: "oldest" }, isOldest);
    }
    loader.load(path);
  },

  clear() {
    shownView = null;
    loader.cancel();
    list.clear();
    say("history-note", "Loading…");
  },
};

byId("history").querySelector(".toolbar").append(list.newButton);
byId("history-note").after(list.element);
