// One region's counts as bars. Each interval is a link to its objects.

import { link } from "./address.js";
import { html } from "./elements.js";
import { duration, hour, midnight, minute, shortDate, weekdayDate } from "./times.js";

const WAYS = { appear: "seen", in: "in", out: "out", enter: "entered", exit: "left" };
const PAIRS = [["appear"], ["in", "out"], ["enter", "exit"]];
const TICK_EVERY = { hour: 6, day: 7 };
// An interval is unrecorded if it is before an upgrade, or older than what is kept.
const GAPS = { unwatched: "not watched", unrecorded: "no record" };
const WHOLLY_WATCHED = 0.98;

const sum = (counts) => counts.reduce((total, count) => total + (count ?? 0), 0);
const number = (count) => count.toLocaleString("en");

// The top of the axis: a round number whose half is whole.
function ceiling(most) {
  const power = 10 ** Math.floor(Math.log10(Math.max(most, 1)));
  return [1, 1.2, 1.6, 2, 3, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= most && top % 2 === 0);
}

function bar(share) {
  const element = html("i", {});
  element.style.height = share ? `max(2px, ${100 * share}%)` : "0";
  return element;
}

// Each interval's counts by way, over all labels, and how much of it was watched.
function columnsOf({ series, watched }, ways, { starts, ends }) {
  return starts.map((start, index) => {
    const [end, seconds] = [ends[index], watched?.[index] ?? null];
    const of = (way) => series.filter((one) => one.way === way).map((one) => one.counts[index]);
    const isKnown = seconds > 0 || series.some((one) => one.counts[index] !== null);
    const elapsed = (Math.min(new Date(end), Date.now()) - new Date(start)) / 1000;
    const isPartial = seconds !== null && seconds < WHOLLY_WATCHED * elapsed;
    const gap = elapsed <= 0 ? "future" : seconds === null ? "unrecorded" : "unwatched";
    const state = isKnown ? (isPartial ? "partial" : "watched") : gap;
    return { start, end, seconds, state, counts: ways.map((way) => sum(of(way))) };
  });
}

function describe({ start, end, seconds, state, counts }, ways, interval) {
  const time = interval === "day" ? weekdayDate(start) : `${weekdayDate(start)}, ${minute(start)} to ${minute(end)}`;
  if (state === "future") return `${time}: still to come`;
  if (state in GAPS) return `${time}: ${GAPS[state]}`;
  const found = ways.map((way, index) => `${number(counts[index])} ${WAYS[way]}`).join(", ") || "nothing";
  return `${time}: ${found}${state === "partial" ? `, in the ${duration(seconds)} watched` : ""}`;
}

function tick({ start }, index, interval) {
  const position = interval === "day" ? index - 1 : new Date(start).getHours();
  const isDate = interval === "day" || +midnight(start) === +new Date(start);
  const text = position % TICK_EVERY[interval] ? [] : [html("small", {}, isDate ? shortDate(start) : hour(start))];
  return html("span", {}, ...text);
}

function legend({ series }, ways, columns) {
  const totals = ways.map((way, index) => {
    const total = number(sum(columns.map((column) => column.counts[index])));
    const parts = series.filter((one) => one.way === way && sum(one.counts));
    const labels = parts.map((one) => (parts.length > 1 ? `${one.label} ${number(sum(one.counts))}` : one.label));
    const note = labels.length ? html("small", {}, `(${labels.join(", ")})`) : "";
    return html("li", { class: `way-${index}` }, html("strong", {}, total), ` ${WAYS[way]} `, note);
  });
  const gaps = Object.entries({ partial: "partly watched", ...GAPS })
    .filter(([state]) => columns.some((column) => column.state === state))
    .map(([state, text]) => html("li", { class: state }, html("small", {}, text)));
  const isWatched = columns.some(({ state }) => state === "watched" || state === "partial");
  if (!ways.length) totals.push(html("li", { class: "way-0" }, html("strong", {}, "0"), " counted"));
  return html("ul", { class: "legend" }, ...(isWatched ? totals : []), ...gaps);
}

export function chart(region, options) {
  const { camera, name, series } = region;
  const { interval, label } = options;
  const ways = PAIRS.find((pair) => pair.includes(series[0]?.way)) ?? [];
  const columns = columnsOf(region, ways, options);
  const top = ceiling(Math.max(0, ...columns.flatMap((column) => column.counts)));
  const links = columns.map((column) => {
    const text = describe(column, ways, interval);
    const attributes = { class: column.state, "aria-label": text };
    if (sum(column.counts)) {
      attributes.href = link({ view: "history", camera, label, region: name, since: column.start, until: column.end });
    }
    return html("a", attributes, ...column.counts.map((count) => bar(count / top)));
  });
  const range = [columns[0], columns.at(-1)].map((column) => weekdayDate(column.start));
  return html(
    "section",
    { class: "chart card" },
    html("header", {}, html("h3", {}, name || "Whole picture"), html("small", {}, camera)),
    legend(region, ways, columns),
    html("div", { class: "axis" }, ...[top, top / 2, 0].map((count) => html("span", {}, number(count)))),
    html("div", { class: "bars" }, ...links),
    html("div", { class: "ticks" }, ...columns.map((column, index) => tick(column, index, interval))),
    html("small", { class: "range" }, `By ${interval}, ${[...new Set(range)].join(" to ")}`),
  );
}
