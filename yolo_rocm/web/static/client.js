// Talks to the server, with the key from the form #unlock or from a link.

import { byId, say } from "./elements.js";

export const UNAUTHORIZED = 401;
const POLL_MS = 1000;
const PATIENCE_MS = 3000;
const NOT_ANSWERING = "The server is not answering. Check that it is running.";
const WRONG_KEY = "That key is wrong. Check it, and enter it again.";

let key = storedKey();
takeKeyFromLink();
addEventListener("hashchange", takeKeyFromLink);

// The key is then taken out of the address, where it would be seen or bookmarked.
function takeKeyFromLink() {
  const given = new URLSearchParams(location.hash.slice(1)).get("key");
  if (!given) return;
  setKey(given);
  history.replaceState(null, "", location.pathname + location.search);
}

// A browser that blocks cookies also blocks storage. The key then lasts until a reload.
function storedKey() {
  try {
    return sessionStorage.getItem("key") ?? "";
  } catch {
    return "";
  }
}

function setKey(value) {
  key = value;
  try {
    sessionStorage.setItem("key", value);
  } catch {}
}

// Gives the reply's JSON, or its JPEG as `image`. Any failure is in `error`.
export async function call(path, options) {
  const bytes = String.fromCharCode(...new TextEncoder().encode(key)); // A header holds bytes.
  const headers = key ? { Authorization: `Bearer ${bytes}` } : {};
  try {
    const response = await fetch(path, { ...options, headers });
    const isImage = response.headers.get("Content-Type") === "image/jpeg";
    const content = isImage ? { image: await response.blob() } : await response.json();
    return { ...content, status: response.status };
  } catch {
    return { error: NOT_ANSWERING };
  }
}

// Shows a route's reply every second while the tab is visible, and when a key is entered.
export function poll(path, show) {
  let latest = 0;

  async function check() {
    const thisCheck = ++latest;
    const reply = await call(path, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (thisCheck !== latest) return;
    if (reply.status !== UNAUTHORIZED || !key) return show(reply);
    setKey(""); // Or each poll would count as a refused request.
    say("key-error", WRONG_KEY, "bad");
    return check();
  }

  async function repeat() {
    try {
      if (!document.hidden) await check();
    } finally {
      setTimeout(repeat, POLL_MS);
    }
  }

  byId("unlock").addEventListener("submit", (event) => {
    event.preventDefault();
    setKey(byId("key").value);
    byId("key").value = "";
    say("key-error", "");
    check();
  });
  repeat();
}
