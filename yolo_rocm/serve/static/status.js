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

function refusalItem([cause, count]) {
  const [name, advice] = CAUSES[cause] ?? [cause, ""];
  return html("li", {}, `${name}: ${count.toLocaleString("en")}`, html("small", {}, advice));
}

export function showStatus({ ready, models = [], refused = {} }) {
  if (!ready) say("health", "Not ready", "bad");
  else if (models.some((model) => model.note)) say("health", "Ready, but on the CPU", "warning");
  else say("health", "Ready", "good");
  update(byId("models"), models.map(modelRow));
  const items = Object.entries(refused).sort((a, b) => b[1] - a[1]).map(refusalItem);
  update(byId("refused"), items.length ? items : [html("li", {}, "None")]);
  byId("status").hidden = false;
}

export function showNoStatus(reason) {
  say("health", reason, "bad");
  byId("models").replaceChildren();
  byId("status").hidden = true;
}
