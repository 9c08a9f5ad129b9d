// Shows the headline, and the view that the address names, at each reply of /v1/status.

import { address, onAddress, point } from "./address.js";
import { liveView, showCameras, showNoCameras } from "./cameras.js";
import { UNAUTHORIZED, poll } from "./client.js";
import { countsView } from "./counts.js";
import { byId, html, say, update } from "./elements.js";
import { showFilters } from "./filters.js";
import { historyView } from "./history.js";
import { moment } from "./times.js";
import { showViewer } from "./viewer.js";

const VIEWS = new Map([["", liveView], ["history", historyView], ["counts", countsView]]);
const MOST_NAMED = 3;

const main = document.querySelector("main");
let status = null;
let heardAt = null;

const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

function outage(down) {
  const [{ name, problem_since: since }] = down;
  if (down.length === 1) return since ? `${name} has been unavailable since ${moment(since)}` : `${name} is unavailable`;
  const names = down.slice(0, MOST_NAMED).map((camera) => camera.name);
  if (down.length > MOST_NAMED) names.push(`${down.length - MOST_NAMED} more`);
  return `${new Intl.ListFormat("en-GB").format(names)} are unavailable`;
}

function showHealth({ cameras, outputs }) {
  const [down, stuck] = [cameras, outputs].map((items) => items.filter((item) => item.problem));
  const parts = [down.length ? outage(down) : `Watching ${counted(cameras.length, "camera")}`];
  if (stuck.length) parts.push(`${counted(stuck.length, "output")} failing`);
  const tone = down.length === cameras.length ? "bad" : down.length || stuck.length ? "warning" : "good";
  say("health", parts.join(", "), tone);
}

function showOutputs(outputs) {
  const items = outputs.map(({ name, problem }) => {
    const state = html("span", { class: problem ? "bad" : "good" }, problem ? "failing" : "working");
    return html("li", {}, `${name}: `, state, html("small", {}, problem ?? ""));
  });
  update(byId("outputs"), items);
  byId("delivery").hidden = !items.length;
}

function showView() {
  if (main.hidden) return showViewer();
  const { view: name, camera, label, region, object } = address();
  const current = VIEWS.get(name) ?? liveView;
  for (const tab of byId("views").children) {
    const view = tab.dataset.view;
    point(tab, view ? { view, camera, label, region } : {}, VIEWS.get(view) === current);
  }
  for (const view of VIEWS.values()) {
    if (view.element.hidden && view === current) view.clear();
    view.element.hidden = view !== current;
  }
  byId("filters").hidden = current === liveView;
  if (current !== liveView) showFilters(status.cameras);
  current.refresh();
  showViewer(object || null);
}

function show(reply) {
  const isLocked = reply.status === UNAUTHORIZED;
  byId("unlock").hidden = !isLocked;
  if (!reply.error) [status, heardAt] = [reply, new Date()];
  main.hidden = isLocked || !status;
  if (reply.error) {
    const since = heardAt ? ` What is shown is as of ${moment(heardAt)}.` : "";
    if (isLocked) byId("editor").close();
    if (isLocked) say("health", "Locked");
    else say("health", reply.error + since, "bad");
    showNoCameras(reply.error);
  } else {
    showHealth(reply);
    showCameras(reply.cameras);
  }
  showOutputs(reply.outputs ?? []);
  if (isLocked || !reply.error) showView();
}

onAddress(showView);
poll("v1/status?events=0", show);
