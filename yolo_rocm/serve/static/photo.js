// Gets the detections in the chosen photo, with as few uploads as possible and one at a time.

import { UNAUTHORIZED, call } from "./client.js";
import { byId, say } from "./elements.js";
import { hidePicture, showDetections, showPicture } from "./picture.js";

const REST_MS = 600; // Longer than a held key waits before it repeats.
const UNAVAILABLE = 503;

let photo = null;
let settings = {};
let answer = null; // The reply for this photo, model and threshold, once it has come.
let failures = 0; // In a row, for this photo, model and threshold.
let version = 0; // Rises when the reply that is awaited is no longer wanted.
let uploads = Promise.resolve();
let timer;

// An error is temporary if the server's state caused it, and not the photo.
async function upload(file, { model, threshold }) {
  const bytes = await file.arrayBuffer().catch(() => null);
  if (!bytes) return { error: "It cannot be read. Choose a photo that is on this device." };
  if (!bytes.byteLength) return { error: "The file is empty. Choose another photo." };
  const body = new FormData();
  body.append("model", model);
  body.append("preview", "true");
  body.append("min_confidence", threshold);
  body.append("image", new Blob([bytes]));
  const reply = await call("v1/detect", { method: "POST", body });
  return { ...reply, isTemporary: [undefined, UNAUTHORIZED, UNAVAILABLE].includes(reply.status) };
}

function show(text, tone = "", found = []) {
  say("summary", `${photo.name}: ${text}`, tone);
  byId("retry").hidden = !answer?.isTemporary;
  byId("stage").setAttribute("aria-busy", !answer);
  showDetections(found);
}

function showAnswer() {
  if (answer.error) return show(answer.error, "bad");
  const { detections, preview, model, inference_ms, device } = answer;
  const all = detections.map((detection, row) => ({ ...detection, ...preview.shapes[row] }));
  const least = Math.fround(settings.confidence); // The server compares 32-bit floats.
  const found = settings.confidence > settings.threshold ? all.filter((one) => one.score > least) : all;
  const speed = `${inference_ms.toFixed(1)} ms on ${device}`;
  const advice = found.length ? "" : " A lower confidence may find more.";
  show(`${found.length} found by ${model} in ${speed}.${advice}`, "", found);
}

function detect(delayMs = 0) {
  const thisVersion = ++version;
  answer = null;
  show("detecting…");

  async function run() {
    if (thisVersion !== version) return;
    const reply = await upload(photo, settings);
    if (thisVersion !== version) return;
    answer = reply;
    if (reply.error) failures++;
    else showPicture(reply);
    showAnswer();
  }

  clearTimeout(timer);
  timer = setTimeout(() => (uploads = uploads.then(run).catch(reportError)), delayMs);
}

export function choosePhoto(file) {
  if (!file) return;
  [photo, failures] = [file, 0];
  hidePicture();
  detect();
}

// The server is asked for what scores above `threshold`, and what is above `confidence` is shown.
export function chooseSettings(chosen) {
  const differs = (name) => chosen[name] !== settings[name];
  const [needsUpload, needsFilter] = [differs("model") || differs("threshold"), differs("confidence")];
  settings = chosen;
  if (photo && needsUpload) {
    failures = 0;
    detect(REST_MS);
  } else if (needsFilter && answer?.detections) {
    showAnswer();
  }
}

export const retry = () => detect();

// The photo is sent again only once unasked, because it may be what stopped the model.
export function serverIsReady(hasRoom) {
  if (!answer?.isTemporary || (answer.status === UNAVAILABLE && !hasRoom)) return;
  if (failures === 1) detect();
  else show("the last try failed. The server is ready now.");
}
