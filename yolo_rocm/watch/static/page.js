// Shows each reply of /v1/status.

import { showCameras, showNoCameras } from "./cameras.js";
import { UNAUTHORIZED, poll } from "./client.js";
import { byId, html, say, update } from "./elements.js";
import { showEvents } from "./events.js";

let lastHeard = null;

function outputItem({ name, problem }) {
  const state = html("span", { class: problem ? "bad" : "good" }, problem ? "failing" : "working");
  return html("li", {}, `${name}: `, state, html("small", {}, problem ?? ""));
}

function showHealth({ cameras, outputs }) {
  const failing = (items) => items.filter((item) => item.problem).length;
  const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
  const [down, stuck] = [failing(cameras), failing(outputs)];
  const all = counted(cameras.length, "camera");
  const parts = [down ? `${down} of ${all} unavailable` : `Watching ${all}`];
  if (stuck) parts.push(`${counted(stuck, "output")} failing`);
  say("health", parts.join(", "), down === cameras.length ? "bad" : down || stuck ? "warning" : "good");
}

function show(reply) {
  const isLocked = reply.status === UNAUTHORIZED;
  byId("unlock").hidden = !isLocked;
  document.querySelector("main").hidden = isLocked || (Boolean(reply.error) && !lastHeard);
  if (isLocked) for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  if (reply.error) {
    const since = lastHeard ? ` Counts and events are as of ${lastHeard.toLocaleString()}.` : "";
    if (isLocked) say("health", "Locked");
    else say("health", reply.error + since, "bad");
    showNoCameras(reply.error);
    return update(byId("outputs"), [html("li", {}, "Unknown")]);
  }
  lastHeard = new Date();
  showHealth(reply);
  showCameras(reply.cameras);
  showEvents(reply.events);
  const outputs = reply.outputs.map(outputItem);
  update(byId("outputs"), outputs.length ? outputs : [html("li", {}, "None in the config")]);
}

poll("v1/status", show);
