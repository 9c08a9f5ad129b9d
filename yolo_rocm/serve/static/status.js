// Shows a reply of /healthz.

import { byId, html, say, update } from "./elements.js";

const CAUSES = {
  overloaded: ["Overloaded", "Send fewer images, or use a smaller model."],
  not_ready: ["Model not ready", "It was starting, compiling or restarting."],
  failed: ["Model failed", "The server's log has the cause."],
  server_full: ["Server full", "There were too many connections or uploads at once."],
  server_error: ["Server error", "The server's log has the cause."],
  bad_key: ["Wrong or missing key", "Check the key in each client."],
  bad_input: ["Bad image", "The file was damaged, too large or not an image."],
  bad_request: ["Bad request", "It had no image, or was malformed or cut short."],
  too_large: ["Upload too large", "Send smaller images, or raise --max-body."],
  too_slow: ["Upload too slow", "Check the network, or raise --client-timeout."],
  not_found: ["Unknown model or address", "Check the URL and model name in each client."],
  other_site: ["From another site", "It named another host, or came from another site's page."],
};

const NO_ROOM = ["overloaded", "server_full"];
const MANY_REQUESTS = 5;

const toneOf = (model) => (!model.answering ? "bad" : model.note ? "warning" : "good");

function stateDetails(model) {
  const isCompiling = model.state === "compiling";
  const hasRecovered = model.state === "ready" && model.answering;
  return [
    isCompiling && "A first compile can take minutes.",
    model.note,
    !hasRecovered && model.last_error,
  ];
}

function modelRow(model) {
  const headings = [...document.querySelectorAll("th")].map((heading) => heading.textContent);
  const format = [model.precision, model.input_size?.join("×")].filter(Boolean).join(", ");
  const cells = [
    [model.name, [model.file]],
    [model.device ?? "–", [format]],
    [model.state, stateDetails(model), toneOf(model)],
    [`${model.queued} of ${model.max_queued}`, [], model.queued < model.max_queued ? "" : "bad"],
    [`${model.requests_per_second.toFixed(1)}/s`],
    [model.median_ms === null ? "–" : `${model.median_ms.toFixed(1)} ms`],
    [String(model.restarts)],
  ];
  const cell = ([text, details = [], tone = ""], column) =>
    html(
      "td",
      { class: tone, "data-heading": headings[column] },
      text,
      ...details.filter(Boolean).map((detail) => html("small", {}, detail)),
    );
  return html("tr", {}, ...cells.map(cell));
}

const mostFirst = (counts) => Object.entries(counts).sort((a, b) => b[1] - a[1]);
const wordsFor = (cause) => CAUSES[cause] ?? [cause, ""];
const number = (count) => count.toLocaleString("en");

function refusalItem([cause, count]) {
  const [name, advice] = wordsFor(cause);
  return html("li", {}, `${name}: ${number(count)}`, html("small", {}, advice));
}

// Any recent refusal for lack of room, or another cause if it hit most of the recent requests.
function trouble(recent) {
  const total = Object.values(recent).reduce((sum, count) => sum + count, 0);
  const { ok, not_ready, ...refused } = recent; // A model's state tells whether it is ready now.
  const matters = ([cause, count]) =>
    NO_ROOM.includes(cause) || (count >= MANY_REQUESTS && 2 * count > total);
  const [cause, count] = mostFirst(refused).find(matters) ?? [];
  if (!cause) return null;
  const text = `${wordsFor(cause)[0]}: ${number(count)} of ${number(total)} recent requests refused`;
  return [text, 2 * count > total ? "bad" : "warning"];
}

function headline({ ready, models = [], recent = {} }) {
  if (!ready) return ["Not ready", "bad"];
  const isOnCpu = models.some((model) => model.note);
  return trouble(recent) ?? (isOnCpu ? ["Ready, but on the CPU", "warning"] : ["Ready", "good"]);
}

export const hasRoom = ({ recent = {} }) => !NO_ROOM.some((cause) => recent[cause]);

export function showStatus(health) {
  say("health", ...headline(health));
  update(byId("models"), (health.models ?? []).map(modelRow));
  const items = mostFirst(health.refused ?? {}).map(refusalItem);
  update(byId("refused"), items.length ? items : [html("li", {}, "None")]);
  byId("status").hidden = false;
}

export function showNoStatus(reason) {
  say("health", reason, "bad");
  byId("models").replaceChildren();
  byId("status").hidden = true;
}
