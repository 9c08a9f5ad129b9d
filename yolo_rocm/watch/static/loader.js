// Fetches what a view shows, and saves files.

import { call } from "./client.js";
import { html } from "./elements.js";

const STUCK_MS = 20000;
const DOWNLOAD_MS = 60000;

// Call `load` as often as you like. It asks when the path is new, or the last reply is old.
export class Loader {
  #path = null;
  #dueAt = 0;
  #request = null;

  constructor(intervalMs, show) {
    Object.assign(this, { intervalMs, show });
  }

  async load(path) {
    if (path === this.#path && performance.now() < this.#dueAt) return;
    this.cancel();
    const { signal } = (this.#request = new AbortController());
    [this.#path, this.#dueAt] = [path, performance.now() + STUCK_MS];
    const reply = await call(path, { signal });
    if (signal.aborted) return;
    this.#dueAt = performance.now() + (reply.error ? 0 : this.intervalMs);
    this.show(reply);
  }

  cancel() {
    this.#request?.abort();
    this.#path = null;
  }
}

// A plain link to the server could not send the key.
export function download(blob, name) {
  const href = URL.createObjectURL(blob);
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MS);
}
