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
const SLIDE_MS = 30000; // A period slides in steps, since a new path cancels the request under way.
const PERIODS = new Map([
  ["15m", (now) => [now - 15 * MINUTE_MS]],
  ["1h", (now) => [now - 60 * MINUTE_MS]],
  ["today", (now) => [midnight(now)]],
  ["yesterday", (now) => [midnight(now, -1), midnight(now)]],
  ["7d", (now) => [now - 7 * 24 * 60 * MINUTE_MS]],
]);

const list = new ObjectList({ onMove: showListed });
const loader = new Loader(REFRESH_MS, show);
const previousPages = new Map(); // The server only says which page is next.
let shownView = null;
let since = null;

const view = () => ({ ...address(), object: "" });

function searchOf({ camera, label, region, order, page, period, since, until }) {
  const now = Date.now() - (Date.now() % SLIDE_MS);
  const times = PERIODS.get(period)?.(now).map((time) => new Date(time).toJSON()) ?? [since, until];
  return { camera, label, region, order, page, since: times[0], until: times[1], limit: PAGE_SIZE };
}

// A bar of the counts leads here, and may have counted fewer.
function showScope({ region, since, until }) {
  const came = region ? `reached “${region}” before or after it` : "come before it";
  say("history-scope", `These are the objects that were in view during this time. Some may have ${came}.`);
  byId("history-scope").hidden = !since && !until;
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

function showListed() {
  showPages();
  const start = kept.oldest ? ` The history goes back to ${moment(kept.oldest)}.` : "";
  if (!list.shown) say("history-note", "Loading…");
  else say("history-note", list.shown.objects.length ? "" : `No object was found.${start}`);
}

function show(reply) {
  if (reply.error) return say("history-note", reply.error, "bad");
  list.show(reply, { since });
  showListed();
}

export const historyView = {
  element: byId("history"),

  refresh() {
    const [wanted, search] = [`${query(view())}`, searchOf(view())];
    if (wanted !== shownView) {
      this.clear();
      shownView = wanted;
      showScope(search);
      const isOldest = view().order === "oldest";
      point(byId("newest"), { ...view(), page: "", order: "" }, !isOldest);
      point(byId("oldest"), { ...view(), page: "", order: "oldest" }, isOldest);
    }
    since = search.since;
    loader.load(`v1/objects?${query(search)}`);
  },

  clear() {
    shownView = null;
    loader.cancel();
    list.clear();
  },
};

byId("history").querySelector(".toolbar").append(list.newButton);
byId("history-note").after(list.element);
