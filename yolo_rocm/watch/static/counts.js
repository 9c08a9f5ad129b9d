// The Counts view: a chart for each line and zone, and their CSV.

import { address, point, query } from "./address.js";
import { chart } from "./chart.js";
import { call } from "./client.js";
import { byId, say, update } from "./elements.js";
import { Loader, download } from "./loader.js";
import { dayValue, midnight } from "./times.js";

const REFRESH_MS = 10000;
const DAYS_SHOWN = { hour: 1, day: 30 };

const loader = new Loader(REFRESH_MS, show);
let shownAddress = null;

const interval = () => (address().interval === "day" ? "day" : "hour");

// The last day that is shown. With none chosen, the charts end now.
function chosenDay() {
  const day = new Date(`${address().day}T00:00`);
  return day.toJSON() && day;
}

function path(format) {
  const [{ camera, label, region }, day] = [address(), chosenDay()];
  const range = day && { since: midnight(day, 1 - DAYS_SHOWN[interval()]).toJSON(), until: midnight(day, 1).toJSON() };
  const timezone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  return `v1/counts?${query({ camera, label, region, ...range, interval: interval(), timezone, format })}`;
}

function show({ regions, starts, ends, error }) {
  if (error) return say("counts-note", error, "bad");
  say("counts-note", regions.length ? "" : "Nothing was counted in this time.");
  const options = { starts, ends, interval: interval(), label: address().label };
  update(byId("charts"), regions.map((region) => chart(region, options)));
}

function showControls() {
  const [day, step] = [chosenDay(), DAYS_SHOWN[interval()]];
  const later = day && midnight(day, step);
  point(byId("by-hour"), { ...address(), interval: "" }, interval() === "hour");
  point(byId("by-day"), { ...address(), interval: "day" }, interval() === "day");
  point(byId("earlier"), { ...address(), day: dayValue(midnight(day ?? Date.now(), -step)) });
  point(byId("later"), later && { ...address(), day: later > Date.now() ? "" : dayValue(later) });
  byId("day-title").textContent = interval() === "day" ? "Last day" : "Day";
}

export const countsView = {
  element: byId("counts"),

  refresh() {
    if (shownAddress !== location.search) this.clear();
    shownAddress = location.search;
    showControls();
    loader.load(path("json"));
  },

  clear() {
    shownAddress = null;
    loader.cancel();
    byId("charts").replaceChildren();
    say("counts-note", "Loading…");
    say("csv-error", "");
  },
};

byId("csv").addEventListener("click", async () => {
  const name = `counts-by-${interval()}-${dayValue(chosenDay() ?? Date.now())}.csv`;
  const { file, error } = await call(path("csv"));
  say("csv-error", error ?? "", "bad");
  if (file) download(file, name);
});
