// Keeps the API key, which comes from the form #unlock, a link, storage or another open tab.

import { byId, say } from "./elements.js";

const WRONG_KEY = "That key is wrong. Check it, and enter it again.";
const NOT_IN_HEADERS = /[\x00-\x08\x0a-\x1f\x7f]/;
const otherTabs = new BroadcastChannel("key"); // Only pages of this server can hear it.
const remember = byId("remember");

export let key = "";

// A browser that blocks cookies also blocks storage. The key then lasts until a reload.
function stored(storage) {
  try {
    return window[storage].getItem("key") ?? "";
  } catch {
    return "";
  }
}

function store(storage, value) {
  try {
    if (value) window[storage].setItem("key", value);
    else window[storage].removeItem("key");
  } catch {}
}

function keep(value) {
  key = value;
  store("sessionStorage", key);
  if (key && remember.checked) store("localStorage", key);
  byId("key-storage").classList.toggle("has-key", Boolean(key));
}

export function rejectKey() {
  if (stored("localStorage") === key) store("localStorage", "");
  keep("");
  say("key-error", WRONG_KEY, "bad");
}

function take(text) {
  say("key-error", "");
  keep(text.trim());
  if ((text && !key) || NOT_IN_HEADERS.test(key)) rejectKey();
}

// The key is then taken out of the address, where it would be seen or bookmarked.
function takeFromLink() {
  const given = new URLSearchParams(location.hash.slice(1)).get("key");
  if (!given) return;
  take(given);
  history.replaceState(history.state, "", location.pathname + location.search);
}

byId("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  take(byId("key").value);
  byId("key").value = "";
});
remember.addEventListener("change", () => store("localStorage", remember.checked ? key : ""));
addEventListener("storage", () => (remember.checked = Boolean(stored("localStorage"))));
addEventListener("hashchange", takeFromLink);
// An empty message asks for the key, so that a link opens in a new tab without the form.
otherTabs.addEventListener("message", ({ data }) => {
  if (!data && key) otherTabs.postMessage(key);
  if (data && !key) take(data);
});

take(stored("sessionStorage") || stored("localStorage"));
remember.checked = Boolean(stored("localStorage"));
takeFromLink();
if (!key) otherTabs.postMessage("");
