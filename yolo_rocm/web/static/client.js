// Talks to the server.

import { byId } from "./elements.js";
import { key, rejectKey } from "./key.js";

export const UNAUTHORIZED = 401;
const HEADERS_TOO_LONG = 431;
const POLL_MS = 1000;
const SILENCE_MS = 5000;
const STUCK_MS = 30000;
const NOT_ANSWERING = "The server is not answering. Check that it is running.";

let heardAt = 0; // When the last bytes of any reply came.

async function readBody(response) {
  const [reader, chunks] = [response.body.getReader(), []];
  for (;;) {
    heardAt = performance.now();
    const { done, value } = await reader.read();
    if (done) return new Blob(chunks, { type: response.headers.get("Content-Type") });
    chunks.push(value);
  }
}

async function contentOf(body) {
  if (body.type === "image/jpeg") return { image: body };
  if (body.type.startsWith("text/csv")) return { file: body };
  return JSON.parse(await body.text());
}

// Gives the reply's `status` with its JSON, its JPEG as `image` or its CSV as `file`.
// Any failure is in `error`, and `aborted` is true if the caller's `signal` caused it.
export async function call(path, options = {}) {
  const bytes = Array.from(new TextEncoder().encode(key), (byte) => String.fromCharCode(byte));
  const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${bytes.join("")}` }) };
  try {
    const response = await fetch(path, { ...options, headers });
    return { ...(await contentOf(await readBody(response))), status: response.status };
  } catch {
    if (options.signal?.aborted) return { aborted: true, error: "The request was cancelled." };
    return { error: NOT_ANSWERING };
  }
}

// On a slow link a reply waits behind others, so only silence on all requests counts as a failure.
// Gives null for a request that is stuck while others get through.
async function callUntilSilent(path) {
  const [start, stop] = [performance.now(), new AbortController()];
  const isSilent = () => performance.now() - Math.max(start, heardAt) > SILENCE_MS;
  const timer = setInterval(() => {
    if (isSilent() || performance.now() - start > STUCK_MS) stop.abort();
  }, POLL_MS / 4);
  const reply = await call(path, { signal: stop.signal, priority: "high" });
  clearInterval(timer);
  if (!reply.aborted) return reply;
  return isSilent() ? { error: NOT_ANSWERING } : null;
}

// Shows a route's reply every second while the tab is visible, and when a key is entered.
export function poll(path, show) {
  let latest = 0;

  async function check() {
    const [thisCheck, sentKey] = [++latest, key];
    const reply = await callUntilSilent(path);
    if (!reply || thisCheck !== latest) return;
    if (key !== sentKey) return check();
    if (!key || ![UNAUTHORIZED, HEADERS_TOO_LONG].includes(reply.status)) return show(reply);
    rejectKey(); // Or each poll would count as a refused request.
    return check();
  }

  async function repeat() {
    try {
      if (!document.hidden) await check();
    } finally {
      setTimeout(repeat, POLL_MS);
    }
  }

  byId("unlock").addEventListener("submit", check);
  repeat();
}
